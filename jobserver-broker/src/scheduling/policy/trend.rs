//! Follows a scope's memory, which is noisy and may fall fast.

use crate::tuning::headroom::*;

/// What a scope's last few readings show.
#[derive(Clone, Copy, Default)]
pub struct Trend {
    /// Its memory without passing dips, such as an exiting process causes.
    pub steady: f32,
    /// What it loses within one reaction time, if it is falling from reading to reading.
    pub shrinkage: f32,
}

#[derive(Clone, Default)]
pub struct TrendTracker {
    /// The last two readings, each with its time, the newer first.
    readings: [(f64, f32); 2],
    trend: Trend,
    /// When it was last read, with its memory and what its tasks held then.
    latest: (f64, f32, f32),
    /// What exiting processes are taken to hold.
    lingering: f32,
}

impl TrendTracker {
    pub fn steady(&self) -> f32 {
        self.trend.steady
    }

    /// Between samples, what the tasks have gained looks like memory that the scope has lost. So only
    /// a reading that is `in_step` with the samples moves the trend down.
    pub fn read(&mut self, now: f64, memory: f32, used: f32, is_sampled: bool, reaction: f32) -> Trend {
        // A process that is exiting is out of the samples before the kernel has its memory back, so
        // the scope and its tasks seem to lose the same amount at the same moment.
        let (then, had, was_used) = std::mem::replace(&mut self.latest, (now, memory, used));
        let exited = (had - memory).min((was_used - used).max(0.0));
        self.lingering = (self.lingering * ((then - now) / TEARDOWN).exp() as f32 + exited).max(0.0);
        let memory = memory + self.lingering;
        if is_sampled {
            let [last, before] = self.readings;
            let fall = |from: (f64, f32), to: (f64, f32)| {
                (from.1 - to.1) / (to.0 - from.0).max(READING_SPACING) as f32
            };
            let rate = fall(before, last).min(fall(last, (now, memory))).max(0.0);
            self.readings = [(now, memory), last];
            self.trend = Trend { steady: last.1.min(before.1), shrinkage: rate * reaction };
        }
        self.trend.steady = self.trend.steady.max(memory);
        self.trend
    }
}
