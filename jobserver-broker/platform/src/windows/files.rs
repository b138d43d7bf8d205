//! What the standard library cannot say portably about files: owners, permissions, links and special names.
//!
//! A new file has the permissions of its directory. ramjob's own are in the user's profile, which is closed to
//! other users, so nothing here sets or checks any.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::Read;
use std::os::windows::fs::{self as links, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, io};

use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS;

use super::sys::file;
pub(crate) use super::sys::file::short_name;

pub const NULL_DEVICE: &str = "NUL";
pub const SHELL: &str = "cmd.exe";
/// Where programs are looked for when PATH is not set.
pub const DEFAULT_PATH: &str = "";
/// A program's headers lie within this many bytes. They include the sizes of its sections and the time of its link,
/// so they tell one build of ramjob from another.
const HEADERS: u64 = 4096;

/// Identifies a file. Two paths have the same `FileId` exactly when they lead to the same file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of_open(file: &File) -> Option<Self> {
        file::identity(file).ok().map(|(volume, number)| Self(volume, number))
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        // The flag lets a directory be opened too.
        Self::of_open(
            &File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).ok()?,
        )
    }
}

/// Whether `path` is this program or a copy of it. A shim on another volume is a copy.
pub fn is_this_program(path: &Path) -> bool {
    fn headers(path: &Path) -> Option<Vec<u8>> {
        let mut start = Vec::new();
        File::open(path).ok()?.take(HEADERS).read_to_end(&mut start).ok().map(|_| start)
    }
    static OWN: LazyLock<Option<(u64, Vec<u8>)>> = LazyLock::new(|| {
        env::current_exe().ok().and_then(|own| Some((own.metadata().ok()?.len(), headers(&own)?)))
    });
    OWN.as_ref().is_some_and(|(length, own)| {
        path.metadata().is_ok_and(|file| file.len() == *length) && headers(path).as_ref() == Some(own)
    })
}

/// Windows has no permission to execute, so this is the same as [`is_executable`].
pub fn may_run(path: &Path) -> bool {
    is_executable(path)
}

/// Whether `path` exists and is no directory. The caller checks that its suffix is a program's.
pub fn is_executable(path: &Path) -> bool {
    // A link is not followed, since the Microsoft Store's programs are links that lead to no file.
    fs::symlink_metadata(path).is_ok_and(|file| !file.is_dir())
}

/// When a file was written or copied. The creation time counts too, since a copy keeps its original's modification
/// time.
pub fn changed_at(file: &Metadata) -> SystemTime {
    [file.created(), file.modified()].into_iter().flatten().max().unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Makes a symbolic link. Fails unless the user has the privilege for that, or Developer Mode is on.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    let (target, link) = (target.as_ref(), link.as_ref());
    let make = if link.with_file_name(target).is_dir() { links::symlink_dir } else { links::symlink_file };
    make(target, link).and_then(|()| link.symlink_metadata()).map(drop)
}

/// Makes a file that must not exist yet.
pub fn create_new(path: &Path, _is_program: bool) -> io::Result<File> {
    File::create_new(path)
}

pub fn write_private(path: &Path, text: &str, _is_program: bool) -> io::Result<()> {
    fs::write(path, text)
}

/// Reads from a place in a file, wherever its cursor is.
pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let length @ 1.. = file.seek_read(buffer, offset)? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        (buffer, offset) = (&mut buffer[length..], offset + length as u64);
    }
    Ok(())
}

/// Takes an exclusive lock, which lasts until the file is closed. The lock is advisory: it blocks no read or write.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    file::try_lock(file, true)
}

pub fn try_lock_shared(file: &File) -> Result<(), TryLockError> {
    file::try_lock(file, false)
}

/// Makes a directory and its missing parents.
pub fn make_private(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)
}

/// Makes one directory. It fails if something is there already.
pub fn make_new_private(dir: &Path) -> io::Result<()> {
    fs::create_dir(dir)
}

pub fn is_own_dir(file: &Metadata) -> bool {
    file.is_dir()
}

pub fn is_private_dir(file: &Metadata) -> bool {
    file.is_dir()
}

/// Whether only this user and the administrators can put something else at `path`, as in the user's profile.
pub fn is_tamper_proof(path: &Path) -> bool {
    let mut homes = [env::home_dir(), user_state_dir()].into_iter().flatten().flat_map(dunce::canonicalize);
    let resolved = dunce::canonicalize(path).unwrap_or_default();
    homes.any(|home| resolved.starts_with(home))
}

/// Always `false`: on Windows, users do not share a temporary directory.
pub fn is_planted(_path: &Path, _file: &Metadata) -> bool {
    false
}

/// The directory in which this user's programs keep their state.
pub fn user_state_dir() -> Option<PathBuf> {
    env::var_os("LOCALAPPDATA").map(PathBuf::from).filter(|dir| dir.is_absolute())
}

/// The directories in which the broker's socket file may go, the best first. The first can be found even with an
/// empty environment.
pub fn socket_dirs() -> impl Iterator<Item = PathBuf> {
    let profile = env::home_dir().map(|home| home.join(r"AppData\Local"));
    [profile, user_state_dir()].into_iter().flatten()
}

/// Whether a directory is the top of a drive.
pub fn is_system_dir(dir: &Path) -> bool {
    dir.parent().is_none()
}

pub fn is_device(path: &Path) -> bool {
    ["NUL", "CON"].iter().any(|device| path.as_os_str().eq_ignore_ascii_case(device))
        || path.as_os_str().as_encoded_bytes().starts_with(br"\\.\")
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether a command-line word mentions something that can be read only once.
pub fn names_an_open_file(word: &str) -> bool {
    word.contains(r"\\.\pipe\")
}

/// A directory for temporary files that is on a disk. It is empty on Windows, where the usual directory is on a
/// disk.
pub const DISK_TEMP_DIR: &str = "";
