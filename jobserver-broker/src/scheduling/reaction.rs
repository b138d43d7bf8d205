//! How much memory a task can take before a pause stops it.
//!
//! That depends on how fast the task grows, and on how promptly the machine runs the scheduler.

use crate::tuning::reaction::*;

/// The most that a task has lately grown within one reaction time.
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
    /// The time of the last decision, and the interval that it asked for. `None` if no task was started then.
    asked: Option<(f64, f32)>,
    lateness: f32,
    /// The largest surge that any task has lately had.
    pub sharpest: f32,
}

impl Reaction {
    pub fn wake(&mut self, now: f64) {
        if let Some((then, interval)) = self.asked {
            let passed = (now - then) as f32;
            // One long delay, as when the machine sleeps, says little about the next interval.
            let late = (passed - interval).min(2.0 * REACTION);
            self.sharpest *= (-passed / LATENESS_MEMORY).exp();
            self.lateness = late.max(self.lateness * (-passed / LATENESS_MEMORY).exp());
        }
    }

    pub fn sleep(&mut self, now: f64, interval: f32, busy: bool) {
        self.asked = busy.then_some((now, interval));
    }

    /// The seconds that it may take to pause a running task.
    pub fn time(&self) -> f32 {
        REACTION + self.lateness
    }

    /// How much a task with this surge may grow before a pause takes effect.
    pub fn overrun(&self, surge: Surge) -> f32 {
        surge.bytes * self.time() / REACTION
    }
}
