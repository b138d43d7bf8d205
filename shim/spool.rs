//! A directory for compilers' temporary files, which a killed compiler would leave behind.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use jobserver_broker::runtime;
use nix::unistd::{Pid, geteuid};

/// Its maker removes it, or else [`runtime::sweep`] does.
pub struct Spool {
    path: PathBuf,
    is_own: bool,
}

impl Spool {
    pub fn make(parent: &Path) -> Option<Self> {
        let name = runtime::scratch_name(Pid::this().as_raw(), RandomState::new().hash_one(()) >> 32);
        let path = parent.join(name);
        DirBuilder::new().mode(0o700).create(&path).ok().map(|()| Self { path, is_own: true })
    }

    /// Another process's, if it is still there.
    pub fn borrow(path: &Path) -> Option<Self> {
        let is_ours =
            fs::symlink_metadata(path).is_ok_and(|dir| dir.is_dir() && dir.uid() == geteuid().as_raw());
        is_ours.then(|| Self { path: path.to_owned(), is_own: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if self.is_own {
            let _ = fs::remove_dir(&self.path).or_else(|_| fs::remove_dir_all(&self.path));
        }
    }
}
