//! What the scheduler answers.

use std::time::Duration;

use crate::model::{Binding, Bytes, GroupId, Recording, StepOrder, TaskId};

/// The scheduler's orders. The caller carries out `step_pauses`, then `gpu_orders`, then `actions`, then
/// `shim_orders`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// One for each task whose set of paused steps has changed.
    pub step_pauses: Vec<StepPause>,
    pub gpu_orders: Vec<GpuOrder>,
    pub actions: Vec<Action>,
    pub shim_orders: Vec<ShimOrder>,
    /// How soon the started tasks must be sampled, and the scheduler asked again.
    pub next_sample: Duration,
    /// For each scope, the memory that the scheduler plans to let the scope's tasks fill.
    pub budgets: Vec<Bytes>,
    /// For each group with tasks, what keeps more from running. The scheduler sees a ceiling as cores.
    pub bindings: Vec<(GroupId, Binding)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        task: TaskId,
        threads: u32,
    },
    Pause(TaskId),
    Resume(TaskId),
    /// The task's memory counts as used until the caller reports the exit with [`super::Scheduler::requeue`].
    Kill(TaskId),
}

impl Action {
    pub fn task(self) -> TaskId {
        let (Self::Start { task, .. } | Self::Pause(task) | Self::Resume(task) | Self::Kill(task)) = self;
        task
    }
}

/// Pauses these steps while the rest of the task runs, and resumes every step that the list no longer names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepPause {
    pub task: TaskId,
    pub steps: Vec<u32>,
}

/// An order for one of the steps that [`super::Scheduler::observe_steps`] was told of. After a retry, the step's
/// memory counts as used until the step is reported as held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShimOrder {
    pub task: TaskId,
    pub step: u32,
    pub order: StepOrder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuOrder {
    /// The attempt that starts in this decision runs on this GPU.
    Place { task: TaskId, gpu: String },
    /// The task has begun or ceased to wait for GPU memory. A started task must be paused while it waits.
    Wait { task: TaskId, waits: bool },
    /// Move the task's GPU memory to the host, and back when the task ceases to wait. The task gets no SIGSTOP,
    /// since the driver needs the process to run during the move.
    MoveToHost { task: TaskId },
    /// The worker of this waiting task must free the GPU memory that it keeps, for another task's sake.
    FreeKept { task: TaskId },
    /// Another task waits for this idle pool worker's memory, which nothing can free.
    KeepsMemory { task: TaskId, kept: Bytes },
    /// The task would be alone on this GPU, but waits because other programs leave less than it needs.
    AwaitTenant { task: TaskId, gpu: String, need: Bytes, free: Bytes },
}

/// What a finished task leaves for history. A field is `None` where the attempt shows nothing reliable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recordings {
    pub host: Option<Recording>,
    pub gpu: Option<Recording>,
}
