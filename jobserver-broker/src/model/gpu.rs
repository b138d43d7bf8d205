//! A GPU's memory as a scope, and what a task asks of a GPU.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::recording::Record;
use super::task::TaskId;

/// One reading of a GPU, or of a MIG instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuScope {
    pub id: String,
    pub total: Bytes,
    pub free: Bytes,
    /// The tasks that may be placed on this GPU, by `CUDA_VISIBLE_DEVICES` or its like.
    pub tasks: BTreeSet<TaskId>,
    /// The memory that each task uses on this GPU. `None` where a container hides each process's share, as
    /// Docker does without `--pid=host`.
    pub shares: Option<Vec<(TaskId, Bytes)>>,
    /// How many of the GPU's device files each started task has open. `None` where that cannot be seen, as
    /// under WSL.
    pub open_files: Option<Vec<(TaskId, u32)>>,
    /// The finished tasks whose processes live on, as a worker does between tests. `shares` has their memory too.
    pub idle: BTreeSet<TaskId>,
    /// The tasks whose processes had been stopped by a signal before the memory was read.
    pub stopped: BTreeSet<TaskId>,
    /// How many processes have a context, if the GPU allows only one. `None` for a GPU that can be shared.
    pub contexts: Option<u32>,
}

/// The user's `RAMJOB_GPU_*` settings. A field is `None` if its setting is not given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuLimits {
    /// Takes the place of each device's available memory. `share` applies to it.
    pub budget: Option<Bytes>,
    /// The fraction of the available memory that claims may fill, from 0 to 1.
    pub share: Option<f64>,
    /// The most tasks on one GPU.
    pub jobs: Option<u32>,
}

impl GpuLimits {
    /// The default for `share`. The rest is for caches, resident kernels, other programs, and tasks that
    /// outgrow a guess.
    pub const USUAL_SHARE: f64 = 0.7;

    /// The memory that claims may fill, on a device with `available` bytes that other programs do not use.
    pub fn planned(self, available: Bytes) -> Bytes {
        self.budget.unwrap_or(available).scaled(self.share.unwrap_or(Self::USUAL_SHARE))
    }
}

/// The GPU side of a [`super::TaskRequest`].
#[derive(Clone, Debug, Default)]
pub struct GpuRequest {
    pub limits: GpuLimits,
    /// The task may run again after it has run out of GPU memory.
    pub may_retry: bool,
    /// The task may be paused by moving its GPU memory to the host.
    pub may_move: bool,
    /// The task runs inside a long-lived process, such as a pytest worker. That process has the device open
    /// already, so the moment at which the task begins to use the GPU cannot be seen.
    pub is_in_a_worker: bool,
    /// That process has run a task before, and may have kept GPU memory.
    pub may_keep_memory: bool,
    /// The task is a process that is about to open the device, and does so as soon as it is started.
    pub is_held_at_device: bool,
    /// That process may well be a pool's worker, whose exit status says nothing of its jobs.
    pub is_in_a_pool: bool,
    /// The task whose process has started this one.
    pub caller: Option<TaskId>,
    /// The id of the GPU that the task is running on already, if an earlier broker started it.
    pub placed: Option<String>,
    /// The records of GPU memory for tasks with this name, the most trusted first.
    pub known: Vec<Record>,
}

/// What one attempt has used of its GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuUse {
    pub gpu: String,
    pub used: Bytes,
    pub peak: Bytes,
    /// `false` if `used` and `peak` are estimates, because a container hides each process's share.
    pub is_measured: bool,
    /// The attempt has opened the device. It may have come and gone between two readings, with `peak` at zero.
    pub has_opened: bool,
    /// Another task or worker has used or claimed memory on this GPU during the attempt.
    pub had_company: bool,
    /// Other tasks have used enough of this GPU to be a likely cause, if the attempt has run out.
    pub was_crowded: bool,
    /// The free memory plus the attempt's own and its worker's, at the lower of the last two readings.
    pub room: Bytes,
}
