//! What a task's memory and idleness say of it as a pool's worker. [`super::super::pool`] acts on that.

use std::time::Duration;

use super::{GpuAttempt, GpuTask};
use crate::model::Bytes;
use crate::tuning::gpu::{BARE_CONTEXT, EMPTY_STALL, LONGEST_STALL, MARGIN, RESTING};

impl GpuTask {
    /// Whether the task may well be a pool's worker: a process that has opened the device, and cannot be retried.
    pub fn is_a_pool_worker(&self) -> bool {
        self.is_held_at_device && !self.may_retry
    }

    /// Whether the task is a pool's worker whose first job has most likely yet to take its memory.
    pub fn has_yet_to_grow(&self) -> bool {
        self.is_a_pool_worker() && self.peak() < BARE_CONTEXT.max(self.need.unwrap_or_default().scaled(0.5))
    }

    /// Whether the task is a pool's worker that has shown its size, and has most likely no job left.
    pub(super) fn has_grown_and_rests(&self) -> bool {
        let rests = self.attempt.as_ref().is_some_and(|attempt| attempt.idle >= EMPTY_STALL);
        self.is_a_pool_worker() && !self.has_yet_to_grow() && rests
    }

    /// Whether the task is a pool's worker that runs, is idle, and has either given most of its memory back, or
    /// has had no job yet. The latter is so if an initializer has opened the GPU, or if the worker waits for a lock.
    /// After a long rest, it is enough that the worker has given any memory back.
    pub fn is_between_jobs(&self) -> bool {
        let has_no_job = |attempt: &GpuAttempt| {
            let runs = !attempt.asks && !attempt.is_stopped;
            let most_kept =
                self.job_size().scaled(if attempt.idle >= EMPTY_STALL { 1.0 / MARGIN } else { 0.5 });
            runs && attempt.idle >= RESTING && attempt.used < most_kept
        };
        self.is_a_pool_worker() && !self.is_returning() && self.attempt.as_ref().is_some_and(has_no_job)
    }

    /// The worker's peak. A worker that has only a CUDA context goes by history and by its siblings.
    fn job_size(&self) -> Bytes {
        match self.peak() {
            Bytes::ZERO => Bytes::ZERO,
            peak if peak < BARE_CONTEXT => peak.max(self.need.unwrap_or_default()).max(self.siblings_peak),
            peak => peak,
        }
    }

    /// The task's known need. A pool's worker with none is expected to get a job like its siblings' largest.
    pub fn likely_need(&self) -> Bytes {
        self.need.or(self.is_a_pool_worker().then_some(self.siblings_peak)).unwrap_or_default()
    }

    /// The claim for the largest job that the worker is known to get.
    pub fn largest_job(&self) -> Bytes {
        self.job_size().max(self.need.unwrap_or_default()).scaled(MARGIN)
    }

    pub fn lent_at(&self) -> Option<Duration> {
        self.attempt.as_ref()?.lent_at
    }

    /// Takes an idle worker's claim away. The worker then waits for room for its largest job so far.
    pub fn lend(&mut self, now: Duration) {
        let job_size = self.job_size();
        let Some(attempt) = &mut self.attempt else { return };
        (attempt.claim, attempt.asks, attempt.lent_at) = (None, true, Some(now));
        (self.need, self.overtaken) = (self.need.max(Some(job_size)), 0);
    }

    /// Whether the worker has lent its claim, but no reading has shown yet that it has stopped or moved to the host.
    /// Until then it may still use the memory.
    pub fn is_making_way(&self, now: Duration) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| match attempt.lent_at {
            Some(at) if attempt.is_moved => attempt.used > BARE_CONTEXT && now < at + LONGEST_STALL,
            Some(at) => !attempt.is_stopped && now < at + EMPTY_STALL,
            None => false,
        })
    }
}
