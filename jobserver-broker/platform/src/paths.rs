//! Names of files and programs, and links to them, by the conventions of the system.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use crate::conventions::HAS_SYMLINKS;
use crate::os::files::{is_executable, symlink};

/// What Windows adds to a program's name, in the order in which it tries them.
const PROGRAM_SUFFIXES: &[&str] = if cfg!(windows) { &[".exe", ".com", ".bat", ".cmd"] } else { &[] };

/// A file's name, without its directory. Empty if that is not text. A program goes by one name on every system,
/// so on Windows `CL.EXE` is `cl`.
pub fn name_of(program: &impl AsRef<OsStr>) -> &str {
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let stem = PROGRAM_SUFFIXES.iter().find_map(|suffix| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
        end.eq_ignore_ascii_case(suffix).then_some(stem)
    });
    stem.map_or(name, in_lower_case)
}

/// A process meets only a few such names, so each is kept for good.
fn in_lower_case(name: &str) -> &str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if !name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return name;
    }
    let (mut known, lower) =
        (KNOWN.lock().unwrap_or_else(PoisonError::into_inner), name.to_ascii_lowercase());
    let kept = known.get(&*lower).copied().unwrap_or_else(|| lower.leak());
    known.insert(kept);
    kept
}

/// The name of the file that holds the program `name`.
pub fn program_file(name: &str) -> String {
    format!("{name}{EXE_SUFFIX}")
}

/// The program that a shell runs for `path`, if there is one.
pub fn program_at(path: PathBuf) -> Option<PathBuf> {
    if PROGRAM_SUFFIXES.is_empty() || path.file_name() != Some(name_of(&path).as_ref()) {
        return is_executable(&path).then_some(path);
    }
    let with_suffix = |suffix| PathBuf::from([path.as_os_str(), OsStr::new(suffix)].join(OsStr::new("")));
    PROGRAM_SUFFIXES.iter().map(with_suffix).find(|path| is_executable(path))
}

pub fn is_separator(byte: u8) -> bool {
    path::is_separator(byte.into())
}

/// Whether a word gives a program by its path, and not by a name to look for.
pub fn is_path(word: impl AsRef<OsStr>) -> bool {
    word.as_ref().as_encoded_bytes().iter().copied().any(is_separator)
}

/// A path as ramjob stores it, which is the same on every system.
pub fn with_slashes(path: &str) -> Cow<'_, str> {
    if path::MAIN_SEPARATOR == '/' { path.into() } else { path.replace(path::MAIN_SEPARATOR, "/").into() }
}

/// The path with its links resolved and its letters in their true case, in a form that every program takes.
pub fn resolve(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}

/// Another name for `path` that needs no quotes, on a system that has such names. Nothing if this one lacks it.
pub fn without_spaces(path: &Path) -> Option<PathBuf> {
    #[cfg(windows)]
    if path.as_os_str().as_encoded_bytes().contains(&b' ') {
        return crate::os::files::short_name(path)
            .filter(|it| !it.as_os_str().as_encoded_bytes().contains(&b' '));
    }
    Some(path.to_owned())
}

/// Gives the file `target` a second name, by which it can be read or run.
pub fn alias(target: &Path, path: &Path) -> io::Result<()> {
    if HAS_SYMLINKS {
        return symlink(target, path);
    }
    let target = path.with_file_name(target);
    fs::hard_link(&target, path).or_else(|_| fs::copy(&target, path).map(drop))
}

/// Leaves at `path` a note of the path `target`, which [`read_pointer`] gives back.
pub fn write_pointer(target: &Path, path: &Path) -> io::Result<()> {
    if HAS_SYMLINKS {
        symlink(target, path)
    } else {
        fs::write(path, target.to_str().ok_or(io::ErrorKind::InvalidFilename)?)
    }
}

pub fn read_pointer(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    if HAS_SYMLINKS { fs::read_link(path) } else { fs::read_to_string(path).map(PathBuf::from) }
}

pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    File::options().read(true).write(cfg!(windows)).open(path)?.set_modified(time)
}

/// The file to lock for the whole of a directory. Windows can lock no directory itself.
pub fn lock_file_of(dir: &Path) -> io::Result<File> {
    if cfg!(windows) { File::create(dir.join("lock")) } else { File::open(dir) }
}

/// Replaces `path` in one step with what `make` leaves at the path that it is given.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    // A process id would not do, since containers that share a directory have the same ones.
    let spare_name = || path.with_file_name(format!(".draft-{:x}", RandomState::new().hash_one(path)));
    let draft = spare_name();
    // Windows cannot replace a program that is running, but it can move one aside.
    let push_aside = |error| {
        let aside = spare_name();
        if !(cfg!(windows) && path.is_file() && fs::rename(path, &aside).is_ok()) {
            return Err(error);
        }
        fs::rename(&draft, path).inspect(|()| _ = fs::remove_file(aside))
    };
    let renamed = make(&draft).and_then(|()| fs::rename(&draft, path).or_else(push_aside));
    renamed.inspect_err(|_| _ = fs::remove_file(&draft))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_writers_with_one_process_id_do_not_share_a_draft() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("link");
        let meanwhile = || replace(&path, |draft| write_pointer("second".as_ref(), draft));
        replace(&path, |draft| write_pointer("first".as_ref(), draft).and_then(|()| meanwhile())).unwrap();
        assert_eq!(read_pointer(&path).unwrap(), Path::new("first"));
    }
}
