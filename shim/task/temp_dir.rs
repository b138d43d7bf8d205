//! A directory for one attempt's temporary files, so that those of a killed one can be told from all others, and
//! removed. On a tmpfs they would go on taking memory. What any other attempt leaves goes to the real TMPDIR.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::{Path, PathBuf};

use jobserver_broker::store::runtime;
use platform::conventions::HAS_SYMLINKS;
use platform::files;
use platform::process::ProcessId;

/// Linking more of the real directory's files than this would take longer than a small compile.
const MOST_LINKS: usize = 2048;
/// No more than this is read of a compiler's wrapper.
const LONGEST_SCRIPT: u64 = 256 << 10;

/// Its maker removes it, or else [`runtime::sweep`] does.
pub struct AttemptTempDir {
    path: PathBuf,
    real: PathBuf,
    is_kept: bool,
}

impl AttemptTempDir {
    /// `None` where `program` must have the real directory, or no other can be made.
    pub fn make(real: &Path, program: &Path) -> Option<Self> {
        let script = script_at(program);
        if script.as_deref().is_some_and(shares_temporary_files) {
            return None;
        }
        let name = runtime::scratch_name(ProcessId::current(), RandomState::new().hash_one(()) >> 32);
        let path = real.join(name);
        files::make_new_private(&path).ok()?;
        let dir = Self { path, real: real.to_owned(), is_kept: false };
        if script.is_some() {
            dir.link_existing_files();
        }
        Some(dir)
    }

    /// Shows the real directory's files in it. A compiler makes only new ones, but a script may look for others.
    fn link_existing_files(&self) {
        let entries = fs::read_dir(&self.real).into_iter().flatten().flatten().filter(|_| HAS_SYMLINKS);
        for entry in entries.filter(|entry| !runtime::is_scratch_name(&entry.file_name())).take(MOST_LINKS) {
            let _ = files::symlink(entry.path(), self.path.join(entry.file_name()));
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves what the attempt has left to the real directory. The old paths go on working if a message
    /// `may_name_files`, or if a process that the attempt has started still has it as its TMPDIR.
    pub fn hand_back(mut self, may_name_files: bool, has_survivors: bool) {
        let is_in_use = has_survivors && runtime::is_a_tmpdir(&self.path);
        self.is_kept = is_in_use && !HAS_SYMLINKS;
        if self.is_kept || (!is_in_use && fs::remove_dir(&self.path).is_ok()) {
            return;
        }
        let mut has_moved_any = false;
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let (from, mut to) = (entry.path(), self.real.join(entry.file_name()));
            if fs::read_link(&from).is_ok_and(|target| target == to) {
                let _ = fs::remove_file(from);
                continue;
            }
            has_moved_any = true;
            if fs::rename(&from, &to).is_err() {
                // Another attempt has left a folder of that name.
                to.as_mut_os_string().push(format!(".{}", ProcessId::current()));
                let _ = fs::rename(from, to);
            }
        }
        // It is not empty if a survivor has made a file just now.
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

/// The text of `program`, if it is a script.
fn script_at(program: &Path) -> Option<String> {
    let (mut file, mut start, mut text) = (File::open(program).ok()?, [0; 2], Vec::new());
    file.read_exact(&mut start).ok().filter(|()| start == *b"#!")?;
    file.take(LONGEST_SCRIPT).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// Whether a script names a file in TMPDIR that other processes can name too, such as a lock or a log. A killed
/// attempt leaves no litter there, since the next one uses the same name.
fn shares_temporary_files(script: &str) -> bool {
    let has_any = |line: &str, signs: &[&str]| signs.iter().any(|sign| line.contains(sign));
    script.lines().any(|line| {
        has_any(line, &["TMPDIR", "gettempdir"])
            && !has_any(line, &["$$", "mktemp", "RANDOM", "BASHPID", "getpid"])
    })
}
