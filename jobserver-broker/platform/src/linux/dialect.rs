//! Linux's version of the small operations that `unix/` needs. `macos/dialect.rs` has the same names.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use nix::time::ClockId;
use nix::unistd::Uid;

use super::kernel_file::field;
use super::stat::{self, ProcStat};
use super::{access, sys};
use crate::file_access::Endpoint;
use crate::identity::{Process, ProcessId};

/// The running binary, even after an upgrade has replaced its file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
pub const UPTIME_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
/// The unit of `ru_maxrss`, in bytes.
pub const MAX_RSS_UNIT: u64 = 1024;
/// What `poll` reports for a pipe that nobody reads.
pub const LOST_READER: PollFlags = PollFlags::POLLERR;
/// Whether the last close of a terminal waits until its output has been read.
pub const CLOSING_DRAINS_A_TERMINAL: bool = false;

/// The path of the running binary itself, and not of a link by which it was called.
pub fn own_program() -> io::Result<PathBuf> {
    env::current_exe()
}

/// The events to give `poll` in order to hear only that `stream` can no longer be written. Linux always reports
/// that, so none are needed.
pub fn closing_events(_stream: BorrowedFd<'_>) -> PollFlags {
    PollFlags::empty()
}

/// Makes a pipe's capacity as small as possible, and returns it in bytes.
pub fn shrink_pipe(pipe: &io::PipeWriter) -> io::Result<usize> {
    Ok(fcntl(pipe, FcntlArg::F_SETPIPE_SZ(1))? as usize)
}

/// The user and the process at the other end of a new connection.
pub fn set_up_peer(stream: &UnixStream) -> io::Result<(Uid, ProcessId)> {
    let peer = getsockopt(stream, sockopt::PeerCredentials)?;
    Ok((Uid::from_raw(peer.uid()), ProcessId(peer.pid())))
}

/// Whether a socket's path below `dir` stays within the length limit. On Linux the usual directories are short
/// enough.
pub fn has_room_for_a_socket(_dir: &Path) -> bool {
    true
}

/// A descriptor that is readable once the process has ended.
pub fn exit_handle(process: Process) -> Option<OwnedFd> {
    let log_unless_gone = |error: &io::Error| {
        if error.raw_os_error() != Some(libc::ESRCH) {
            log::debug!("the exit of process {} is polled for, since it has no pidfd: {error}", process.pid);
        }
    };
    sys::pidfd_open(process.pid.raw()).inspect_err(log_unless_gone).ok()
}

/// The wait status of a process that has exited. /proc shows it while the process is a zombie. From Linux 6.15 on,
/// the pidfd `handle` gives it afterwards too.
pub fn wait_status(process: Process, handle: Option<&OwnedFd>) -> Option<i32> {
    let of_zombie = || {
        let is_our_zombie = |stat: &ProcStat| {
            stat.has_state(&["Z"]) && stat.number(stat::START_TIME) == Some(process.started)
        };
        Some(process.pid.stat().filter(is_our_zombie)?.number(stat::EXIT_STATUS)? as i32)
    };
    of_zombie().or_else(|| sys::pidfd_exit_status(handle?))
}

/// The gdb or lldb that traces `process`, if any. Other tracers, such as strace, do not react to a SIGSTOP.
pub fn debugger_of(process: Process) -> Option<Process> {
    let tracer = field(&process.pid.read("status")?, "TracerPid").filter(|&pid| pid > 0)?;
    let tracer = ProcessId(tracer as i32).kernel_info()?;
    ["gdb", "lldb"].iter().any(|name| tracer.name.contains(name)).then_some(tracer.process)
}

/// Pauses a process whose debugger is already paused, without a SIGSTOP that the debugger would report. Each thread
/// is sent SIGURG, and blocks until the debugger has handled that. Debuggers pass SIGURG on silently, and programs
/// ignore it by default.
pub fn stop_under_debugger(process: Process) {
    for thread in process.pid.threads() {
        sys::signal_thread(process.pid.raw(), thread.raw(), Signal::SIGURG);
    }
}

/// How many files can really be open under this limit.
pub fn usable_open_files(limit: u64) -> u64 {
    limit
}

/// The inode number of the pipe that a process has open as `fd`. Both ends of a pipe have the same number.
pub fn pipe_at(pid: ProcessId, fd: RawFd) -> Option<u64> {
    match access::endpoint_at(pid, fd)? {
        Endpoint::Pipe(number) => Some(number),
        Endpoint::File(_) => None,
    }
}

/// Whether `other` has the same file open as this process has at `fd`. Also `true` if that cannot be found out.
pub fn may_share(other: Process, fd: RawFd) -> bool {
    let file = fs::read_link(format!("/proc/self/fd/{fd}")).ok();
    match fs::read_dir(other.pid.file("fd")) {
        Ok(open) => file.is_none() || open.flatten().any(|entry| fs::read_link(entry.path()).ok() == file),
        Err(_) => other.is_alive(),
    }
}
