//! Doing with plain POSIX what Linux has extensions for. `linux/extensions` has the same names.

mod names;
pub mod orphans;
mod sys;
#[cfg(test)]
mod tests;
mod watcher;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

pub use names::named;
use nix::poll::{PollFd, PollTimeout};
use nix::sys::signal::{Signal, kill};
pub use orphans::Family;
pub use watcher::{Lifeline, ResumeTimer, Tether, ending_with_us};

use crate::identity::{Process, ProcessId};
use crate::portable::input::StandardInput;
pub use crate::portable::sampler::TreeSampler;

/// Standard input for a command that may have to run again.
pub mod input {
    pub use crate::portable::input::ReplayedInput;
}

impl ProcessId {
    /// Compilers' servers leave the tree here, as daemons.
    pub(crate) fn is_shared_server(self) -> bool {
        false
    }
}

/// Ids are handed out in turn, so one is not reused in the moment between the check and the signal.
pub fn signal(process: Process, signal: Signal) -> bool {
    process.is_alive() && kill(process.pid.raw(), signal).is_ok()
}

/// The time is rounded up to a millisecond, or a caller would spin until its deadline.
pub fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let in_millis =
        |time: Duration| time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX);
    let _ = nix::poll::poll(fds, timeout.map_or(PollTimeout::NONE, in_millis));
}

pub fn standard_input() -> io::Result<StandardInput> {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    Ok(if kind.is_fifo() {
        StandardInput::Pipe(file)
    } else if kind.is_char_device() {
        StandardInput::Device
    } else {
        StandardInput::File(file)
    })
}
