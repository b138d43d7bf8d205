//! Linux's way of doing what macOS does by other calls.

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
use super::sys;
use crate::identity::{Process, ProcessId};

/// The running binary, even after an upgrade has replaced its file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
pub const UPTIME_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
/// How many bytes `ru_maxrss` counts as one.
pub const MAX_RSS_UNIT: u64 = 1024;
/// What `poll` reports for a pipe that nobody reads.
pub const LOST_READER: PollFlags = PollFlags::POLLERR;
/// Whether the last close of a terminal waits until its output has been read.
pub const CLOSING_DRAINS_A_TERMINAL: bool = false;

/// The path of the running binary itself, and not of a link by which it was called.
pub fn own_program() -> io::Result<PathBuf> {
    env::current_exe()
}

/// What to ask `poll` for, to hear only that `stream` can no longer be written. Linux tells that unasked.
pub fn closing_events(_stream: BorrowedFd<'_>) -> PollFlags {
    PollFlags::empty()
}

/// Makes a pipe hold as little as it can, and returns how many bytes that is.
pub fn shrink_pipe(pipe: &io::PipeWriter) -> io::Result<usize> {
    Ok(fcntl(pipe, FcntlArg::F_SETPIPE_SZ(1))? as usize)
}

/// Who is at the other end of a new connection.
pub fn greet_peer(stream: &UnixStream) -> io::Result<(Uid, ProcessId)> {
    let peer = getsockopt(stream, sockopt::PeerCredentials)?;
    Ok((Uid::from_raw(peer.uid()), ProcessId(peer.pid())))
}

/// The directories that Linux sets for a user have short names.
pub fn has_room_for_a_socket(_dir: &Path) -> bool {
    true
}

/// A descriptor that is readable once the process has ended.
pub fn exit_handle(process: Process) -> Option<OwnedFd> {
    sys::pidfd_open(process.pid.raw()).ok()
}

/// The wait status of a process that has ended, as long as it is a zombie, or where the kernel keeps that.
pub fn wait_status(process: Process, handle: Option<&OwnedFd>) -> Option<i32> {
    let of_zombie = || {
        let stat = process.pid.read("stat")?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split_whitespace().collect();
        let is_it = fields.first() == Some(&"Z") && fields.get(19)?.parse() == Ok(process.started);
        fields.get(49).filter(|_| is_it)?.parse().ok()
    };
    of_zombie().or_else(|| sys::pidfd_exit_status(handle?))
}

/// The debugger that runs a process, if it has one. Other tracers let a stop pass unremarked.
pub fn debugger_of(process: Process) -> Option<Process> {
    let tracer = field(&process.pid.read("status")?, "TracerPid").filter(|&pid| pid > 0)?;
    let tracer = ProcessId(tracer as i32).record()?;
    ["gdb", "lldb"].iter().any(|name| tracer.name.contains(name)).then_some(tracer.process)
}

/// Stops a process whose debugger is stopped. Each thread then waits for that to pass on a signal, which debuggers
/// do without a word, and which programs ignore.
pub fn stop_under_debugger(process: Process) {
    for thread in process.pid.threads() {
        sys::signal_thread(process.pid.raw(), thread.raw(), Signal::SIGURG);
    }
}

/// How many files can really be open under this limit.
pub fn usable_open_files(limit: u64) -> u64 {
    limit
}

/// A name for the pipe that a process has at `fd`. Both of its ends have the same.
pub fn pipe_at(pid: ProcessId, fd: RawFd) -> Option<PathBuf> {
    fs::read_link(pid.file(&format!("fd/{fd}")))
        .ok()
        .filter(|name| name.to_string_lossy().starts_with("pipe:"))
}

/// Whether `other` has, or may have, the file open that this process has at `fd`.
pub fn may_share(other: Process, fd: RawFd) -> bool {
    let file = fs::read_link(format!("/proc/self/fd/{fd}")).ok();
    match fs::read_dir(other.pid.file("fd")) {
        Ok(open) => file.is_none() || open.flatten().any(|entry| fs::read_link(entry.path()).ok() == file),
        Err(_) => other.is_alive(),
    }
}
