//! One job: what it is, what it has shown, and what is expected of it.

use std::time::Duration;

use super::alignment::Stretch;
use super::curve::{self, Curve};
use super::forecast::{Forecast, Prior};
use super::guide::{FALLEN, Guide, Shape};
use super::kinship::{Kin, Sibling, Traits};
use super::recorder::Recorder;
use super::reflex::{Reflex, Surge};
use super::stall::Stall;
use super::{Request, Sample, Threads};
use crate::event::Route;
use crate::quantity::{BuildId, Bytes, JobId};
use crate::recording::Recording;
use crate::unit::Unit;

/// A job shows itself to its siblings again when it has worked this many times as long.
const NEWSWORTHY: f32 = 1.15;
/// A curve is drawn again once the job's memory has moved by this share, or its time by that one.
const STALE_MEMORY: f32 = 0.02;
const STALE_TIME: f32 = 0.005;
/// Within this share of its guide's peak, a job is at that peak.
const ARRIVED: f32 = 0.05;
/// The doubt of a killed attempt as a guide to the next.
const RETRY_DOUBT: f32 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    Running,
    Paused,
    /// Killed, and not yet gone.
    Dying,
}

/// What is forgotten when a job is killed.
#[derive(Default)]
pub struct Attempt {
    pub threads: u32,
    pub recorder: Recorder,
    pub held: f32,
    pub surge: Surge,
    /// Time spent unpaused, in all and since the last sample.
    pub worked: f32,
    unsampled: f32,
    /// Whether another job has been started at any time during it.
    pub accompanied: bool,
    /// What its siblings have been shown.
    pub shown: Option<Sibling>,
    pub stall: Stall,
}

/// What a curve was drawn from.
#[derive(Clone, Copy)]
struct Basis {
    share: f32,
    drift: Stretch,
    held: f32,
    worked: f32,
}

pub struct Job {
    pub id: JobId,
    pub build: BuildId,
    pub unit: Unit,
    pub route: Route,
    pub threads: Threads,
    pub traits: Traits,
    pub state: State,
    pub attempt: Attempt,
    pub arrived: Duration,
    /// When its time was last counted.
    counted: Duration,
    /// How many jobs had been started when it was last held back.
    pub held_back_at: u64,
    /// Its first samples are missing, so its recording is false.
    pub partial: bool,
    pub kills: u32,
    /// It runs with no other job, on one thread.
    pub solitary: bool,
    /// The most that it has held on one thread, in any attempt.
    pub reached: f32,
    pub history: Option<Guide>,
    /// An attempt that was killed, in this build or an earlier one.
    lower_bound: Option<Guide>,
    pub kin: Kin,
    pub curve: Curve,
    /// What the curve was drawn with; nothing if it is out of date.
    drawn: Option<Basis>,
    /// Whether the curve comes from a recording that has shown its peak.
    pub guided: bool,
    /// The curve's highest level in this phase, and in all.
    phase_peak: f32,
    pub peak: f32,
}

impl Job {
    pub fn new(now: Duration, id: JobId, request: Request, arrival: u64) -> Self {
        Self {
            id,
            build: request.build,
            route: request.route,
            threads: request.threads,
            traits: Traits::new(&request.unit, request.source_size, arrival),
            state: State::Waiting,
            attempt: Attempt::default(),
            arrived: now,
            counted: now,
            held_back_at: 0,
            partial: false,
            kills: 0,
            solitary: false,
            reached: 0.0,
            history: Guide::from_history(&request, false),
            lower_bound: Guide::from_history(&request, true),
            kin: Kin::default(),
            curve: Curve::default(),
            drawn: None,
            guided: false,
            phase_peak: 0.0,
            peak: 0.0,
            unit: request.unit,
        }
    }

    pub fn held(&self) -> f32 {
        self.attempt.held
    }

    /// How many cores it counts against while it runs.
    pub fn cores(&self) -> u32 {
        if self.attempt.stall.gave_up_cores { 0 } else { self.attempt.threads }
    }

