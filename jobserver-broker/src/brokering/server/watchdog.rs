//! Ends a broker that is stuck, and resumes a broker that was sent SIGSTOP.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{process, thread};

use platform::events::ResumeTimer;

use crate::tuning::broker::MOST_STUCK_SECONDS;

pub struct Watchdog {
    unfed_ticks: Arc<AtomicU32>,
}

impl Watchdog {
    /// Where no thread can be started, the broker goes unwatched.
    pub fn start() -> Self {
        let unfed_ticks = Arc::new(AtomicU32::new(0));
        let ticks = unfed_ticks.clone();
        let _ = thread::Builder::new().spawn(move || {
            let mut timer = ResumeTimer::new();
            // Counting ticks rather than time keeps a container that was frozen from looking stuck.
            while ticks.fetch_add(1, Ordering::Relaxed) < MOST_STUCK_SECONDS {
                if let Some(timer) = &mut timer {
                    timer.set(Duration::from_secs(2));
                }
                thread::sleep(Duration::from_secs(1));
            }
            process::exit(1);
        });
        Self { unfed_ticks }
    }

    pub fn feed(&self) {
        self.unfed_ticks.store(0, Ordering::Relaxed);
    }
}
