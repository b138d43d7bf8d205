//! What the scheduler keeps for one task: its state, its steps so far, and its forecast.

mod chain_standing;
mod guidance;
mod lane;
mod stall_state;

use std::time::Duration;

use self::chain_standing::ChainStanding;
use self::guidance::Basis;
pub use self::lane::{Shimmed, Victim};
pub use self::stall_state::StallState;
use super::explanation::{Explanation, Reason};
use super::forecast::{BestMatch, Curve, Example, Features, Guide, Recorder, Shape};
use super::gpu::GpuStanding;
use super::reaction::{Reaction, Surge};
use crate::model::{
    Attention, Bytes, GroupId, Outcome, Recording, Route, Sample, TaskId, TaskRequest, TaskState, TaskTraits,
    Threads, Unit,
};
use crate::tuning::claims::GUESSED_WAIT;
use crate::tuning::forecast::*;
use crate::tuning::similarity::REFRESH;

/// The part of a task that is forgotten when the task is killed.
#[derive(Default)]
pub struct AttemptState {
    pub threads: u32,
    pub recorder: Recorder,
    /// The memory at the last sample, in bytes.
    pub used: f32,
    pub surge: Surge,
    /// The seconds that the attempt has run unpaused.
    pub worked: f32,
    /// The part of `worked` since the last sample.
    unsampled: f32,
    /// Another task has been running or paused at some time during the attempt.
    pub accompanied: bool,
    /// The attempt's recording so far, as last shared with similar tasks.
    pub example: Option<Example>,
    pub stall: StallState,
    /// How many lanes the compiler was told to run at once.
    pub granted_lanes: u32,
    /// The attempt is one of several lanes.
    pub is_lane: bool,
    /// The architecture of a lane. `None` until the lane has had a step that names one.
    pub arch: Option<String>,
    pub shimmed: Shimmed,
    /// The seconds that all lanes of the task have worked together, which a kill would lose.
    pub worked_by_all: f32,
    /// How many steps the last sample showed.
    pub steps: u32,
    /// How many busy threads the steps have beyond one each.
    pub extra_threads: u32,
}

pub struct Task {
    pub id: TaskId,
    /// For a lane, the id of its task. Otherwise the same as `id`.
    pub owner: TaskId,
    /// The caller can pause single steps, so the task may be split into lanes.
    pub can_pause_steps: bool,
    /// The task was killed while it had several threads, and gets one thread from now on.
    pub is_single_threaded: bool,
    pub traits: TaskTraits,
    pub gpu: GpuStanding,
    pub standing: ChainStanding,
    /// The task's work happens in a server, and has been sampled there.
    pub is_in_sight: bool,
    pub group: GroupId,
    pub unit: Unit,
    pub route: Route,
    pub threads: Threads,
    pub features: Features,
    pub state: TaskState,
    pub reason: Reason,
    /// The state and the reason that [`Self::explain`] last returned.
    explained: Option<(TaskState, Reason)>,
    pub attempt: AttemptState,
    pub arrived: Duration,
    /// The seconds for which the task has been held or paused, in all attempts.
    delayed_for: f32,
    /// When `delayed_for` and `worked` were last brought up to date.
    counted: Duration,
    /// The scheduler's count of starts when the task was last queued or paused. It shows how many tasks have
    /// overtaken this one.
    pub deferred_at: u64,
    /// The task was already running when the scheduler met it, so its recording is incomplete.
    pub partial: bool,
    pub kills: u32,
    /// The task must run with no other task, and on one thread.
    pub runs_alone: bool,
    /// The most memory that one step of the task has used, in any attempt.
    pub reached: f32,
    pub history: Option<Guide>,
    /// The history for all architectures. `history` differs from this while it is reduced to one lane.
    whole_history: Option<Guide>,
    /// The recording of an attempt that was killed, in this build or an earlier one.
    lower_bound: Option<Guide>,
    pub best_match: BestMatch,
    pub curve: Curve,
    /// The inputs that `curve` was drawn from. `None` if the curve is out of date.
    drawn: Option<Basis>,
    /// Whether the curve comes from a recording that has shown its peak.
    pub guided: bool,
    /// The curve's highest level in the present step.
    step_peak: f32,
    /// The curve's highest level in any step.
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
            standing: ChainStanding { chain: request.chain, ..ChainStanding::default() },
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

