//! The system calls that name a file, and what each does with it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::access::AccessKind::{self, Append, Look, MoveAway, Read, Remove, Replace, Run, Write};
use crate::access::AccessedPath;

/// Which of a call's arguments name a file.
#[derive(Clone, Copy)]
pub struct FileArgument {
    /// A directory's descriptor. Without one, the path counts from the working directory.
    directory: Option<usize>,
    path: usize,
    purpose: Purpose,
}

#[derive(Clone, Copy)]
enum Purpose {
    Always(AccessKind),
    /// The next argument holds the flags of `open`.
    ByFlags,
    /// The next argument points to them.
    ByPointer,
}

const fn plain(path: usize, purpose: Purpose) -> FileArgument {
    FileArgument { directory: None, path, purpose }
}

const fn at(directory: usize, purpose: Purpose) -> FileArgument {
    FileArgument { directory: Some(directory), path: directory + 1, purpose }
}

use Purpose::{Always, ByFlags, ByPointer};

/// `faccessat2` is left out. No compiler needs it, and it is how a shell runs `test -r`, which would be false if a
/// signal interrupted the held call.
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
    /// `None` if the call opens a directory, or a file that it can neither read nor write.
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
        let spelt = text(256).or_else(|| text(libc::PATH_MAX as usize))?;
        let base = match self.directory.map(|at| call.data.args[at] as libc::c_int) {
            _ if spelt.is_absolute() => PathBuf::new(),
            None | Some(libc::AT_FDCWD) => fs::read_link(format!("/proc/{}/cwd", call.pid)).ok()?,
            Some(descriptor) => fs::read_link(format!("/proc/{}/fd/{descriptor}", call.pid)).ok()?,
        };
        Some(AccessedPath { base, spelt })
    }
}

/// Up to `most` bytes of the caller's memory.
fn memory(call: &libc::seccomp_notif, address: u64, most: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; most];
    let length = File::open(format!("/proc/{}/mem", call.pid)).ok()?.read_at(&mut bytes, address).ok()?;
    bytes.truncate(length);
    Some(bytes)
}
