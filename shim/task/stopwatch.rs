//! Adding up the time that a task spends in one condition, such as queued or paused.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Stopwatch {
    /// `None` while the stopwatch is stopped.
    started_at: Option<Instant>,
    earlier: Duration,
}

impl Stopwatch {
    /// Does nothing if the stopwatch is running already.
    pub fn start(&mut self) {
        self.started_at.get_or_insert_with(Instant::now);
    }

    pub fn stop(&mut self) {
        (self.earlier, self.started_at) = (self.total(), None);
    }

    pub fn is_running(&self) -> bool {
        self.started_at.is_some()
    }

    pub fn total(&self) -> Duration {
        self.earlier + self.started_at.map_or(Duration::ZERO, |start| start.elapsed())
    }
}
