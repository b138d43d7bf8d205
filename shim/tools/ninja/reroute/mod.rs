//! Getting in front of ninja's commands: of GPU tasks, and where there is no hook, of compilers that are named by
//! their paths.
//!
//! ninja runs a copy of the manifest, with ramjob before each such command. Afterwards its log is corrected, so
//! that the outputs are up to date for the manifest itself too.

mod response_files;
mod rules;
mod torch;

use std::path::{Path, PathBuf};
use std::{fs, iter, process};

use platform::hook::IS_POSSIBLE as HAS_HOOK;

use super::{NinjaArgs, build_log};
use crate::context::{Session, Shims, search};
use crate::shell;

pub struct Rerouted {
    pub manifest: PathBuf,
    /// It holds the copy.
    folder: CopyFolder,
    /// Where ninja's log is.
    log_dir: PathBuf,
    /// The commands as ninja runs them, and as it would without ramjob.
    rerouted: Vec<u8>,
    plain: Vec<u8>,
    /// The text of each command's response file. The list is empty if none has one.
    response_files: Vec<Vec<u8>>,
}

impl Rerouted {
    /// Without the hook torch's manifest is always rerouted, and any other if the user has asked for what only a shim
    /// can do.
    pub fn make(session: &Session, ninja: &Path, line: &NinjaArgs) -> Option<Self> {
        if !HAS_HOOK && torch::is_torchs(line) {
            torch::reroute(session, ninja, line)
        } else if session.settings.gpu_tasks || (!HAS_HOOK && session.settings.needs_every_shim()) {
            rules::reroute(session, ninja, line)
        } else {
            None
        }
    }

    /// Called when ninja has ended, however it did.
    pub fn restore_log(self) {
        self.respell(&self.rerouted, &self.plain);
        drop(self.folder);
    }

    /// Makes the log say that the commands `meant` ran where those that `ran` did.
    fn respell(&self, ran: &[u8], meant: &[u8]) {
        let hashed = |listing| {
            let texts = self.response_files.iter().map(Vec::as_slice).chain(iter::repeat(&[][..]));
            build_log::commands(listing)
                .zip(texts)
                .map(|(command, text)| build_log::with_response_file(command, text))
        };
        build_log::respell(&self.log_dir, hashed(ran).zip(hashed(meant)));
    }
}

/// A directory for the files of one copy, which is removed when this is dropped.
struct CopyFolder(PathBuf);

impl CopyFolder {
    fn make(session: &Session) -> Option<Self> {
        let dir = session.scratch.make().ok()?.join(format!("manifest-{}", process::id()));
        fs::create_dir_all(&dir).ok().map(|()| Self(dir))
    }
}

impl Drop for CopyFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// ramjob, as it is spelt in a manifest.
fn launcher() -> Option<String> {
    let launcher =
        Shims::in_path().map(|shims| shims.launcher()).or_else(|| platform::files::own_program().ok())?;
    Some(shell::quote(launcher.to_str()?)?.replace('$', "$$"))
}

/// Whether a command that begins with `program` and runs in `dir` gets past the shims.
fn bypasses(program: &str, dir: &Path) -> bool {
    let path =
        if platform::files::is_path(program) { Some(dir.join(program)) } else { search::first(program) };
    !path.is_some_and(|path| search::is_shim(&path))
}
