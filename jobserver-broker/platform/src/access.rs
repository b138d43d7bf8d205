//! Seeing which files a tree of processes reads and changes, just before it does. Only Linux can.

use std::path::PathBuf;

#[cfg(not(target_os = "linux"))]
pub use self::absent::{
    input_of, is_kernel_file, is_system_file, loses_privileges, outputs_of, owner_of, stand_by, watch,
};
use crate::identity::ProcessId;
#[cfg(target_os = "linux")]
pub use crate::linux::access::{
    input_of, is_kernel_file, is_system_file, loses_privileges, outputs_of, owner_of, stand_by, watch,
};

/// What a process is about to do with a path. It may yet fail, as when there is no such file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Ask whether the file is there.
    Look,
    Read,
    Run,
    /// Create or change the file, through any link at that path.
    Write,
    /// The same, only at its end.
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

/// A path as a process has spelt it.
pub struct AccessedPath {
    /// The directory from which `spelt` counts. Empty if that is absolute.
    pub base: PathBuf,
    pub spelt: PathBuf,
}

/// What one of a process's descriptors leads to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    File(PathBuf),
    /// Both ends of a pipe have the same number.
    Pipe(u64),
}

pub struct Access<'a> {
    /// The process, or one of its threads.
    pub process: ProcessId,
    pub kind: AccessKind,
    /// Reads the path from the process, which takes time. `None` if the process keeps its memory private.
    pub path: &'a dyn Fn() -> Option<AccessedPath>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Granted,
    /// The call fails with "permission denied".
    Refused,
}

#[cfg(not(target_os = "linux"))]
mod absent {
    use std::io;
    use std::path::Path;
    use std::process::Command;

    use super::{Access, Endpoint, Permission, ProcessId};

    pub fn input_of(_: ProcessId) -> Option<Endpoint> {
        None
    }

    pub fn outputs_of(_: ProcessId) -> Vec<Endpoint> {
        Vec::new()
    }

    pub fn owner_of(thread: ProcessId) -> ProcessId {
        thread
    }

    pub fn watch(_: Command, _: impl FnMut(&Access<'_>) -> Permission + Send + 'static) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux shows which files a build uses"))
    }

    pub fn stand_by(_: impl FnOnce() -> bool) {}

    pub fn loses_privileges(_: &Path) -> bool {
        false
    }

    pub fn is_kernel_file(_: &Path) -> bool {
        false
    }

    pub fn is_system_file(_: &Path) -> bool {
        false
    }
}
