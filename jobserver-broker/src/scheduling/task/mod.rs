//! What the scheduler keeps for one task: its state, its steps so far, and its forecast.

mod guidance;
mod lane;
mod stall_state;

use std::time::Duration;

use self::guidance::Basis;
pub use self::stall_state::StallState;
use super::explanation::{Explanation, Reason};
use super::forecast::{BestMatch, Curve, Example, Features, Guide, Recorder, Shape};
use super::gpu::GpuStanding;
use super::reaction::{Reaction, Surge};
use crate::model::{
    Bytes, GroupId, Outcome, Recording, Route, Sample, TaskId, TaskRequest, TaskState, TaskTraits, Threads,
    Unit,
};
use crate::tuning::claims::GUESSED_WAIT;
use crate::tuning::forecast::*;
use crate::tuning::similarity::REFRESH;

/// What is forgotten when a task is killed.
#[derive(Default)]
pub struct AttemptState {
    pub threads: u32,
    pub recorder: Recorder,
    pub used: f32,
    pub surge: Surge,
    /// Time spent unpaused, in all and since the last sample.
    pub worked: f32,
    unsampled: f32,
    /// Whether another task has been started at any time during it.
    pub accompanied: bool,
    /// What other tasks have been offered of it.
    pub example: Option<Example>,
    pub stall: StallState,
    /// How many lanes its compiler was told to run at once.
    pub granted_lanes: u32,
    /// It is one of several lanes, which have together worked for `worked_by_all` seconds.
    pub is_lane: bool,
    pub worked_by_all: f32,
    /// How many steps it has at once, and how many busy threads those have beyond one each.
    pub steps: u32,
    pub extra_threads: u32,
}

pub struct Task {
    pub id: TaskId,
    /// The task that it is a lane of, or else its own id.
    pub owner: TaskId,
    /// Its caller can hold single steps, so it may be split into lanes.
    pub can_pause_steps: bool,
    /// It was killed among its own lanes, so it gets one thread from now on.
    pub is_single_threaded: bool,
    pub traits: TaskTraits,
    pub gpu: GpuStanding,
    /// Its work is in a server, but has been sampled there.
    pub is_in_sight: bool,
    pub group: GroupId,
    pub unit: Unit,
    pub route: Route,
    pub threads: Threads,
    pub features: Features,
    pub state: TaskState,
    pub reason: Reason,
    /// What was last explained of it.
    explained: Option<(TaskState, Reason)>,
    pub attempt: AttemptState,
    pub arrived: Duration,
    /// The seconds for which it has waited or been paused, in all attempts.
    delayed_for: f32,
    /// When its time was last counted.
    counted: Duration,
    /// How many tasks had been started when it was last held back.
    pub deferred_at: u64,
    /// It was already running when the scheduler met it, so its recording is incomplete.
    pub partial: bool,
    pub kills: u32,
    /// It runs with no other task, on one thread.
    pub runs_alone: bool,
    /// The most that it has held on one thread, in any attempt.
    pub reached: f32,
    pub history: Option<Guide>,
    /// Its history for all architectures, where `history` is for one lane.
    whole_history: Option<Guide>,
    /// An attempt that was killed, in this build or an earlier one.
    lower_bound: Option<Guide>,
    pub best_match: BestMatch,
    pub curve: Curve,
    /// What the curve was drawn with; nothing if it is out of date.
    drawn: Option<Basis>,
    /// Whether the curve comes from a recording that has shown its peak.
    pub guided: bool,
    /// The curve's highest level in this step, and in all.
    step_peak: f32,
    pub peak: f32,
}

impl Task {
    pub fn new(now: Duration, id: TaskId, request: TaskRequest, arrival: u64) -> Self {
        let history = Guide::from_history(&request, false);
        Self {
            id,
            owner: id,
            // A server's processes cannot be paused, and the processes of cl's `/MP` name no lane.
            can_pause_steps: request.can_pause_steps
                && request.route != Route::Unwatched
                && request.unit.sources_at_once.is_none(),
            is_single_threaded: false,
            traits: request.traits,
            gpu: GpuStanding::default(),
            is_in_sight: false,
            group: request.group,
            route: request.route,
            threads: request.threads,
            features: Features::new(&request.unit, request.source_size, arrival),
            state: TaskState::Waiting,
            reason: Reason::NoCore,
            explained: None,
            attempt: AttemptState::default(),
            arrived: now,
            delayed_for: 0.0,
            counted: now,
            deferred_at: 0,
            partial: false,
            kills: 0,
            runs_alone: false,
            reached: 0.0,
            whole_history: history.clone(),
            history,
            lower_bound: Guide::from_history(&request, true),
            best_match: BestMatch::default(),
            curve: Curve::default(),
            drawn: None,
            guided: false,
            step_peak: 0.0,
            peak: 0.0,
            unit: request.unit,
        }
    }