    /// Whether it has been idle for so long that it is taken to wait for a job that is held back.
    pub fn is_blocked(&self) -> bool {
        self.state == State::Running && self.attempt.stall.is_blocked
    }

    /// How much it has yet to grow in this phase.
    pub fn need(&self) -> f32 {
        (self.phase_peak - self.held()).max(0.0)
    }

    /// Whether it holds memory that can be measured but never taken back.
    pub fn is_unkillable(&self) -> bool {
        matches!(self.route, Route::Once | Route::Adopted)
    }

    pub fn most_threads(&self) -> u32 {
        if self.unit.can_thread() { self.unit.arch_count() } else { 1 }
    }

    /// Whether it has history, or a sibling that is alike and has shown its peak.
    pub fn is_well_guided(&self) -> bool {
        self.history.is_some()
            || (self.kin.is_close() && self.guide().is_some_and(|guide| guide.shape.crested))
    }

    /// Whether its phase has fallen from its peak.
    pub fn has_crested(&self) -> bool {
        self.attempt.recorder.present().is_some_and(|trace| trace.level < FALLEN * trace.top)
    }

    pub fn has_lower_bound(&self) -> bool {
        self.lower_bound.is_some()
    }

    /// What it may gain before it can be stopped, by its recent past or by its forecast. A forecast's
    /// steps are coarse, so it is believed only up to the sharpest rise that has been seen.
    pub fn overrun(&self, reflex: &Reflex) -> f32 {
        let foreseen = if self.guided { self.curve.within(reflex.reaction()) - self.held() } else { 0.0 };
        let overrun = reflex.overrun(self.attempt.surge).max(foreseen.min(reflex.sharpest));
        // However fast it got there, a job that stands at its known peak has arrived.
        let at_peak = |guide: &Guide| (self.held() - guide.shape.peak).abs() <= ARRIVED * guide.shape.peak;
        if self.is_well_guided() && self.guide().is_some_and(at_peak) {
            overrun.min(self.need() + ARRIVED * self.held())
        } else {
            overrun
        }
    }

    pub fn enter(&mut self, now: Duration, state: State) {
        if self.state == State::Running {
            let seconds = now.saturating_sub(self.counted).as_secs_f32();
            self.attempt.worked += seconds;
            self.attempt.unsampled += seconds;
        }
        (self.counted, self.state) = (now, state);
    }

    /// Sets how many threads the coming attempt has.
    pub fn use_threads(&mut self, threads: u32) {
        if self.attempt.threads != threads {
            self.attempt.threads = threads;
            self.attempt.recorder = Recorder::new(threads);
            self.drawn = None;
        }
    }

    /// Takes a sample. Returns whether it has news for its siblings.
    pub fn observe(&mut self, now: Duration, sample: &Sample) -> bool {
        self.enter(now, self.state);
        let attempt = &mut self.attempt;
        let (seconds, total) = (std::mem::take(&mut attempt.unsampled), sample.total.0 as f32);
        if self.state == State::Dying || (seconds == 0.0 && total == attempt.held) {
            attempt.held = total;
            return false;
        }
        if seconds > 0.0 {
            attempt.surge.note(seconds, total - attempt.held);
        }
        let fell = total < FALLEN * attempt.held;
        attempt.held = total;
        let began = attempt.recorder.record(seconds, sample);
        self.reached = attempt.recorder.traces.iter().fold(self.reached, |most, trace| trace.top.max(most));
        if began {
            self.drawn = None;
        }
        let shown = attempt.shown.as_ref().map_or(0.0, |shown| shown.shape.length);
        began || fell || attempt.worked > NEWSWORTHY * shown
    }

    /// What it has shown so far, if that is any guide to others.
    pub fn show(&mut self) -> Option<Sibling> {
        let recording = self.attempt.recorder.recording(&self.unit.archs, true);
        let usable = !self.partial && !recording.phases.is_empty();
        self.attempt.shown =
            usable.then(|| Sibling { traits: self.traits.clone(), shape: Shape::new(recording) });
        self.attempt.shown.clone()
    }

