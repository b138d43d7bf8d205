//! What the standard library cannot say portably about files: owners, permissions, links and special names.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{env, io};

use nix::unistd::geteuid;

use crate::os::dialect::has_room_for_a_socket;
pub use crate::os::dialect::{THIS_PROGRAM, own_program};

pub const NULL_DEVICE: &str = "/dev/null";
pub const SHELL: &str = "/bin/sh";
/// Where programs are looked for when PATH is not set.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Identifies a file. Two paths have the same `FileId` exactly when they lead to the same file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(file: &Metadata) -> Self {
        Self(file.dev(), file.ino())
    }

    pub fn of_open(file: &File) -> Option<Self> {
        file.metadata().ok().as_ref().map(Self::of)
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }
}

pub fn is_this_program(path: &Path) -> bool {
    static OWN: OnceLock<Option<FileId>> = OnceLock::new();
    OWN.get_or_init(|| FileId::at(THIS_PROGRAM)).is_some_and(|own| FileId::at(path) == Some(own))
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// Whether this user may run a file. Always `false` on a `noexec` mount.
pub fn may_run(path: &Path) -> bool {
    nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok()
}

/// When a file was last written, copied or renamed (its ctime). Unlike the modification time, no program can set
/// this back.
pub fn changed_at(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().try_into().unwrap_or(0), file.ctime_nsec() as u32)
}

pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Creates a file that must not exist yet, with the usual permissions for a file or a program under the umask.
pub fn create_new(path: &Path, is_program: bool) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(if is_program { 0o777 } else { 0o666 }).open(path)
}

/// Writes a file or a script for this user alone.
pub fn write_private(path: &Path, text: &str, is_program: bool) -> io::Result<()> {
    fs::write(path, text)?;
    fs::set_permissions(path, Permissions::from_mode(if is_program { 0o700 } else { 0o600 }))
}

/// Reads from a place in a file without moving its cursor.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// Takes an exclusive lock, which lasts until the file is closed. The lock is advisory: it blocks no read or write.
pub fn try_lock(file: &File) -> Result<(), fs::TryLockError> {
    file.try_lock()
}

pub fn try_lock_shared(file: &File) -> Result<(), fs::TryLockError> {
    file.try_lock_shared()
}

/// Makes a directory and its missing parents, for this user alone.
pub fn make_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes one directory for this user alone. It fails if something is there already.
pub fn make_new_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(dir)
}

pub fn is_own_dir(file: &Metadata) -> bool {
    file.is_dir() && file.uid() == geteuid().as_raw()
}

pub fn is_private_dir(file: &Metadata) -> bool {
    is_own_dir(file) && file.mode() & 0o077 == 0
}

/// Whether only this user and root can replace what is at `path`. Each directory above it must belong to one of
/// them, and must not be writable by all, unless it is sticky as /tmp is.
pub fn is_tamper_proof(path: &Path) -> bool {
    let is_safe =
        |file: Metadata| has_trusted_owner(&file) && (file.is_symlink() || file.mode() & 0o1002 != 0o002);
    let resolved = path.canonicalize().unwrap_or_default();
    path.ancestors().chain(resolved.ancestors()).all(|part| fs::symlink_metadata(part).is_ok_and(is_safe))
}

/// Whether another user has left this file in a directory that is open to all, such as /tmp.
pub fn is_planted(path: &Path, file: &Metadata) -> bool {
    let parent = || path.parent().and_then(|dir| fs::metadata(dir).ok());
    !has_trusted_owner(file) && parent().is_some_and(|dir| dir.mode() & 0o1002 == 0o1002)
}

fn has_trusted_owner(file: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&file.uid())
}

/// The directory in which this user's programs keep their state.
pub fn user_state_dir() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("XDG_STATE_HOME")
        .or_else(|| Some(variable("HOME").filter(|home| home.is_dir())?.join(".local/state")))
}

/// The directories in which the broker's socket may go, the best first. The fixed ones come first because they are
/// the same for a login shell and a cron job, so that both find the same broker.
pub fn socket_dirs() -> impl Iterator<Item = PathBuf> {
    let own = ["XDG_RUNTIME_DIR", "TMPDIR", "HOME"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let usable = own.filter(|dir| dir.is_absolute() && has_room_for_a_socket(dir));
    ["/tmp", "/dev/shm", "/var/tmp"].map(PathBuf::from).into_iter().chain(usable)
}

/// Whether a directory is `/`, or the top of one of the kernel's virtual file systems.
pub fn is_system_dir(dir: &Path) -> bool {
    ["/", "/proc", "/sys", "/dev"].iter().any(|system| dir == Path::new(system))
}

pub fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// Whether a command-line word mentions one of the process's own open files, as `<(…)` in a shell does.
pub fn names_an_open_file(word: &str) -> bool {
    ["/dev/fd/", "/proc/self/fd/", "/dev/stdout", "/dev/stderr"].iter().any(|name| word.contains(name))
}

/// A directory for temporary files that is on a disk. /tmp is often kept in memory.
pub const DISK_TEMP_DIR: &str = "/var/tmp";
