//! What the caller tells the scheduler about tasks while they run.

use std::time::Duration;

use super::{Scheduler, lanes};
use crate::model::{
    Bytes, GpuScope, Idleness, Mechanism, Outcome, Route, Sample, TaskId, TaskState, TaskTraits, Threads,
};
use crate::scheduling::gpu::{GpuStanding, HostState};
use crate::scheduling::task::Task;
use crate::tuning::forecast::REFUTED;

/// A fact that the next decision takes into account. One about an unknown task is ignored.
#[derive(Clone, Debug)]
pub enum Observation<'a> {
    /// The host memory of a task's processes.
    Memory(TaskId, &'a Sample),
    /// How long a started task has made no progress. A task with no such observation counts as working.
    Idleness(TaskId, Idleness),
    /// How many busy threads a task's steps have beyond one each. No other task starts on those cores.
    ExtraThreads(TaskId, u32),
    /// The traits that came with the task's request have changed.
    Traits(TaskId, TaskTraits),
    /// The task must do without this mechanism. A task that has lanes takes no notice until its next attempt.
    Lost(TaskId, Mechanism),
    /// A reading of every GPU. A task that asks for a GPU does not start until a scope lists the task.
    Gpus(Vec<GpuScope>),
    /// No GPU can be read for this task, so it is scheduled as if it had asked for none.
    NoGpu(TaskId),
    /// The task's GPU memory could not be moved to the host, and is still on the GPU.
    GpuMoveFailed(TaskId),
    /// At its exit the task has reported this peak of GPU memory, which the readings may have missed.
    GpuPeak(TaskId, Bytes),
    /// The task has exited for want of GPU memory. `asked` is the size of the failed allocation, if that is known.
    /// [`Scheduler::requeue`] or [`Scheduler::finish`] comes next, as after any exit.
    OutOfGpuMemory { task: TaskId, asked: Option<Bytes> },
}

impl Scheduler {
    pub fn observe(&mut self, now: Duration, observation: Observation<'_>) {
        match observation {
            Observation::Memory(task, sample) => self.observe_memory(now, task, sample),
            Observation::Idleness(task, idleness) => self.observe_idleness(task, idleness),
            Observation::ExtraThreads(task, count) => self.observe_extra_threads(task, count),
            Observation::Traits(task, traits) => self.observe_traits(task, traits),
            Observation::Lost(task, mechanism) => self.observe_loss(task, mechanism),
            Observation::Gpus(scopes) => self.observe_gpus(now, scopes),
            Observation::NoGpu(task) => {
                self.set_standing(now, task, GpuStanding::default());
                self.gpus.finish(now, task, Outcome::Abandoned);
            }
            Observation::GpuMoveFailed(task) => self.gpus.forbid_moves(now, task),
            Observation::GpuPeak(task, peak) => self.gpus.note_peak(task, peak),
            Observation::OutOfGpuMemory { task, asked } => self.gpus.note_shortage(task, asked),
        }
    }

    fn observe_memory(&mut self, now: Duration, task: TaskId, sample: &Sample) {
        self.sampled = true;
        let may_split = |task: &Task| task.can_pause_steps && task.state != TaskState::Dying;
        if self.splits.contains_key(&task)
            || (lanes::has_lanes(sample) && self.started.get(&task).is_some_and(|task| may_split(task)))
        {
            self.observe_lanes(now, task, sample);
        } else {
            self.observe_one(now, task, sample);
        }
    }

    /// Takes the sample of one lane, or of a task that has no lanes, and reconsiders the guides that it affects.
    pub(super) fn observe_one(&mut self, now: Duration, id: TaskId, sample: &Sample) {
        let Some(task) = self.started.get_mut(&id) else {
            if let Some(task) = self.waiting.get_mut(&id).filter(|task| task.exists_while_waiting()) {
                task.observe(now, sample);
            }
            return;
        };
        task.is_in_sight = task.route == Route::Unwatched;
        let news = task.observe(now, sample);
        self.reaction.sharpest = self.reaction.sharpest.max(task.attempt.surge.bytes);
        if !news {
            return;
        }
        let scale = self.drifts.of(task.group, task.history.as_ref()).scale.max(1.0);
        if task.history.as_ref().is_some_and(|guide| task.reached > REFUTED * scale * guide.shape.peak) {
            task.history = None;
        }
        if let Some(example) = task.as_example() {
            self.share_example(&example);
        }
        let best_match = self.best_match_for(&self.started[&id]);
        self.started.entry(id).and_modify(|task| task.set_best_match(best_match));
    }

    fn observe_idleness(&mut self, task: TaskId, idleness: Idleness) {
        for lane in self.lanes_of(task) {
            self.started.entry(lane).and_modify(|task| task.attempt.stall.observe(idleness));
        }
    }

    /// The first running lane gets the whole count, so that the task's threads are counted once.
    fn observe_extra_threads(&mut self, task: TaskId, mut count: u32) {
        for lane in self.lanes_of(task) {
            if let Some(lane) = self.started.get_mut(&lane).filter(|lane| lane.state == TaskState::Running) {
                lane.attempt.extra_threads = std::mem::take(&mut count);
            }
        }
    }

    fn observe_traits(&mut self, task: TaskId, traits: TaskTraits) {
        for lane in self.lanes_of(task) {
            if let Some(lane) = self.lane_mut(lane) {
                lane.traits = traits;
                lane.attempt.stall.gave_up_cores |= !lane.counts_cores();
            }
        }
    }

    fn observe_loss(&mut self, id: TaskId, mechanism: Mechanism) {
        let has_lanes = self.splits.contains_key(&id);
        let Some(task) = self.lane_mut(id).filter(|_| !has_lanes) else { return };
        // A task that must never wait for a core runs as it would without ramjob, whether a pause works or not.
        let may_be_held =
            task.counts_cores() && (task.route == Route::Adopted || !task.takes_cores_unasked());
        match mechanism {
            Mechanism::Killing if task.route == Route::Shim => task.route = Route::Once,
            Mechanism::Killing => {}
            Mechanism::Pausing if may_be_held => {
                (task.route, task.can_pause_steps) = (Route::Unwatched, false)
            }
            Mechanism::Pausing | Mechanism::Measuring | Mechanism::ReadingLimits => {
                task.can_pause_steps = false;
                if matches!(task.threads, Threads::UpTo(_)) {
                    task.threads = Threads::Exactly(1);
                }
            }
        }
    }

    fn observe_gpus(&mut self, now: Duration, scopes: Vec<GpuScope>) {
        let host = |id| {
            self.started.get(&id).map_or_else(HostState::default, |task| HostState {
                is_paused: task.state == TaskState::Paused,
                idle: task.attempt.stall.idle_time(),
            })
        };
        self.gpus.observe(now, scopes, host);
    }
}
