//! A GPU's memory as a scope, and what a task asks of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::recording::Record;
use super::task::TaskId;

/// One GPU or MIG instance, as it has just been read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuScope {
    pub id: String,
    pub total: Bytes,
    pub free: Bytes,
    /// The tasks that may be placed on it.
    pub tasks: BTreeSet<TaskId>,
    /// What the tasks' processes hold on it. Nothing where a container hides each process's share.
    pub shares: Option<Vec<(TaskId, Bytes)>>,
    /// How many device files each started task has open. Nothing where that cannot be seen.
    pub open_files: Option<Vec<(TaskId, u32)>>,
}

/// What the user has set. Nothing has to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuLimits {
    /// It stands for each device's capacity.
    pub budget: Option<Bytes>,
    /// The part of the available memory that is planned with, from 0 to 1.
    pub share: Option<f64>,
    /// The most tasks on one GPU.
    pub jobs: Option<u32>,
}

impl GpuLimits {
    /// The part of what is available that claims may fill, unless the user says otherwise. The rest is for caches,
    /// resident kernels, other programs, and tasks that outgrow a guess.
    const USUAL_SHARE: f64 = 0.7;

    /// What tasks may fill, where the device has this much `available` to them.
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
    /// The id of the GPU that the task is running on already, if an earlier broker started it.
    pub placed: Option<String>,
    /// The records of GPU memory for tasks with this name, the most trusted first.
    pub known: Vec<Record>,
}

/// How an attempt stood on its GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuUse {
    pub gpu: String,
    pub used: Bytes,
    pub peak: Bytes,
    /// False while a container hides whether it holds anything.
    pub is_measured: bool,
    /// Whether another task has held or claimed memory there meanwhile.
    pub had_company: bool,
    /// The least that was free there lately, with what it held itself.
    pub room: Bytes,
}
