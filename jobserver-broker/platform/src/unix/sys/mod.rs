//! The POSIX calls that have no safe wrapper.
#![allow(unsafe_code)]

mod signals;

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, mem};

use nix::errno::Errno;
use nix::unistd::Pid;

pub use self::signals::*;
use crate::bytes::Bytes;
use crate::os;

/// The loader runs this before `main`. Later would be too late: Rust's runtime ignores SIGPIPE and opens any closed
/// standard stream, which hides what this process has inherited.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static AT_START: extern "C" fn() = at_start;

extern "C" fn at_start() {
    note_signals();
    fill_closed_streams();
}

/// Opens /dev/null in place of each closed standard stream, with close-on-exec, so that children find the stream
/// closed as this process did.
fn fill_closed_streams() {
    for fd in 0..=libc::STDERR_FILENO {
        // SAFETY: the path ends in a NUL. `open` gives the lowest free number, which is `fd`.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

/// A child that has exited and been reaped.
pub struct Reaped {
    pub pid: Pid,
    pub status: ExitStatus,
    /// The peak resident memory of the largest single process among the child and its descendants.
    pub largest: Bytes,
    /// The processor time of the child and of the descendants that were waited for.
    pub cpu: Duration,
}

/// Reaps the child `pid`, or any child for `None`, if it has exited. Never blocks.
pub fn try_reap(pid: Option<Pid>) -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and both pointers outlive the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let length = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (pid > 0).then(|| Reaped {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        largest: Bytes(usage.ru_maxrss as u64 * os::dialect::MAX_RSS_UNIT),
        cpu: length(usage.ru_utime) + length(usage.ru_stime),
    })
}

/// Whether the child `pid` has exited. This neither blocks nor reaps the child.
pub(super) fn has_exited(pid: Pid) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `siginfo_t` is plain data, and stays zero unless the call fills it in for a child.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_PID, pid.as_raw() as libc::id_t, &mut info, options) != 0
            || [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
    }
}

/// Makes `command` start as a daemon: a grandchild in its own session, with only the standard descriptors. The
/// direct child, which `spawn` returns, exits at once.
pub fn as_daemon(command: &mut Command) {
    let detach = || {
        // SAFETY: this runs between fork and exec, and makes only async-signal-safe calls.
        unsafe {
            if Errno::result(libc::fork())? > 0 {
                libc::_exit(0);
            }
            libc::setsid();
            if !os::sys::close_others_at_exec() {
                for fd in 3..4096 {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        Ok(())
    };
    // SAFETY: `detach` makes only async-signal-safe calls.
    unsafe { command.pre_exec(detach) };
}

/// A copy of `fd`, numbered `lowest` or above, that children inherit.
pub fn inheritable_copy(fd: BorrowedFd<'_>, lowest: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_DUPFD returns a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD, lowest))?)) }
}

/// `None` if there is no such process.
pub fn nice(pid: Pid) -> Option<i32> {
    // -1 is a valid priority, so only `errno` shows a failure.
    Errno::clear();
    // SAFETY: the call takes integers.
    let level = unsafe { libc::getpriority(libc::PRIO_PROCESS, pid.as_raw() as libc::id_t) };
    (level != -1 || Errno::last_raw() == 0).then_some(level)
}

pub fn window_size(terminal: BorrowedFd<'_>) -> Option<libc::winsize> {
    // SAFETY: `winsize` is plain integers, and is what TIOCGWINSZ writes.
    unsafe {
        let mut size: libc::winsize = mem::zeroed();
        (libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) == 0).then_some(size)
    }
}

pub fn standard_stream(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: Rust opens the standard streams before `main` if they are closed, and ramjob never closes them.
    unsafe { BorrowedFd::borrow_raw(fd) }
}
