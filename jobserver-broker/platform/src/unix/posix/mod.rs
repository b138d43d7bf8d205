//! The mechanisms for which Linux has extensions, built from plain POSIX for macOS. `linux/extensions` exports the
//! same names.

mod names;
pub mod orphans;
mod sys;
#[cfg(test)]
mod tests;
mod watcher;

use std::time::Duration;

pub use names::named;
use nix::poll::{PollFd, PollTimeout};
use nix::sys::signal::{Signal, kill};
pub use orphans::Family;
pub use watcher::{Lifeline, ResumeTimer, Tether, terminate_on_our_death};

use crate::identity::{Process, ProcessId};
pub use crate::portable::sampler::TreeSampler;

/// Standard input for a command that may have to run again.
pub mod input {
    pub use crate::portable::input::ReplayedInput;
}

impl ProcessId {
    /// Always `false`. On Unix a compiler's server becomes a daemon, so it is never in a sampled tree.
    pub(crate) fn is_shared_server(self) -> bool {
        false
    }
}

/// Signals `process`, and returns `false` if it has gone. The kernel assigns ids in sequence, so the id is not
/// reused in the moment between the check and the signal.
pub fn signal(process: Process, signal: Signal) -> bool {
    process.is_alive() && kill(process.pid.raw(), signal).is_ok()
}

/// Waits for `fds`. The timeout is rounded up to a millisecond, since a caller would otherwise spin until its
/// deadline.
pub fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let in_millis =
        |time: Duration| time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX);
    let _ = nix::poll::poll(fds, timeout.map_or(PollTimeout::NONE, in_millis));
}
