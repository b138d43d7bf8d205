//! The private directory for what must be local and need not last: sockets, FIFOs and scratch files.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use platform::process::ProcessId;
use platform::{files, system};
use serde::{Deserialize, Serialize};

use crate::model::{RawPath, digest};

/// This directory is separate from the state directory, which may be on NFS, read-only, shared between
/// machines, or too long a path for a socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeDir(RawPath);

impl RuntimeDir {
    pub fn locate() -> io::Result<Self> {
        Self::first_of(files::socket_dirs())
    }

    /// A directory of the caller's own making, in place of the user's.
    pub fn at(dir: &Path) -> Self {
        Self(RawPath(dir.into()))
    }

    fn first_of(parents: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let mut dirs = parents.map(|parent| Self(RawPath(parent.join(format!("ramjob-{}", system::user())))));
        let problem = format!("no private directory can be made {}", platform::conventions::NO_SOCKET_DIR);
        dirs.find(|dir| dir.ensure().is_ok()).ok_or_else(|| io::Error::other(problem))
    }

    /// Makes the directory if it is gone, and refuses one that somebody else could have planted.
    pub fn ensure(&self) -> io::Result<()> {
        let found = fs::symlink_metadata(&self.0).or_else(|_| {
            let _ = files::make_new_private(&self.0);
            fs::symlink_metadata(&self.0)
        })?;
        if !files::is_private_dir(&found) {
            return Err(io::Error::other(format!("{} is not private", self.0.display())));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// A short id that tells apart the machines and containers that share a directory. A process id is valid in
/// only one of them.
pub fn machine() -> String {
    digest::hex([system::host_name(), system::process_namespace()].map(OsString::into_encoded_bytes))[..8]
        .to_owned()
}

/// A name for a directory that [`sweep`] removes once the process `owner` is gone.
pub fn scratch_name(owner: impl std::fmt::Display, tag: u64) -> String {
    format!("ramjob-{}-{owner}-{tag:x}", machine())
}

/// Whether a file's name has the form that [`scratch_name`] gives.
pub fn is_scratch_name(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with("ramjob-") && name.matches('-').count() == 3)
}

/// Removes the scratch directories in `parent` whose owners have died. A directory that is still some
/// process's TMPDIR stays.
pub fn sweep(parent: &Path) {
    let prefix = format!("ramjob-{}-", machine());
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner =
            name.to_str().and_then(|name| name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok());
        // A zombie counts as dead: in a container nothing may ever reap it.
        let dead = owner.is_some_and(|pid: ProcessId| pid.info().is_none());
        if dead
            && entry.metadata().is_ok_and(|found| files::is_own_dir(&found))
            && !is_a_tmpdir(&entry.path())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Whether a living process was started with `dir` as its TMPDIR. A daemon that a compile starts inherits
/// that TMPDIR.
pub fn is_a_tmpdir(dir: &Path) -> bool {
    ProcessId::all().any(|pid| pid.initial_variable("TMPDIR").is_some_and(|value| Path::new(&value) == dir))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_planted_directory_is_passed_over() {
        let [open, linked, clean] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let name = format!("ramjob-{}", system::user());
        fs::create_dir(open.path().join(&name)).unwrap();
        fs::set_permissions(open.path().join(&name), fs::Permissions::from_mode(0o777)).unwrap();
        symlink(clean.path(), linked.path().join(&name)).unwrap();

        let chosen =
            RuntimeDir::first_of([&open, &linked, &clean].map(|dir| dir.path().to_owned()).into_iter());
        assert_eq!(chosen.unwrap().path(), clean.path().join(name));
    }

    #[test]
    fn only_the_scratch_of_the_dead_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let mut zombie = std::process::Command::new("true").spawn().unwrap();
        while zombie.id().to_string().parse::<ProcessId>().unwrap().info().is_some() {
            std::thread::yield_now();
        }
        let [gone, unreaped, alive] =
            [i32::MAX as u32, zombie.id(), std::process::id()].map(|pid| scratch_name(pid, 1));
        let names = [gone, unreaped, alive, "ramjob-notes".to_owned()];
        names.iter().for_each(|name| fs::create_dir(parent.path().join(name)).unwrap());

        sweep(parent.path());
        assert_eq!(names.map(|name| parent.path().join(name).exists()), [false, false, true, true]);
        zombie.wait().unwrap();
    }
}
