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
    pub const USUAL_SHARE: f64 = 0.7;

    /// What tasks may fill, where the device has this much `available` to them.
    pub fn planned(self, available: Bytes) -> Bytes {
        self.budget.unwrap_or(available).scaled(self.share.unwrap_or(Self::USUAL_SHARE))
    }
}

/// Says that a task may use a GPU.
#[derive(Clone, Debug, Default)]
pub struct GpuRequest {
    pub limits: GpuLimits,
    /// It may run again if it runs out of GPU memory.
    pub may_retry: bool,
    /// Its process has the device open already, as a test's worker has, so nothing shows when it begins to use it.
    pub is_in_a_worker: bool,
    /// The GPU that it runs on, if it has begun under another broker.
    pub placed: Option<String>,
    /// What is recorded of the GPU memory of tasks with its name, the most trusted first.
    pub known: Vec<Record>,
}

/// How an attempt stood on its GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuUse {
    pub gpu: String,
    pub held: Bytes,
    pub peak: Bytes,
    /// False while a container hides whether it holds anything.
    pub is_measured: bool,
    /// Whether another task has held or claimed memory there meanwhile.
    pub had_company: bool,
    /// The least that was free there lately, with what it held itself.
    pub room: Bytes,
}
