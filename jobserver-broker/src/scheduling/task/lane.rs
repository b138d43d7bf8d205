//! A task as one architecture of a compile, or one partition of a link.

use std::time::Duration;

use super::{AttemptState, Task};
use crate::model::{Bytes, Route, TaskId, TaskRequest, TaskState, Threads};
use crate::scheduling::explanation::Reason;
use crate::scheduling::forecast::{Example, Segment, Shape};
use crate::tuning::steps::BOLDNESS;

/// What a shim in front of a lane's present step allows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Shimmed {
    /// The step has no shim, or has been killed too often. Only the whole compile can be killed.
    #[default]
    No,
    /// The step has no process yet, so a kill would free nothing.
    Held,
    /// The step can be killed and retried by itself.
    Retriable,
}

/// What one kill ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    /// The present step of this lane.
    Step(TaskId),
    /// This task, with all of its lanes, the finished ones included.
    Task(TaskId),
}

impl Victim {
    pub fn includes(self, task: &Task) -> bool {
        self == Self::Step(task.id) || self == Self::Task(task.owner)
    }
}

impl Task {
    /// A copy of this task for one more lane (GPU architecture or link partition). The copy inherits the
    /// recording of the steps that ran before the lanes began.
    pub fn fork(&self, now: Duration, id: TaskId, lane: u32) -> Self {
        let Self { group, route, threads, traits, .. } = *self;
        let request = TaskRequest { route, threads, traits, ..TaskRequest::new(group, self.unit.clone()) };
        let (recorder, granted_lanes) = (self.attempt.recorder.front_end(), self.attempt.granted_lanes);
        let mut features = self.features.clone();
        features.lane = lane;
        Self {
            owner: self.owner,
            standing: self.standing,
            features,
            attempt: AttemptState {
                threads: 1,
                worked: recorder.inherited_time(),
                recorder,
                granted_lanes,
                is_lane: true,
                ..AttemptState::default()
            },
            partial: self.partial,
            is_single_threaded: self.is_single_threaded,
            kills: self.kills,
            runs_alone: self.runs_alone,
            whole_history: self.whole_history.clone(),
            lower_bound: self.lower_bound.clone(),
            ..Self::new(now, id, request, 0)
        }
    }

    /// How many lanes the task's compiler is to run at once. It is 1 unless the caller can pause single
    /// steps.
    pub fn lanes_wanted(&self) -> u32 {
        let most = match self.threads {
            _ if !self.can_pause_steps || self.runs_alone || self.is_single_threaded => 1,
            Threads::UpTo(_) if self.route != Route::Shim => 1,
            Threads::Exactly(count) | Threads::UpTo(count) => count,
        };
        most.clamp(1, self.unit.most_threads())
    }

    /// Reduces the task's guides to one lane: that of `arch`, or else the heaviest.
    pub fn expect_only(&mut self, arch: Option<&String>) {
        self.history = self.whole_history.as_ref().map(|guide| guide.for_lane(arch));
        self.lower_bound = self.lower_bound.as_ref().map(|guide| guide.for_lane(None));
        (self.attempt.arch, self.drawn) = (arch.cloned(), None);
    }

    /// Chooses the history by which a waiting task is admitted: that of its heaviest lane if it will have
    /// lanes, and otherwise that of the whole compile.
    pub fn expect_next_attempt(&mut self) {
        match self.lanes_wanted() {
            _ if self.history.is_none() => {}
            1 => self.history.clone_from(&self.whole_history),
            _ => self.expect_only(None),
        }
    }

    /// The seconds that the task's history records for the steps of `arch`.
    pub fn length_for(&self, arch: &Option<String>) -> f32 {
        let phases = self.whole_history.iter().flat_map(|guide| &guide.shape.recording.phases);
        phases.filter(|phase| phase.arch == *arch).fold(0.0, |sum, phase| sum + phase.length.as_secs() as f32)
    }

    /// Marks a lane as having no step for now. Returns its recording so far, as an example for similar tasks.
    pub fn rest(&mut self, now: Duration) -> Option<Example> {
        self.enter(now, TaskState::Waiting);
        let attempt = &mut self.attempt;
        (attempt.used, attempt.surge, attempt.stall) = Default::default();
        let recording = self.close(now, Bytes::ZERO, false)?;
        self.attempt.example =
            Some(Example { features: self.features.clone(), shape: Shape::new(recording) });
        self.attempt.example.clone()
    }

    pub fn is_held_at_a_step(&self) -> bool {
        self.attempt.shimmed == Shimmed::Held
    }

    pub fn set_shimmed(&mut self, shimmed: Shimmed) {
        if shimmed == Shimmed::Held && !self.is_held_at_a_step() {
            // The forecast is then for the step that is about to start.
            self.attempt.recorder.end_steps();
            (self.attempt.surge, self.drawn) = Default::default();
        }
        self.attempt.shimmed = shimmed;
    }

    /// The forecast that must fit before the task starts. For a held step that is the step alone, since the later
    /// steps wait for their own turns.
    pub fn course(&self) -> &[Segment] {
        if self.is_held_at_a_step() { self.curve.firm() } else { self.curve.whole() }
    }

    /// How much further than usual the forecasts may pass the budget before the task is paused, as a share of it.
    pub fn boldness(&self) -> f32 {
        if self.attempt.shimmed == Shimmed::No { 0.0 } else { BOLDNESS }
    }

    /// The least that must be killed to free the task's memory, and the seconds of work that this loses.
    pub fn as_victim(&self) -> (Victim, f32) {
        let AttemptState { shimmed, recorder, worked, worked_by_all, .. } = &self.attempt;
        match shimmed {
            Shimmed::Retriable => (Victim::Step(self.id), recorder.present().map_or(0.0, |trace| trace.age)),
            Shimmed::No | Shimmed::Held => (Victim::Task(self.owner), worked.max(*worked_by_all)),
        }
    }

    /// Forgets a killed run of `tool`, except for how far it got. History then has only the run that succeeds.
    pub fn forget_step(&mut self, tool: &str) {
        let recording = self.attempt.recorder.recording(&self.unit.archs, true);
        self.raise_lower_bound(Some(recording).filter(|_| !self.partial));
        let attempt = &mut self.attempt;
        attempt.worked -= std::mem::take(&mut attempt.unsampled) + attempt.recorder.forget_step(tool);
        attempt.stall = Default::default();
        (self.reason, self.drawn) = (Reason::NoMemory, None);
    }

    /// The seconds that the lane has worked, without the front end that it inherited.
    pub fn own_work(&self) -> f32 {
        self.attempt.worked - self.attempt.recorder.inherited_time()
    }
}
