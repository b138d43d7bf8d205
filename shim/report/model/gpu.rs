//! What a build's log says of its GPUs.

use jobserver_broker::model::{Bytes, GpuSample};

use crate::console::plain;

#[derive(Clone, Debug)]
pub struct LoggedGpu {
    /// The latest sample.
    pub latest: GpuSample,
    /// The most memory that the build's tasks have used on this GPU together.
    pub peak: Bytes,
    /// The GPU's budget at the moment of `peak`.
    pub budget: Bytes,
}

/// One task's use of a GPU.
#[derive(Clone, Debug, Default)]
pub struct LoggedGpuUse {
    /// The id of the GPU on which the task's latest attempt was placed. `None` for a task that needs no GPU.
    pub gpu: Option<String>,
    /// The task's GPU memory in the latest sample.
    pub used: Bytes,
    /// `None` if it could not be measured, as in a container that hides which processes use the GPU.
    pub peak: Option<Bytes>,
    /// `true` while the task waits for GPU memory.
    pub waits: bool,
    pub has_waited: bool,
    pub has_opened: bool,
    /// How many of the task's attempts ran out of GPU memory.
    pub shortages: usize,
}

impl LoggedGpu {
    pub fn new(latest: GpuSample) -> Self {
        Self { peak: Bytes::ZERO, budget: latest.budget, latest }
    }

    pub fn update(&mut self, sample: &GpuSample) {
        let used = sample.jobs.iter().map(|&(_, used)| used).sum();
        if used > self.peak {
            (self.peak, self.budget) = (used, sample.budget);
        }
        self.latest = sample.clone();
    }

    /// The GPU's name, made safe to print.
    pub fn name(&self) -> String {
        plain(&self.latest.name)
    }
}

impl LoggedGpuUse {
    pub fn is_on(&self, gpu: &LoggedGpu) -> bool {
        self.gpu.as_ref() == Some(&gpu.latest.gpu)
    }

    /// Whether the task has opened a GPU, has used its memory, has failed to get some, or could not be measured.
    pub fn is_used(&self) -> bool {
        self.gpu.is_some() && (self.has_opened || self.peak != Some(Bytes::ZERO) || self.shortages > 0)
    }
}
