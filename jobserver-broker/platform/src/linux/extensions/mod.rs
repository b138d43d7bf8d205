//! The mechanisms that use Linux's extensions to POSIX. `unix/posix` exports the same names for macOS.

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
pub use sys::{Lifeline, terminate_on_our_death};
pub use timing::{ResumeTimer, poll};

use super::sys::pidfd_open;
use crate::identity::{Process, ProcessInfo};

/// Gets a child sent SIGTERM when this process dies. The kernel keeps that setting in the child, so there is
/// nothing to untie.
pub struct Tether;

impl Tether {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        terminate_on_our_death(command);
        Ok((command.spawn()?, Self))
    }

    pub fn untie(&self) {}
}

/// Signals `process`, and returns `false` if it has gone. The pidfd is opened before the start time is checked, so
/// the signal cannot reach a later process with the same id. Where the kernel or a seccomp filter refuses either
/// call for pidfds, a plain `kill` is used.
pub fn signal(process: Process, signal: Signal) -> bool {
    let pid = process.pid.raw();
    let handle = pidfd_open(pid);
    let by_pidfd = || handle.is_ok_and(|fd| sys::pidfd_signal(&fd, signal));
    process.is_alive() && (by_pidfd() || (process.is_alive() && kill(pid, signal).is_ok()))
}

/// Returns `info` as it is, since Linux already names a process after the link or the script that was run.
pub fn named(info: ProcessInfo) -> ProcessInfo {
    info
}
