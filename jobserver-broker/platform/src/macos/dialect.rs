//! macOS's version of the small operations that `unix/` needs. `linux/dialect.rs` has the same names.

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
/// A clock that stops while the machine sleeps. `CLOCK_MONOTONIC` does not, so every task would seem to have
/// stalled after a sleep.
pub const UPTIME_CLOCK: ClockId = ClockId::from_raw(libc::CLOCK_UPTIME_RAW);
/// The unit of `ru_maxrss`, in bytes.
pub const MAX_RSS_UNIT: u64 = 1;
/// What `poll` reports for a pipe that nobody reads.
pub const LOST_READER: PollFlags = PollFlags::POLLHUP;
/// Whether the last close of a terminal waits until its output has been read.
pub const CLOSING_DRAINS_A_TERMINAL: bool = true;

/// The most that a pipe's buffer grows to.
const PIPE_CAPACITY: usize = 64 << 10;
/// A socket buffer of about the size that Linux gives. macOS's own 8 KiB would soon fill up while the peer is
/// paused.
const SOCKET_BUFFER: usize = 208 << 10;
/// A socket's path is limited to 104 bytes. ramjob's own directory and the socket's name take the rest.
const LONGEST_SOCKET_PARENT: usize = 32;
/// The most descriptors that `poll` takes, and the highest limit on them that every macOS accepts.
const OPEN_MAX: u64 = 10_240;
/// Stands for a peer whose id is unknown. No process has it, since the highest id is 99,999.
const NO_PROCESS: ProcessId = ProcessId(i32::MAX);

/// The path of this program. It is looked up at its first use, since macOS has nothing like /proc/self/exe.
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

/// The path of the running binary itself. On macOS, `current_exe` gives the path of the link by which it was
/// called.
pub fn own_program() -> io::Result<PathBuf> {
    ProcessId::current().program().map_or_else(|| env::current_exe()?.canonicalize(), Ok)
}

/// The events to give `poll` in order to hear only that `stream` can no longer be written. macOS reports that only
/// on request, and the request works only for an anonymous pipe. For a device it is refused, and for a file or a
/// FIFO it would wait for input.
pub fn closing_events(stream: BorrowedFd<'_>) -> PollFlags {
    let is_pipe =
        fstat(stream).is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFIFO && file.st_nlink == 0);
    if is_pipe { LOST_READER } else { PollFlags::empty() }
}

/// Returns a pipe's largest capacity in bytes. macOS has no way to shrink a pipe.
pub fn shrink_pipe(_pipe: &io::PipeWriter) -> io::Result<usize> {
    Ok(PIPE_CAPACITY)
}

/// Enlarges the buffers of a new connection, and returns the user and the process at its other end. If the peer has
/// already sent its message and left, only its user is still known.
pub fn set_up_peer(stream: &UnixStream) -> io::Result<(Uid, ProcessId)> {
    let _ = setsockopt(stream, sockopt::SndBuf, &SOCKET_BUFFER);
    let _ = setsockopt(stream, sockopt::RcvBuf, &SOCKET_BUFFER);
    Ok((getpeereid(stream)?.0, getsockopt(stream, sockopt::LocalPeerPid).map_or(NO_PROCESS, ProcessId)))
}

/// Whether a socket's path below `dir` stays within the length limit. The TMPDIR that macOS sets for a user is too
/// long.
pub fn has_room_for_a_socket(dir: &Path) -> bool {
    dir.as_os_str().len() <= LONGEST_SOCKET_PARENT
}

/// A descriptor that is readable once the process has exited. It is a kqueue whose one event is never removed.
pub fn exit_handle(process: Process) -> Option<OwnedFd> {
    let (queue, pid) = (Kqueue::new().ok()?, process.pid.0 as usize);
    let exit = KEvent::new(pid, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None).ok()?;
    // The queue reports only a future exit, of whichever process has the id. So the process is checked afterwards.
    process.is_alive().then(|| queue.into())
}

/// How many files can really be open under this limit, which may be infinite.
pub fn usable_open_files(limit: u64) -> u64 {
    limit.min(sys::sysctl::<u32>(c"kern.maxfilesperproc").map_or(OPEN_MAX, u64::from)).min(OPEN_MAX)
}

/// Always `None`: on macOS only a process's parent learns its status.
pub fn wait_status(_process: Process, _handle: Option<&OwnedFd>) -> Option<i32> {
    None
}

/// Always `None`: ramjob does not look for debuggers on macOS.
pub fn debugger_of(_process: Process) -> Option<Process> {
    None
}

pub fn stop_under_debugger(_process: Process) {}

/// Always `None`: ramjob does not inspect other processes' files on macOS.
pub fn pipe_at(_pid: ProcessId, _fd: RawFd) -> Option<u64> {
    None
}

/// Always `true`, which is the safe answer when other processes' files are not inspected.
pub fn may_share(_other: Process, _fd: RawFd) -> bool {
    true
}
