//! Waiting with a timeout finer than a millisecond, and a timer that fires even while this process is stopped.

use std::time::Duration;

use nix::poll::{PollFd, ppoll};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

pub fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let _ = ppoll(fds, timeout.map(Into::into), None);
}

/// A timer that sends this process SIGCONT, in case somebody sends it SIGSTOP.
pub struct ResumeTimer(Timer);

impl ResumeTimer {
    pub fn new() -> Option<Self> {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        let log_loss = |error: &_| {
            log::debug!("nothing will undo a SIGSTOP of this process, since it has no timer: {error}")
        };
        Timer::new(ClockId::CLOCK_MONOTONIC, event).inspect_err(log_loss).map(Self).ok()
    }

    /// The timer fires after `delay`, unless it is set again before then.
    pub fn set(&mut self, delay: Duration) {
        let _ = self.0.set(Expiration::Interval(delay.into()), TimerSetTimeFlags::empty());
    }
}
