//! What a build's log says of its GPUs.

use jobserver_broker::model::{Bytes, GpuSample};

use crate::console::plain;

#[derive(Clone, Debug)]
pub struct LoggedGpu {
    /// The latest sample.
    pub latest: GpuSample,
    /// The most that the build's tasks have held together, and the budget then.
    pub peak: Bytes,
    pub budget: Bytes,
}

/// One task's part in that.
#[derive(Clone, Debug, Default)]
pub struct LoggedGpuUse {
    /// The id of the GPU of its latest attempt.
    pub gpu: Option<String>,
    pub held: Bytes,
    /// Nothing where a container hid it.
    pub peak: Option<Bytes>,
    pub waits: bool,
    pub has_waited: bool,
    /// How many of its attempts ran out of GPU memory.
    pub shortages: usize,
}

impl LoggedGpu {
    pub fn new(latest: GpuSample) -> Self {
        Self { peak: Bytes::ZERO, budget: latest.budget, latest }
    }

    pub fn take(&mut self, sample: &GpuSample) {
        let held = sample.jobs.iter().map(|&(_, held)| held).sum();
        if held > self.peak {
            (self.peak, self.budget) = (held, sample.budget);
        }
        self.latest = sample.clone();
    }

    /// Safe to print.
    pub fn name(&self) -> String {
        plain(&self.latest.name)
    }
}

impl LoggedGpuUse {
    pub fn is_on(&self, gpu: &LoggedGpu) -> bool {
        self.gpu.as_ref() == Some(&gpu.latest.gpu)
    }

    /// Whether it has used its GPU, tried to, or may have.
    pub fn is_used(&self) -> bool {
        self.gpu.is_some() && (self.peak != Some(Bytes::ZERO) || self.shortages > 0)
    }
}
