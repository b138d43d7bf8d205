//! Ends a broker that is stuck, and continues one that somebody has stopped.
//!
//! Shims wait for a living broker for as long as it takes, but they replace a dead one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{process, thread};

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// Ticks are counted rather than time, so that a container that was frozen does not look stuck.
const TICK: Duration = Duration::from_secs(1);
const MOST_TICKS: u32 = 20;

pub struct Watchdog {
    hungry_for: Arc<AtomicU32>,
}

impl Watchdog {
    /// Where no thread can be started, the broker goes unwatched.
    pub fn start() -> Self {
        let hungry_for = Arc::new(AtomicU32::new(0));
        let ticks = hungry_for.clone();
        let _ = thread::Builder::new().spawn(move || {
            // The kernel sends SIGCONT when this runs out, which it does only if every thread is stopped.
            let notice = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
            let mut alarm = Timer::new(ClockId::CLOCK_MONOTONIC, notice);
            while ticks.fetch_add(1, Ordering::Relaxed) < MOST_TICKS {
                if let Ok(alarm) = &mut alarm {
                    let _ = alarm.set(Expiration::Interval((2 * TICK).into()), TimerSetTimeFlags::empty());
                }
                thread::sleep(TICK);
            }
            process::exit(1);
        });
        Self { hungry_for }
    }

    pub fn feed(&self) {
        self.hungry_for.store(0, Ordering::Relaxed);
    }
}