    /// Whether it has processes, and so holds memory, while it is in the queue.
    pub fn exists_while_waiting(&self) -> bool {
        self.route == Route::Adopted || self.attempt.is_lane
    }

    /// Whether it has several steps at once because the scheduler chose so, and might fit with fewer.
    pub fn has_chosen_threads(&self) -> bool {
        let AttemptState { threads, granted_lanes, steps, .. } = self.attempt;
        (threads > 1 || (granted_lanes > 1 && steps > 1)) && matches!(self.threads, Threads::UpTo(_))
    }

    pub fn used(&self) -> f32 {
        self.attempt.used
    }

    /// Whether it runs although no core is free: its parent might see it stop, its time limit runs on, or another
    /// task waits for it. Only memory is a reason to hold it.
    pub fn takes_cores_unasked(&self) -> bool {
        self.route == Route::Adopted
            || self.traits.is_timed
            || self.traits.is_awaited
            || self.traits.is_later_stage
    }

    /// False for a later stage of a pipeline, and for an adopted command. How many of those share the cores is their
    /// build tool's choice.
    pub fn counts_cores(&self) -> bool {
        !(self.traits.is_later_stage || (self.route == Route::Adopted && self.unit.is_command()))
    }

    /// Whether an earlier run of it, and no mere likeness to others, shows how much memory it needs.
    pub fn has_a_record(&self) -> bool {
        self.history.as_ref().is_some_and(|guide| guide.doubt <= SAME_UNIT_DOUBT) || self.has_lower_bound()
    }

    /// Whether holding it for longer, with no record to call for that, leaves its time limit safe.
    pub fn may_wait_on_a_guess(&self) -> bool {
        self.traits.time_limit.is_none_or(|limit| self.delayed_for < GUESSED_WAIT * limit.as_secs() as f32)
    }

    /// How many cores it keeps busy while it runs.
    pub fn cores_used(&self) -> u32 {
        if self.attempt.stall.gave_up_cores { 0 } else { self.attempt.threads }
    }

    /// How many of those it must be given.
    pub fn cores(&self) -> u32 {
        if self.takes_cores_unasked() { 0 } else { self.cores_used() }
    }

    /// Whether it has been idle for so long that it is taken to wait for a task that is held back.
    pub fn is_blocked(&self) -> bool {
        self.state == TaskState::Running && self.attempt.stall.is_blocked
    }

    /// How much it has yet to grow in this step.
    pub fn need(&self) -> f32 {
        (self.step_peak - self.used()).max(0.0)
    }

    /// Whether the scheduler may kill it. Lanes that appear although it was narrowed would only appear again.
    pub fn is_killable(&self) -> bool {
        self.route == Route::Shim && !(self.is_single_threaded && self.attempt.is_lane)
    }

    /// Whether it can be paused, but holds memory that can never be taken back.
    pub fn is_unkillable(&self) -> bool {
        self.route != Route::Unwatched && !self.is_killable()
    }

    /// Whether its memory has stood nearly still for the latest part of its step.
    pub fn is_flat(&self) -> bool {
        let gain = self.attempt.recorder.present().map_or(0.0, |trace| trace.slope() * trace.age * RECENT);
        gain <= ARRIVED * self.used()
    }

    /// Whether it has history, or a similar task that has shown its peak.
    pub fn is_well_guided(&self) -> bool {
        self.history.is_some()
            || (self.best_match.is_close() && self.guide().is_some_and(|guide| guide.shape.has_peaked))
    }

    /// Whether its step has fallen from its peak.
    pub fn is_past_its_peak(&self) -> bool {
        self.attempt.recorder.present().is_some_and(|trace| trace.level < FALLEN * trace.top)
    }

    pub fn has_lower_bound(&self) -> bool {
        self.lower_bound.is_some()
    }

    /// What it may gain before it can be stopped, by its recent past or by its forecast. A forecast's
    /// segments are coarse, so it is believed only up to the sharpest rise that has been seen.
    pub fn overrun(&self, reaction: &Reaction) -> f32 {
        let foreseen = if self.guided { self.curve.within(reaction.time()) - self.used() } else { 0.0 };
        let overrun = reaction.overrun(self.attempt.surge).max(foreseen.min(reaction.sharpest));
        // However fast it got there, a task that stands at its known peak has arrived.
        let at_peak = |guide: &Guide| (self.used() - guide.shape.peak).abs() <= ARRIVED * guide.shape.peak;
        if self.is_well_guided() && self.guide().is_some_and(at_peak) {
            overrun.min(self.need() + ARRIVED * self.used())
        } else {
            overrun
        }
    }

