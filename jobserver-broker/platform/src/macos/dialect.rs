//! macOS's way of doing what Linux does by other calls.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, io};

use nix::poll::PollFlags;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use nix::sys::stat::fstat;
use nix::time::ClockId;
use nix::unistd::{Uid, getpeereid};

use super::sys;
use crate::identity::{Process, ProcessId};

/// The file from which this process was started. After an upgrade, that is the new binary.
pub const THIS_PROGRAM: OwnProgram = OwnProgram;
/// `CLOCK_MONOTONIC` runs on while the machine sleeps, after which every task would seem to have stalled.
pub const UPTIME_CLOCK: ClockId = ClockId::from_raw(libc::CLOCK_UPTIME_RAW);
/// How many bytes `ru_maxrss` counts as one.
pub const MAX_RSS_UNIT: u64 = 1;
/// What `poll` reports for a pipe that nobody reads.
pub const LOST_READER: PollFlags = PollFlags::POLLHUP;
/// Whether the last close of a terminal waits until its output has been read.
pub const CLOSING_DRAINS_A_TERMINAL: bool = true;

/// The most that a pipe's buffer grows to.
const PIPE_CAPACITY: usize = 64 << 10;
/// About what Linux gives a socket. macOS's own 8 KiB would soon be full for a peer that is paused.
const SOCKET_BUFFER: usize = 208 << 10;
/// A socket's path has 104 bytes. ramjob's own directory and the socket's name take the others.
const LONGEST_SOCKET_PARENT: usize = 32;
/// The most descriptors that `poll` takes, and the highest limit on them that every macOS accepts.
const OPEN_MAX: u64 = 10_240;
/// Above the highest id, which is 99,999.
const NO_PROCESS: ProcessId = ProcessId(i32::MAX);

/// A path that is looked up when it is first used, since macOS has no fixed name for it.
pub struct OwnProgram;

impl AsRef<Path> for OwnProgram {
    fn as_ref(&self) -> &Path {
        static PATH: LazyLock<PathBuf> = LazyLock::new(|| own_program().unwrap_or_default());
        &PATH
    }
}

impl AsRef<OsStr> for OwnProgram {
    fn as_ref(&self) -> &OsStr {
        AsRef::<Path>::as_ref(self).as_os_str()
    }
}

/// The path of the running binary itself. `current_exe` gives that of the shim by which it was called.
pub fn own_program() -> io::Result<PathBuf> {
    ProcessId::current().program().map_or_else(|| env::current_exe()?.canonicalize(), Ok)
}

/// What to ask `poll` for, to hear only that `stream` can no longer be written. macOS tells nothing unasked.
/// It can be asked only of a nameless pipe: a device is refused, and a file or a FIFO is watched for input.
pub fn closing_events(stream: BorrowedFd<'_>) -> PollFlags {
    let is_pipe =
        fstat(stream).is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO && file.st_nlink == 0);
    if is_pipe { LOST_READER } else { PollFlags::empty() }
}

/// Returns the most bytes that a pipe holds. macOS has no way to make that less.
pub fn shrink_pipe(_pipe: &io::PipeWriter) -> io::Result<usize> {
    Ok(PIPE_CAPACITY)
}

/// Who is at the other end of a new connection, which is given room for long messages. Of a peer that has sent
/// its message and left, only the user is still known.
pub fn greet_peer(stream: &UnixStream) -> io::Result<(Uid, ProcessId)> {
    let _ = setsockopt(stream, sockopt::SndBuf, &SOCKET_BUFFER);
    let _ = setsockopt(stream, sockopt::RcvBuf, &SOCKET_BUFFER);
    Ok((getpeereid(stream)?.0, getsockopt(stream, sockopt::LocalPeerPid).map_or(NO_PROCESS, ProcessId)))
}

/// The TMPDIR that macOS sets for a user has not.
pub fn has_room_for_a_socket(dir: &Path) -> bool {
    dir.as_os_str().len() <= LONGEST_SOCKET_PARENT
}

/// A descriptor that is readable once the process has ended: a queue whose one event is never taken out.
pub fn exit_handle(process: Process) -> Option<OwnedFd> {
    let (queue, pid) = (Kqueue::new().ok()?, process.pid.0 as usize);
    let exit = KEvent::new(pid, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None).ok()?;
    // The queue reports only what happens from now on, and to whichever process has the id.
    process.is_alive().then(|| queue.into())
}

/// How many files can really be open under this limit, which may be infinite.
pub fn usable_open_files(limit: u64) -> u64 {
    limit.min(sys::sysctl::<u32>(c"kern.maxfilesperproc").map_or(OPEN_MAX, u64::from)).min(OPEN_MAX)
}

/// Only a process's parent learns that here.
pub fn wait_status(_process: Process, _handle: Option<&OwnedFd>) -> Option<i32> {
    None
}

/// No debugger is looked for here.
pub fn debugger_of(_process: Process) -> Option<Process> {
    None
}

pub fn stop_under_debugger(_process: Process) {}

/// The files of other processes are not looked at here.
pub fn pipe_at(_pid: ProcessId, _fd: RawFd) -> Option<PathBuf> {
    None
}

pub fn may_share(_other: Process, _fd: RawFd) -> bool {
    true
}
