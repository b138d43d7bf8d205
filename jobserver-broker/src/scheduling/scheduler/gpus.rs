//! The scheduler's way in for tasks that use a GPU.

use std::time::Duration;

use super::Scheduler;
use crate::model::{Bytes, GpuLimits, GpuRequest, GpuScope, GpuUse, Outcome, Recording, TaskId};
use crate::scheduling::decision::Reason;
use crate::scheduling::gpu::{GpuOrder, GpuStanding, HostState};
use crate::scheduling::task::TaskState;

impl Scheduler {
    /// Says that a task which has just been handed over may use a GPU. It does not start until a scope lists it,
    /// or [`Self::finish_on_gpu`] is called.
    pub fn request_gpu(&mut self, now: Duration, id: TaskId, request: GpuRequest) {
        if let Some(task) = self.waiting.get(&id).or(self.started.get(&id)) {
            self.gpus.add(now, id, &task.unit, request);
        }
    }

    /// Says that the caller obeys [`GpuOrder::MoveToHost`] for a task that has requested a GPU.
    pub fn allow_gpu_moves(&mut self, task: TaskId) {
        self.gpus.allow_moves(task);
    }

    /// Says that a task could not be moved, and still has its GPU memory.
    pub fn forbid_gpu_moves(&mut self, now: Duration, task: TaskId) {
        self.gpus.forbid_moves(now, task);
    }

    /// Takes a reading of every GPU.
    pub fn observe_gpus(&mut self, now: Duration, scopes: Vec<GpuScope>) {
        let host = |id| {
            self.started.get(&id).map_or_else(HostState::default, |task| HostState {
                is_paused: task.state == TaskState::Paused,
                idle: task.attempt.stall.idle_time(),
            })
        };
        self.gpus.observe(now, scopes, host);
    }

    /// What the last decision has ordered. These come before its actions.
    pub fn take_gpu_orders(&mut self) -> Vec<GpuOrder> {
        self.gpus.take_orders()
    }

    pub fn gpu_use(&self, task: TaskId) -> Option<GpuUse> {
        self.gpus.use_of(task)
    }

    /// What the tasks on a GPU may fill, under these limits.
    pub fn gpu_budget(&self, gpu: &str, limits: GpuLimits) -> Bytes {
        self.gpus.budget(gpu, limits)
    }

    /// Takes a peak that the task has measured itself, and that the readings may have missed.
    pub fn note_gpu_peak(&mut self, task: TaskId, peak: Bytes) {
        self.gpus.note_peak(task, peak);
    }

    /// Notes that an attempt has run out of GPU memory, having `asked` for so much more, if it said. Returns whether
    /// it should be [requeued](Self::requeue).
    pub fn note_gpu_shortage(&mut self, task: TaskId, asked: Option<Bytes>) -> bool {
        self.gpus.note_shortage(task, asked)
    }

    /// Makes it an ordinary task, and returns the recording of its GPU memory, if that is worth keeping.
    pub fn finish_on_gpu(&mut self, now: Duration, id: TaskId, outcome: Outcome) -> Option<Recording> {
        self.set_standing(now, id, GpuStanding::default());
        self.gpus.finish(now, id, outcome)
    }

    pub(super) fn plan_gpus(&mut self, now: Duration) {
        if !self.gpus.is_empty() {
            let standings: Vec<_> = self.gpus.plan(now).collect();
            standings.into_iter().for_each(|(id, standing)| self.set_standing(now, id, standing));
        }
    }

    /// A task that waits at the gate, or for its GPU's work, needs no core.
    fn set_standing(&mut self, now: Duration, id: TaskId, standing: GpuStanding) {
        if let Some(task) = self.waiting.get_mut(&id).or(self.started.get_mut(&id)) {
            task.enter(now, task.state);
            task.gpu = standing;
            if standing.is_barred {
                task.reason = Reason::NoGpuMemory;
            }
            let stall = &mut task.attempt.stall;
            stall.gave_up_cores |=
                standing.is_gated || standing.runs_in_a_worker || (standing.is_on_device && stall.is_idle());
        }
    }
}