    /// Whether the task has processes, and so uses memory, while it is in the queue.
    pub fn exists_while_waiting(&self) -> bool {
        self.route == Route::Adopted || self.attempt.is_lane
    }

    /// Whether the task has several steps at once because the scheduler chose so, and might fit with fewer. A step
    /// that is retried by itself would come back just as it was, so it does not count.
    pub fn has_chosen_threads(&self) -> bool {
        let AttemptState { threads, granted_lanes, steps, shimmed, .. } = self.attempt;
        let has_several = threads > 1 || (granted_lanes > 1 && steps > 1);
        has_several && shimmed != Shimmed::Retriable && matches!(self.threads, Threads::UpTo(_))
    }

    pub fn used(&self) -> f32 {
        self.attempt.used
    }

    /// Whether the task runs even when no core is free, and waits only for memory. An adopted task's parent
    /// might notice a SIGSTOP, a time limit keeps running, and the other two kinds have a task waiting for
    /// them.
    pub fn takes_cores_unasked(&self) -> bool {
        self.route == Route::Adopted
            || self.traits.is_timed
            || self.traits.is_awaited
            || self.traits.is_later_stage
    }

    /// `false` for a later stage of a pipeline, and for an adopted command. The build tool chooses how many
    /// of those share the cores.
    pub fn counts_cores(&self) -> bool {
        !(self.traits.is_later_stage || (self.route == Route::Adopted && self.unit.is_command()))
    }

    /// Whether an earlier run of this very task shows how much memory it needs.
    pub fn has_a_record(&self) -> bool {
        self.history.as_ref().is_some_and(|guide| guide.doubt <= SAME_UNIT_DOUBT) || self.has_lower_bound()
    }

    /// Whether the task can be delayed further on a mere guess, without putting its time limit at risk or
    /// keeping a person waiting.
    pub fn may_wait_on_a_guess(&self) -> bool {
        self.traits.attention < Attention::Interactive
            && self
                .traits
                .time_limit
                .is_none_or(|limit| self.delayed_for < GUESSED_WAIT * limit.as_secs() as f32)
    }

    /// How many cores the task keeps busy while it runs.
    pub fn cores_used(&self) -> u32 {
        if self.attempt.stall.gave_up_cores { 0 } else { self.attempt.threads }
    }

    /// How many cores must be free before the task may run.
    pub fn cores(&self) -> u32 {
        if self.takes_cores_unasked() { 0 } else { self.cores_used() }
    }

    /// Whether the task has been idle for so long that it is assumed to wait for a held or paused task.
    pub fn is_blocked(&self) -> bool {
        self.state == TaskState::Running && self.attempt.stall.is_blocked
    }

    /// How much the task is expected to grow in its present step.
    pub fn need(&self) -> f32 {
        (self.step_peak - self.used()).max(0.0)
    }

    /// The seconds that are left of the task's present step. If its end is unknown, the task is expected to go on
    /// for as long as it has worked.
    pub fn step_time_left(&self) -> f32 {
        let end = self.curve.firm().last().map_or(0.0, |segment| segment.until);
        if end.is_finite() { end } else { self.attempt.worked }
    }

    /// Whether the scheduler may kill the task. A task that has lanes although it was given one thread is
    /// spared, since a retry would have the same lanes.
    pub fn is_killable(&self) -> bool {
        self.route == Route::Shim && !(self.is_single_threaded && self.attempt.is_lane)
    }

    /// Whether the task can be paused but not killed, so that its memory can never be taken back.
    pub fn is_unkillable(&self) -> bool {
        self.route != Route::Unwatched && !self.is_killable()
    }

