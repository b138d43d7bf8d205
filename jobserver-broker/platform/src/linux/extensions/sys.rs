//! The system calls that tie a child's life to this process, and that signal a process through a pidfd.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// The same on every Linux architecture that Rust supports, but absent from `libc`.
const F_SETSIG: libc::c_int = 10;

/// Makes the kernel kill a process or a group, paused or not, when this process dies in any way.
///
/// A lifeline is a pipe, and only this process has its two ends. Both are set to send SIGKILL in place of SIGIO, to
/// the tied process or group. When this process dies, the closing of either end triggers the signal of the other.
pub struct Lifeline([OwnedFd; 2]);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let line = Self([reader.into(), writer.into()]);
        if !(set_on_both(line.ends(), F_SETSIG, libc::SIGKILL)
            && set_on_both(line.ends(), libc::F_SETFL, libc::O_ASYNC))
        {
            log::debug!("a command would outlive a killed ramjob: {}", io::Error::last_os_error());
        }
        Ok(line)
    }

    pub fn tie(&self, group: Pid) {
        set_on_both(self.ends(), libc::F_SETOWN, -group.as_raw());
    }

    pub fn tie_process(&self, process: Pid) {
        set_on_both(self.ends(), libc::F_SETOWN, process.as_raw());
    }

    /// Starts `command`, with the lifeline tied to its group if it `leads_a_group`, or else to its process. The
    /// child ties itself before exec, since this process may be killed right after the fork.
    pub(crate) fn spawn_tied(
        &self,
        command: &mut Command,
        leads_a_group: bool,
    ) -> io::Result<std::process::Child> {
        let ends = self.ends();
        let tie = move || {
            set_on_both(ends, libc::F_SETOWN, if leads_a_group { -1 } else { 1 } * Pid::this().as_raw());
            Ok(())
        };
        // SAFETY: `fcntl` and `getpid` are async-signal-safe, and the descriptors are open during the spawn.
        unsafe { command.pre_exec(tie) }.spawn()
    }

    /// Lets the tied process or group outlive this process.
    pub fn untie(&self) {
        set_on_both(self.ends(), libc::F_SETOWN, 0);
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}

/// Returns `false` if the kernel has refused.
fn set_on_both(ends: [RawFd; 2], command: libc::c_int, value: libc::c_int) -> bool {
    // SAFETY: a lifeline's commands take an integer, and its descriptors are open.
    ends.map(|end| unsafe { libc::fcntl(end, command, value) }) == [0, 0]
}

pub fn pidfd_signal(pidfd: &OwnedFd, signal: Signal) -> bool {
    let no_info = ptr::null::<libc::siginfo_t>();
    // SAFETY: the descriptor is open, and a null `info` is allowed.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal as i32, no_info, 0) == 0 }
}

/// Gets the child of `command` sent SIGTERM when this process dies.
pub fn terminate_on_our_death(command: &mut Command) {
    // SAFETY: `prctl` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
}
