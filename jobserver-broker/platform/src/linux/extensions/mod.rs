//! What Linux does better than POSIX can. `unix/posix` has the same names.

pub mod input;
pub mod orphans;
mod sampler;
mod sys;
mod timing;

use std::io;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
pub use orphans::Family;
pub use sampler::TreeSampler;
pub use sys::{Lifeline, ending_with_us};
pub use timing::{ResumeTimer, poll};

use super::sys::pidfd_open;
use crate::identity::{Process, ProcessInfo};

/// Has a child asked to end when this process dies. The kernel keeps that order, and drops it with the child.
pub struct Tether;

impl Tether {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        ending_with_us(command);
        Ok((command.spawn()?, Self))
    }

    pub fn untie(&self) {}
}

/// The handle is taken before the check, so the signal cannot reach a later process with the same id.
pub fn signal(process: Process, signal: Signal) -> bool {
    let pid = process.pid.raw();
    let handle = pidfd_open(pid);
    process.is_alive()
        && handle.map_or_else(|_| kill(pid, signal).is_ok(), |fd| sys::pidfd_signal(&fd, signal))
}

/// Linux itself names a process for the link or the script that was run.
pub fn named(info: ProcessInfo) -> ProcessInfo {
    info
}