    /// Whether the task has hardly grown in the latest part of its step.
    pub fn is_flat(&self) -> bool {
        let gain = self.attempt.recorder.present().map_or(0.0, |trace| trace.slope() * trace.age * RECENT);
        gain <= ARRIVED * self.used()
    }

    /// Whether the task has history, or a close example that has shown its peak.
    pub fn is_well_guided(&self) -> bool {
        self.history.is_some()
            || (self.best_match.is_close() && self.guide().is_some_and(|guide| guide.shape.has_peaked))
    }

    /// Whether the task's present step has fallen from its peak.
    pub fn is_past_its_peak(&self) -> bool {
        self.attempt.recorder.present().is_some_and(|trace| trace.level < FALLEN * trace.top)
    }

    pub fn has_lower_bound(&self) -> bool {
        self.lower_bound.is_some()
    }

    /// How much the task may grow before a pause takes effect, by its recent growth or by its forecast. A
    /// forecast's segments are coarse, so a forecast rise counts only up to the sharpest rise that any task
    /// has lately shown.
    pub fn overrun(&self, reaction: &Reaction) -> f32 {
        let foreseen = if self.guided { self.curve.within(reaction.time()) - self.used() } else { 0.0 };
        let overrun = reaction.overrun(self.attempt.surge).max(foreseen.min(reaction.sharpest));
        // A task that is at its known peak is not expected to grow much further, however fast it got there.
        let at_peak = |guide: &Guide| (self.used() - guide.shape.peak).abs() <= ARRIVED * guide.shape.peak;
        if self.is_well_guided() && self.guide().is_some_and(at_peak) {
            overrun.min(self.need() + ARRIVED * self.used())
        } else {
            overrun
        }
    }

    /// Changes the task's state, and counts the time since the last call as work or as delay.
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

    /// Takes a sample. Returns `true` if the task has changed enough that its example should be renewed.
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
        let began = attempt.recorder.record(seconds, sample, !self.unit.is_command());
        self.reached = attempt.recorder.traces.iter().fold(self.reached, |most, trace| trace.top.max(most));
        if began {
            self.drawn = None;
        }
        let example = attempt.example.as_ref().map_or(0.0, |example| example.shape.length);
        began || fell || attempt.worked > REFRESH * example
    }

    /// Renews the task's example from its recording so far. `None` if the recording is empty or misses the
    /// start.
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

    /// The recording of the task's last attempt. `None` unless the attempt succeeded or ran out of memory.
    pub fn conclude(&mut self, now: Duration, outcome: Outcome, largest: Bytes) -> Option<Recording> {
        match outcome {
            Outcome::Succeeded => self.close(now, largest, false),
            Outcome::OutOfMemory => self.close(now, largest, true),
            Outcome::Failed | Outcome::Abandoned | Outcome::Unknown => None,
        }
    }

    /// Forgets a killed attempt, except for how far it got.
    pub fn reset(&mut self, now: Duration) {
        let recording = self.close(now, Bytes::ZERO, true);
        self.raise_lower_bound(recording);
        (self.kills, self.reason) = (self.kills + 1, Reason::NoMemory);
        (self.attempt, self.partial, self.drawn) = (AttemptState::default(), false, None);
        self.attempt.stall.gave_up_cores = !self.counts_cores();
    }

    fn raise_lower_bound(&mut self, killed: Option<Recording>) {
        let is_higher = |peak| self.lower_bound.as_ref().is_none_or(|old| old.shape.peak < peak);
        if let Some(shape) = killed.map(Shape::new).filter(|shape| is_higher(shape.peak)) {
            self.lower_bound = Some(Guide { shape, doubt: RETRY_DOUBT });
        }
    }

    /// The task's state and the reason for it. `None` if neither has changed since the last call.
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
        let lane = self.attempt.arch.clone();
        Some(Explanation { task: self.owner, lane, state, reason, used: Bytes(self.used() as u64), guide })
    }
}
