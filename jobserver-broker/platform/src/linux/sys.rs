//! Linux's own system calls that have no safe wrapper. Only the modules named `sys` have `unsafe` code.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// The same on every Linux architecture that Rust supports, but absent from `libc`.
const F_SETSIG: libc::c_int = 10;

/// Has the kernel kill a process or a group, stopped or not, when this process dies in any way.
///
/// Only this process holds the pipe, and whichever end closes first signals the other's owner.
pub struct Lifeline([OwnedFd; 2]);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let line = Self([reader.into(), writer.into()]);
        set_on_both(line.ends(), F_SETSIG, libc::SIGKILL);
        set_on_both(line.ends(), libc::F_SETFL, libc::O_ASYNC);
        Ok(line)
    }

    pub fn tie(&self, group: Pid) {
        set_on_both(self.ends(), libc::F_SETOWN, -group.as_raw());
    }

    pub fn tie_process(&self, process: Pid) {
        set_on_both(self.ends(), libc::F_SETOWN, process.as_raw());
    }

    /// Starts `command`, and ties its group if it `leads_a_group`, or else its process. The child does that itself,
    /// before the command runs, since this process may be killed before it gets to.
    #[cfg(not(any(feature = "posix", test)))]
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

    /// Lets the group outlive this process.
    pub fn untie(&self) {
        set_on_both(self.ends(), libc::F_SETOWN, 0);
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}

fn set_on_both(ends: [RawFd; 2], command: libc::c_int, value: libc::c_int) {
    for end in ends {
        // SAFETY: a lifeline's commands take an integer, and its descriptors are open.
        unsafe { libc::fcntl(end, command, value) };
    }
}

/// A handle that goes on naming one process after its pid is reused. Kernels before 5.3 have none.
pub fn pidfd_open(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes integers, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// The wait status of a process that its parent has collected. Kernels before 6.15 do not keep it.
pub fn pidfd_exit_status(pidfd: &OwnedFd) -> Option<i32> {
    /// The start of the kernel's `pidfd_info`.
    #[repr(C)]
    struct PidfdInfo {
        mask: u64,
        ids: [u32; 13],
        exit_code: i32,
    }
    const GET_INFO: u32 = 0xC040_FF0B;
    const EXIT: u64 = 1 << 3;
    let mut info = PidfdInfo { mask: EXIT, ids: [0; 13], exit_code: 0 };
    // SAFETY: the descriptor is open, and the request holds the size of `info`, which is all that is written.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO as _, &raw mut info) };
    (result == 0 && info.mask & EXIT != 0).then_some(info.exit_code)
}

pub fn signal_thread(process: Pid, thread: Pid, signal: Signal) {
    // SAFETY: the call takes integers.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal as i32) };
}

/// A file that exists only in memory. The oldest glibc that the wheels serve has no function for this.
pub(super) fn memory_file() -> io::Result<OwnedFd> {
    // SAFETY: the name ends in a zero byte, and the call returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_memfd_create, c"ramjob".as_ptr(), libc::MFD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

pub fn pidfd_signal(pidfd: &OwnedFd, signal: Signal) -> bool {
    let no_info = ptr::null::<libc::siginfo_t>();
    // SAFETY: the descriptor is open, and a null `info` is allowed.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal as i32, no_info, 0) == 0 }
}

/// Has `command` asked to end when this process dies.
pub fn ending_with_us(command: &mut Command) {
    // SAFETY: `prctl` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
}

/// Whether the kernel sent a signal, as it does for a key on the terminal. It is async-signal-safe.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL
}

/// Has exec close all descriptors but the standard ones, which a kernel before 5.11 cannot. It is
/// async-signal-safe.
pub fn close_others_at_exec() -> bool {
    // SAFETY: the call takes integers, and closes nothing yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 }
}
