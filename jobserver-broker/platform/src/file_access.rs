//! The description of one file access by a watched process, and the watcher's answer.

use std::path::PathBuf;

use crate::identity::ProcessId;

/// What a process is about to do with a path. The system call has not run yet, and may still fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Ask whether the file is there.
    Look,
    Read,
    Run,
    /// Create or change the file. A symbolic link at the path is followed.
    Write,
    /// Create the file, or write at its end.
    Append,
    /// Delete the name.
    Remove,
    /// Rename the file or directory to something else.
    MoveAway,
    /// Give the name to another file, directory or link.
    Replace,
}

impl AccessKind {
    pub fn changes_nothing(self) -> bool {
        matches!(self, Self::Look | Self::Read | Self::Run)
    }
}

/// A path as a process has passed it to a system call.
pub struct AccessedPath {
    /// The directory to which `spelt` is relative. Empty if `spelt` is absolute.
    pub base: PathBuf,
    pub spelt: PathBuf,
}

/// What one of a process's descriptors leads to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    File(PathBuf),
    /// A pipe, by its inode number, which is the same for both ends.
    Pipe(u64),
}

/// One access to a file. The process is blocked until the watcher has answered.
pub struct Access<'a> {
    /// The id of the calling thread. `owner_of` gives its process.
    pub process: ProcessId,
    pub kind: AccessKind,
    /// Reads the path from the process's memory. That is slow, so it is done only on demand. Returns `None` if the
    /// process does not let others read its memory.
    pub path: &'a dyn Fn() -> Option<AccessedPath>,
}

/// The watcher's answer to an [`Access`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Granted,
    /// The call fails with "permission denied".
    Refused,
}
