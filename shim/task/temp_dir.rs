//! A TMPDIR for one attempt.
//!
//! A killed compiler leaves its temporary files behind, and on a tmpfs those files go on using memory. In a directory
//! of their own they can be told from all other files, and removed. The files of an attempt that counts are moved to
//! the real TMPDIR.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use jobserver_broker::store::runtime;
use platform::conventions::HAS_SYMLINKS;
use platform::files;
use platform::process::ProcessId;

use crate::project;

/// Linking more of the real directory's files than this would take longer than a small compile.
const MOST_LINKS: usize = 2048;
/// At most this many bytes of a compiler's wrapper script are read.
const LONGEST_SCRIPT: u64 = 256 << 10;

/// Dropping this removes the directory. If the shim is killed first, [`runtime::sweep`] removes the directory later.
pub struct AttemptTempDir {
    path: PathBuf,
    /// The TMPDIR that the build has given to the shim. `path` is inside it.
    real: PathBuf,
    /// Dropping must not remove `path`.
    is_kept: bool,
}

impl AttemptTempDir {
    /// `None` if `program` needs the `real` TMPDIR, or if no directory can be made there.
    pub fn make(real: &Path, program: &Path) -> Option<Self> {
        let script = script_at(program);
        if script.as_deref().is_some_and(shares_temporary_files) {
            log::debug!("{} keeps the real TMPDIR, since it names a fixed file there", program.display());
            return None;
        }
        let name = runtime::scratch_name(ProcessId::current(), RandomState::new().hash_one(()) >> 32);
        let path = real.join(name);
        if let Err(error) = files::make_new_private(&path) {
            log::debug!(
                "{} keeps the real TMPDIR, since no directory can be made there: {error}",
                program.display()
            );
            return None;
        }
        let dir = Self { path, real: real.to_owned(), is_kept: false };
        if script.is_some() {
            dir.link_existing_files();
        }
        Some(dir)
    }

    /// Links the files of the real TMPDIR into this directory, as far as that is possible. A compiler only makes new
    /// files, but a wrapper script may look for existing ones.
    fn link_existing_files(&self) {
        let entries = fs::read_dir(&self.real).into_iter().flatten().flatten().filter(|_| HAS_SYMLINKS);
        for entry in entries.filter(|entry| !runtime::is_scratch_name(&entry.file_name())).take(MOST_LINKS) {
            let _ = files::symlink(entry.path(), self.path.join(entry.file_name()));
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves the files that the attempt has left to the real TMPDIR.
    ///
    /// The directory is replaced by a link to the real TMPDIR if the old paths must go on working. That is so if the
    /// attempt's messages `may_name_files`, or if a process that has outlived the attempt still uses the directory.
    /// Without symbolic links, the directory stays, with a hard link to each file.
    pub fn hand_back(mut self, may_name_files: bool, has_survivors: bool) {
        let is_in_use = has_survivors && runtime::is_a_tmpdir(&self.path);
        self.is_kept = is_in_use && !HAS_SYMLINKS;
        if self.is_kept || (!is_in_use && fs::remove_dir(&self.path).is_ok()) {
            return;
        }
        let mut has_moved_any = false;
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let (from, mut to) = (entry.path(), self.real.join(entry.file_name()));
            // The links from `link_existing_files` are only removed.
            if fs::read_link(&from).is_ok_and(|target| target == to) {
                let _ = fs::remove_file(from);
                continue;
            }
            has_moved_any = true;
            if fs::rename(&from, &to).is_err() {
                // Another attempt has left a folder of that name.
                to.as_mut_os_string().push(format!(".{}", ProcessId::current()));
                let _ = fs::rename(&from, &to);
            }
            if may_name_files && !HAS_SYMLINKS {
                let _ = fs::hard_link(to, from);
            }
        }
        // The directory stays if a surviving process has just made another file in it.
        self.is_kept = true;
        if fs::remove_dir(&self.path).is_ok()
            && HAS_SYMLINKS
            && (is_in_use || (has_moved_any && may_name_files))
        {
            let _ = files::symlink(".", &self.path);
        }
    }
}

impl Drop for AttemptTempDir {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// The text of `program`. `None` if the program is no script, or cannot be read.
fn script_at(program: &Path) -> Option<String> {
    let text = files::is_script(program).then(|| project::read_start(program, LONGEST_SCRIPT))??;
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// Whether a script names a file in TMPDIR that other processes can name too, such as a lock or a log. Such a
/// script needs the real TMPDIR. Its killed attempts leave no litter there, since each attempt uses the same name.
fn shares_temporary_files(script: &str) -> bool {
    let has_any = |line: &str, signs: &[&str]| signs.iter().any(|sign| line.contains(sign));
    script.lines().any(|line| {
        has_any(line, &["TMPDIR", "gettempdir"])
            && !has_any(line, &["$$", "mktemp", "RANDOM", "BASHPID", "getpid"])
    })
}
