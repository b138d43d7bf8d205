//! A directory for one attempt's temporary files, which a killed compiler would leave behind. On a tmpfs
//! they would go on taking memory.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use jobserver_broker::store::runtime;
use platform::files;
use platform::process::ProcessId;

/// Its maker removes it, or else [`runtime::sweep`] does.
pub struct AttemptTempDir {
    path: PathBuf,
    is_kept: bool,
}

impl AttemptTempDir {
    pub fn make(parent: &Path) -> Option<Self> {
        let name = runtime::scratch_name(ProcessId::current(), RandomState::new().hash_one(()) >> 32);
        let path = parent.join(name);
        files::make_new_private(&path).ok().map(|()| Self { path, is_kept: false })
    }

    /// Leaves it for a daemon that the compile has started, as a wrapper around sccache does.
    pub fn keep_if_in_use(&mut self) {
        self.is_kept = runtime::is_a_tmpdir(&self.path);
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for AttemptTempDir {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir(&self.path).or_else(|_| fs::remove_dir_all(&self.path));
        }
    }
}
