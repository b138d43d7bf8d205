//! The system calls that name a file, and what each does with it.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::file_access::AccessKind::{self, Append, Look, MoveAway, Read, Remove, Replace, Run, Write};
use crate::file_access::AccessedPath;
use crate::identity::ProcessId;

/// Which of a call's arguments name a file.
#[derive(Clone, Copy)]
pub struct FileArgument {
    /// The index of the argument with the descriptor of the directory to which the path is relative. `None` if the
    /// path is relative to the working directory.
    directory: Option<usize>,
    /// The index of the argument with the path.
    path: usize,
    purpose: Purpose,
}

/// How the [`AccessKind`] of a call is found.
#[derive(Clone, Copy)]
enum Purpose {
    Always(AccessKind),
    /// The argument after the path has the flags of `open`.
    ByFlags,
    /// The argument after the path points to the flags of `open`, as for `openat2`.
    ByPointer,
}

/// A path in the argument with the index `path`, as for `open`.
const fn plain(path: usize, purpose: Purpose) -> FileArgument {
    FileArgument { directory: None, path, purpose }
}

/// A directory's descriptor in the argument with the index `directory`, and a path in the next, as for `openat`.
const fn at(directory: usize, purpose: Purpose) -> FileArgument {
    FileArgument { directory: Some(directory), path: directory + 1, purpose }
}

use Purpose::{Always, ByFlags, ByPointer};

/// The system calls that are intercepted, each with its arguments that name a file.
///
/// `faccessat2` is left out. No compiler needs it, and a shell uses it for `test -r`, which would be false if a
/// signal interrupted the call while it waits for the watcher.
pub const CALLS: &[(libc::c_long, &[FileArgument])] = &[
    (libc::SYS_openat, &[at(0, ByFlags)]),
    (libc::SYS_openat2, &[at(0, ByPointer)]),
    (libc::SYS_faccessat, &[at(0, Always(Look))]),
    (libc::SYS_execve, &[plain(0, Always(Run))]),
    (libc::SYS_execveat, &[at(0, Always(Run))]),
    (libc::SYS_truncate, &[plain(0, Always(Write))]),
    (libc::SYS_unlinkat, &[at(0, Always(Remove))]),
    (libc::SYS_renameat2, &[at(0, Always(MoveAway)), at(2, Always(Replace))]),
    (libc::SYS_linkat, &[at(2, Always(Replace))]),
    (libc::SYS_symlinkat, &[at(1, Always(Replace))]),
    // libc has no name for renameat on 64-bit Arm.
    #[cfg(target_arch = "aarch64")]
    (38, &[at(0, Always(MoveAway)), at(2, Always(Replace))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, &[at(0, Always(MoveAway)), at(2, Always(Replace))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, &[plain(0, ByFlags)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, &[plain(0, Always(Write))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, &[plain(0, Always(Look))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, &[plain(0, Always(Remove))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, &[plain(0, Always(MoveAway)), plain(1, Always(Replace))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, &[plain(1, Always(Replace))]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, &[plain(1, Always(Replace))]),
];

pub fn files_of(call: &libc::seccomp_notif) -> &'static [FileArgument] {
    CALLS
        .iter()
        .find(|(number, _)| *number == libc::c_long::from(call.data.nr))
        .map_or(&[], |(_, files)| files)
}

impl FileArgument {
    /// What the call is about to do with this file. `None` if it opens a directory, or opens the file with
    /// `O_PATH`.
    pub fn kind(self, call: &libc::seccomp_notif) -> Option<AccessKind> {
        let next = call.data.args[self.path + 1];
        let flags = match self.purpose {
            Always(kind) => return Some(kind),
            ByFlags => next,
            ByPointer => u64::from_ne_bytes(memory(call, next, 8)?.try_into().ok()?),
        } as libc::c_int;
        let has = |wanted| flags & wanted != 0;
        let writes = has(libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC);
        let appends = has(libc::O_APPEND) && !has(libc::O_TRUNC);
        let kind = match (writes, appends) {
            (false, _) => Read,
            (true, false) => Write,
            (true, true) => Append,
        };
        (!has(libc::O_DIRECTORY | libc::O_PATH)).then_some(kind)
    }

    pub fn path(self, call: &libc::seccomp_notif) -> Option<AccessedPath> {
        let text = |most| {
            let mut bytes = memory(call, call.data.args[self.path], most)?;
            bytes.truncate(bytes.iter().position(|&byte| byte == 0)?);
            Some(PathBuf::from(OsString::from_vec(bytes)))
        };
        // Most paths are short, so a small read is tried first.
        let spelt = text(256).or_else(|| text(libc::PATH_MAX as usize))?;
        let base = match self.directory.map(|at| call.data.args[at] as libc::c_int) {
            _ if spelt.is_absolute() => PathBuf::new(),
            None | Some(libc::AT_FDCWD) => caller(call).working_dir()?,
            Some(descriptor) => caller(call).read_link(&format!("fd/{descriptor}"))?,
        };
        Some(AccessedPath { base, spelt })
    }
}

/// The thread that is making the call.
pub fn caller(call: &libc::seccomp_notif) -> ProcessId {
    ProcessId(call.pid as i32)
}

/// Up to `most` bytes of the caller's memory.
fn memory(call: &libc::seccomp_notif, address: u64, most: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; most];
    let length = File::open(caller(call).file("mem")).ok()?.read_at(&mut bytes, address).ok()?;
    bytes.truncate(length);
    Some(bytes)
}
