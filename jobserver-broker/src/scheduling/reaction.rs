//! How much memory a task can take before a pause stops it.
//!
//! That depends on how fast the task grows, and on how promptly the machine runs the scheduler.

use crate::tuning::reaction::*;

/// The most that a task has lately gained within one reaction time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surge {
    gain: f32,
    pub bytes: f32,
}

impl Surge {
    pub fn note(&mut self, seconds: f32, gained: f32) {
        let within = (REACTION / seconds).min(1.0);
        self.gain = self.gain * (-seconds / REACTION).exp() + gained.max(0.0) * within;
        self.bytes = self.gain.max(self.bytes * (-seconds / SURGE_MEMORY).exp().max(0.5));
    }
}

/// Tracks how late the scheduler is asked, compared with when it wanted to be.
#[derive(Default)]
pub struct Reaction {
    /// When the last decision was, and the interval that it asked for.
    asked: Option<(f64, f32)>,
    lateness: f32,
    /// The largest surge that any task has lately had.
    pub sharpest: f32,
}

impl Reaction {
    pub fn wake(&mut self, now: f64) {
        if let Some((then, interval)) = self.asked {
            let passed = (now - then) as f32;
            // One long stall, such as a suspended machine, says little of the next interval.
            let late = (passed - interval).min(2.0 * REACTION);
            self.sharpest *= (-passed / LATENESS_MEMORY).exp();
            self.lateness = late.max(self.lateness * (-passed / LATENESS_MEMORY).exp());
        }
    }

    pub fn sleep(&mut self, now: f64, interval: f32, busy: bool) {
        self.asked = busy.then_some((now, interval));
    }

    /// The time within which a running task cannot be counted on to stop.
    pub fn time(&self) -> f32 {
        REACTION + self.lateness
    }

    /// What a task with this surge may gain before it stops.
    pub fn overrun(&self, surge: Surge) -> f32 {
        surge.bytes * self.time() / REACTION
    }
}
