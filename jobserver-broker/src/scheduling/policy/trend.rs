//! Follows the memory that a scope has for its tasks. The figure is noisy, and falls fast when another
//! program grows.

use crate::tuning::headroom::*;

/// What a scope's last few readings show.
#[derive(Clone, Copy, Default)]
pub struct Trend {
    /// The scope's memory without passing dips, such as an exiting process causes.
    pub steady: f32,
    /// The memory that the scope loses within one reaction time. Zero unless two readings in a row have
    /// fallen.
    pub shrinkage: f32,
}

#[derive(Clone, Default)]
pub struct TrendTracker {
    /// The last two readings, each with its time, the newer first.
    readings: [(f64, f32); 2],
    trend: Trend,
    /// The time of the latest reading, the scope's memory then, and the memory that its tasks used.
    latest: (f64, f32, f32),
    /// An estimate of the memory that exiting processes have not given back yet.
    lingering: f32,
}

impl TrendTracker {
    pub fn steady(&self) -> f32 {
        self.trend.steady
    }

    /// Takes a reading of the scope. Between samples, the tasks' own growth looks like memory that the scope
    /// has lost. So the trend moves down only if the tasks have just been sampled, as `is_sampled` says.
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
