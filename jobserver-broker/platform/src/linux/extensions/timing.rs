//! Waits to the nanosecond, and a timer that the kernel keeps.

use std::time::Duration;

use nix::poll::{PollFd, ppoll};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

pub fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let _ = ppoll(fds, timeout.map(Into::into), None);
}

/// Has the kernel resume this process, should somebody pause it.
pub struct ResumeTimer(Timer);

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        Timer::new(ClockId::CLOCK_MONOTONIC, event).map(Self).ok()
    }

    /// The timer fires after `delay`, unless it is set again before then.
    pub fn set(&mut self, delay: Duration) {
        let _ = self.0.set(Expiration::Interval(delay.into()), TimerSetTimeFlags::empty());
    }
}