    pub fn consider(&mut self, sibling: &Sibling) {
        if self.history.is_none()
            && self.kin.consider(&self.traits, self.attempt.worked, self.reached, sibling)
        {
            self.drawn = None;
        }
    }

    pub fn adopt(&mut self, kin: Kin) {
        (self.kin, self.drawn) = (kin, None);
    }

    /// The recording of the attempt that has just ended.
    pub fn close(&mut self, now: Duration, largest: Bytes, cut_short: bool) -> Option<Recording> {
        self.enter(now, State::Waiting);
        let attempt = &mut self.attempt;
        let recording = attempt.recorder.close(attempt.unsampled, largest, &self.unit.archs, cut_short);
        recording.filter(|_| !self.partial && self.route != Route::Unwatched)
    }

    /// Forgets a killed attempt, except for how far it got.
    pub fn reset(&mut self, now: Duration) {
        let shape = self.close(now, Bytes::ZERO, true).map(Shape::new);
        if let Some(shape) =
            shape.filter(|new| self.lower_bound.as_ref().is_none_or(|old| old.shape.peak < new.peak))
        {
            self.lower_bound = Some(Guide { shape, doubt: RETRY_DOUBT });
        }
        self.kills += 1;
        (self.attempt, self.partial, self.drawn) = (Attempt::default(), false, None);
    }

    /// The most that a killed attempt reached, if that is more than its guide allows for.
    fn lower_bound(&self) -> Option<&Guide> {
        let expected = self.history.as_ref().or(self.kin.guide.as_ref());
        let passes = |bound: &&Guide| {
            expected.is_none_or(|guide| bound.shape.peak > guide.shape.peak * (1.0 + guide.doubt))
        };
        self.lower_bound.as_ref().filter(passes)
    }

    /// The recording that it is expected to follow.
    pub fn guide(&self) -> Option<&Guide> {
        self.lower_bound().or(self.history.as_ref()).or(self.kin.guide.as_ref())
    }

    /// Brings the curve up to date. `drift` is how its build has differed from history so far.
    pub fn forecast(&mut self, prior: Prior, drift: Stretch) {
        let basis = Basis { share: prior.share, drift, held: self.held(), worked: self.attempt.worked };
        let close = |a: f32, b: f32| (a - b).abs() <= STALE_MEMORY * a;
        let fresh = |old: Basis| {
            close(old.share, basis.share)
                && close(old.held, basis.held)
                && close(old.drift.scale, drift.scale)
                && close(old.drift.pace, drift.pace)
                && basis.worked - old.worked <= STALE_TIME * (old.worked + self.curve.span())
        };
        if self.drawn.is_some_and(fresh) {
            return;
        }
        let mut curve = std::mem::take(&mut self.curve);
        curve.clear();
        self.guided =
            self.draw(Forecast { curve: &mut curve, recorder: &self.attempt.recorder, prior }, drift);
        (self.phase_peak, self.peak) = (curve::peak(curve.firm()), curve::peak(curve.whole()));
        (self.curve, self.drawn) = (curve, Some(basis));
    }

    /// Draws from the best source that still holds. Returns whether that has shown its peak.
    fn draw(&self, mut forecast: Forecast, drift: Stretch) -> bool {
        let by_history = self.history.is_some() && self.lower_bound().is_none();
        let expected = if by_history { drift } else { Stretch::default() };
        let threads = self.attempt.threads;
        if threads > 1 || self.partial || self.route == Route::Unwatched {
            // Phases that overlap, or go unseen, cannot be lined up with a guide.
            if let Some(guide) = self.guide() {
                let peak = guide.shape.peak_on(threads, &self.unit.archs) * expected.scale;
                if peak > self.held() {
                    forecast.reserve(peak, guide);
                    return guide.shape.crested;
                }
            }
        } else if !by_history && forecast.repeat(self.guide().map_or(0.0, |guide| 0.5 * guide.shape.peak)) {
            return true;
        } else if let Some(guide) = self.guide().filter(|guide| forecast.follow(guide, expected)) {
            return guide.shape.crested;
        } else if forecast.repeat(0.0) {
            return true;
        }
        forecast.extrapolate(self.held());
        false
    }
}
