//! Names of files and programs, and links to them, by the conventions of the system.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use crate::conventions::HAS_SYMLINKS;
use crate::os::files::{is_executable, symlink};

/// What Windows adds to a program's name, in the order in which it tries them.
const PROGRAM_SUFFIXES: &[&str] = if cfg!(windows) { &[".exe", ".com", ".bat", ".cmd"] } else { &[] };

/// A file's name without its directory, or `""` if the name is not UTF-8. On Windows a program also loses its
/// suffix and its upper case, so that it has the same name on every system: `CL.EXE` is `cl`.
pub fn name_of(program: &impl AsRef<OsStr>) -> &str {
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let stem = PROGRAM_SUFFIXES.iter().find_map(|suffix| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
        end.eq_ignore_ascii_case(suffix).then_some(stem)
    });
    stem.map_or(name, in_lower_case)
}

/// `name` in lower case. Each converted name is leaked once, so that [`name_of`] can return a reference. A process
/// meets only a few such names.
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

/// The file name of the program `name`, which on Windows ends in `.exe`.
pub fn program_file(name: &str) -> String {
    format!("{name}{EXE_SUFFIX}")
}

/// The program that a shell runs for `path`, if there is one. On Windows, a missing suffix is added.
pub fn program_at(path: PathBuf) -> Option<PathBuf> {
    if PROGRAM_SUFFIXES.is_empty() || path.file_name() != Some(name_of(&path).as_ref()) {
        return is_executable(&path).then_some(path);
    }
    let with_suffix = |suffix| PathBuf::from([path.as_os_str(), OsStr::new(suffix)].join(OsStr::new("")));
    PROGRAM_SUFFIXES.iter().map(with_suffix).find(|path| is_executable(path))
}

/// Whether the file at `path` begins with `#!`. `false` if the file cannot be read.
pub fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

pub fn is_separator(byte: u8) -> bool {
    path::is_separator(byte.into())
}

/// Whether a word contains a directory separator, so that a shell would not look for it in PATH.
pub fn is_path(word: impl AsRef<OsStr>) -> bool {
    word.as_ref().as_encoded_bytes().iter().copied().any(is_separator)
}

/// `path` with `/` as its separator, which is how ramjob stores paths on every system.
pub fn with_slashes(path: &str) -> Cow<'_, str> {
    if path::MAIN_SEPARATOR == '/' { path.into() } else { path.replace(path::MAIN_SEPARATOR, "/").into() }
}

/// The absolute path, with its links resolved and its letters in their true case. On Windows it has no `\\?\`
/// prefix, which many programs reject.
pub fn resolve(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}

/// A spelling of `path` that needs no quotes. On Windows a path with a space becomes its 8.3 short name, or `None`
/// if it has none. Other systems have no short names, and return `path` as it is.
pub fn without_spaces(path: &Path) -> Option<PathBuf> {
    #[cfg(windows)]
    if path.as_os_str().as_encoded_bytes().contains(&b' ') {
        return crate::os::files::short_name(path)
            .filter(|short| !short.as_os_str().as_encoded_bytes().contains(&b' '));
    }
    Some(path.to_owned())
}

/// Makes `path` a second name for the file `target`, by which it can be read or run. That is a symbolic link, or on
/// Windows a hard link or a copy. A relative `target` counts from the directory of `path`.
pub fn alias(target: &Path, path: &Path) -> io::Result<()> {
    if HAS_SYMLINKS {
        return symlink(target, path);
    }
    let target = path.with_file_name(target);
    fs::hard_link(&target, path).or_else(|_| fs::copy(&target, path).map(drop))
}

/// Stores the path `target` at `path`, for [`read_pointer`]: as a symbolic link, or on Windows as a text file.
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

/// Opens the file whose lock stands for the whole of `dir`. That is `dir` itself, except on Windows, which cannot
/// lock a directory.
pub fn lock_file_of(dir: &Path) -> io::Result<File> {
    if cfg!(windows) { File::create(dir.join("lock")) } else { File::open(dir) }
}

/// The file beside a daemon's socket that the daemon keeps locked. Windows has no such file.
pub fn sign_of_life(socket: &Path) -> PathBuf {
    socket.with_extension("alive")
}

/// Replaces `path` atomically. `make` creates the new file or link at a temporary path, which is then renamed.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    // The name is random. A process id is not unique among containers that share a directory.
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
    fn only_a_file_that_begins_with_a_shebang_is_a_script() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("program");
        assert!(!is_script(&path) && !is_script(dir.path()));
        for (text, expected) in
            [("#!/bin/sh\n", true), ("#!", true), ("#", false), ("", false), (" #!", false)]
        {
            fs::write(&path, text).unwrap();
            assert_eq!(is_script(&path), expected, "{text:?}");
        }
    }

    #[test]
    fn two_writers_with_one_process_id_do_not_share_a_draft() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("link");
        let meanwhile = || replace(&path, |draft| write_pointer("second".as_ref(), draft));
        replace(&path, |draft| write_pointer("first".as_ref(), draft).and_then(|()| meanwhile())).unwrap();
        assert_eq!(read_pointer(&path).unwrap(), Path::new("first"));
    }
}