    pub fn enter(&mut self, now: Duration, state: TaskState) {
        let seconds = now.saturating_sub(self.counted).as_secs_f32();
        if self.state != TaskState::Running {
            self.delayed_for += seconds;
        } else if !self.gpu.waits_for_gpu {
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

    /// Takes a sample. Returns whether it is worth offering as an example again.
    pub fn observe(&mut self, now: Duration, sample: &Sample) -> bool {
        self.enter(now, self.state);
        let attempt = &mut self.attempt;
        let (seconds, total) = (std::mem::take(&mut attempt.unsampled), sample.total.0 as f32);
        attempt.steps = sample.steps.len() as u32;
        if self.state == TaskState::Dying || (seconds == 0.0 && total == attempt.used) {
            attempt.used = total;
            return false;
        }
        if seconds > 0.0 {
            attempt.surge.note(seconds, total - attempt.used);
        }
        let fell = total < FALLEN * attempt.used;
        attempt.used = total;
        let began = attempt.recorder.record(seconds, sample);
        self.reached = attempt.recorder.traces.iter().fold(self.reached, |most, trace| trace.top.max(most));
        if began {
            self.drawn = None;
        }
        let example = attempt.example.as_ref().map_or(0.0, |example| example.shape.length);
        began || fell || attempt.worked > REFRESH * example
    }

    /// What it has shown so far, if that is any guide to others.
    pub fn as_example(&mut self) -> Option<Example> {
        let recording = self.attempt.recorder.recording(&self.unit.archs, true);
        let usable = !self.partial && !recording.phases.is_empty();
        self.attempt.example =
            usable.then(|| Example { features: self.features.clone(), shape: Shape::new(recording) });
        self.attempt.example.clone()
    }

    /// The recording of the attempt that has just ended.
    pub fn close(&mut self, now: Duration, largest: Bytes, cut_short: bool) -> Option<Recording> {
        self.enter(now, TaskState::Waiting);
        let attempt = &mut self.attempt;
        let recording = attempt.recorder.close(
            std::mem::take(&mut attempt.unsampled),
            largest,
            &self.unit.archs,
            cut_short,
        );
        recording.filter(|_| !self.partial && (self.route != Route::Unwatched || self.is_in_sight))
    }

    /// The recording of its last attempt, if that ended in a way that is worth keeping.
    pub fn conclude(&mut self, now: Duration, outcome: Outcome, largest: Bytes) -> Option<Recording> {
        match outcome {
            Outcome::Succeeded => self.close(now, largest, false),
            Outcome::OutOfMemory => self.close(now, largest, true),
            Outcome::Failed | Outcome::Abandoned | Outcome::Unknown => None,
        }
    }

    /// Forgets a killed attempt, except for how far it got.
    pub fn reset(&mut self, now: Duration) {
        let shape = self.close(now, Bytes::ZERO, true).map(Shape::new);
        if let Some(shape) =
            shape.filter(|new| self.lower_bound.as_ref().is_none_or(|old| old.shape.peak < new.peak))
        {
            self.lower_bound = Some(Guide { shape, doubt: RETRY_DOUBT });
        }
        (self.kills, self.reason) = (self.kills + 1, Reason::NoMemory);
        (self.attempt, self.partial, self.drawn) = (AttemptState::default(), false, None);
    }

    /// Its state and the reason for it, if those have changed since they were last explained.
    pub fn explain(&mut self) -> Option<Explanation> {
        let (state, reason) = (self.state, self.reason);
        if self.explained.replace((state, reason)) == Some((state, reason)) {
            return None;
        }
        let source = match (self.lower_bound(), &self.history) {
            (Some(_), _) => "a killed attempt",
            (None, Some(_)) => "its history",
            (None, None) => "a similar task",
        };
        let guide = self.guide().map(|guide| (Bytes(guide.shape.peak as u64), source));
        let lane = self
            .attempt
            .recorder
            .present()
            .filter(|_| self.attempt.is_lane)
            .and_then(|trace| trace.arch.clone());
        Some(Explanation { task: self.owner, lane, state, reason, used: Bytes(self.used() as u64), guide })
    }
}
