//! Putting ramjob in front of ninja's commands on systems without the hook, for compilers that are named by
//! their paths.
//!
//! ninja runs a copy of the manifest, in which each such command begins with ramjob. Afterwards ninja's log
//! is corrected, so that the outputs are up to date for the real manifest too.

mod response_files;
mod rules;
mod torch;

use std::path::{Path, PathBuf};
use std::{io, iter};

use platform::files;
use platform::hook::IS_POSSIBLE as HAS_HOOK;
use tempfile::TempDir;

use super::args::{NinjaArgs, NoNinjaAnswer};
use super::build_log;
use super::manifest::UnreadManifest;
use crate::context::{Session, Shims, search, shims};
use crate::shell;

/// A copy of a manifest, with what is needed to correct ninja's log after the copy has run.
pub struct Rerouted {
    pub manifest: PathBuf,
    /// The directory with the copy's files, which is removed on drop.
    folder: TempDir,
    /// The directory with ninja's log.
    log_dir: PathBuf,
    /// The output of `ninja -t commands` for the copy.
    rerouted: Vec<u8>,
    /// The same commands in the same order, as ninja would run them without ramjob.
    plain: Vec<u8>,
    /// The text of each command's response file. The list is empty if no command has one.
    response_files: Vec<Vec<u8>>,
}

/// Why ninja runs its own manifest, and no copy.
#[derive(Debug, thiserror::Error)]
enum NotRerouted {
    #[error("none of its commands needs ramjob in front")]
    NothingToChange,
    #[error("ramjob's path cannot be written in a manifest")]
    UnwritableLauncher,
    #[error("no copy can be written: {0}")]
    CannotCopy(#[from] io::Error),
    #[error(transparent)]
    Unread(#[from] UnreadManifest),
    #[error(transparent)]
    NoAnswer(#[from] NoNinjaAnswer),
}

impl Rerouted {
    /// Makes a copy if the build needs one. Without the hook, torch's manifests do, and
    /// any other manifest under `--compress` or a shard.
    pub fn make(session: &Session, ninja: &Path, args: &NinjaArgs) -> Option<Self> {
        let copy = if !HAS_HOOK && torch::is_torchs(args) {
            torch::reroute(session, ninja, args)
        } else if !HAS_HOOK && session.settings.needs_every_shim() {
            rules::reroute(session, ninja, args)
        } else {
            return None;
        };
        copy.inspect_err(|why| log::debug!("ninja: runs its own manifest, since {why}")).ok()
    }

    /// Corrects ninja's log, and removes the copy. Call this when ninja has ended, whether or not it
    /// succeeded.
    pub fn restore_log(self) {
        self.respell(&self.rerouted, &self.plain);
        drop(self.folder);
    }

    /// Replaces the hash of each command in the list `from` with that of its counterpart in `to`, in ninja's
    /// log.
    fn respell(&self, from: &[u8], to: &[u8]) {
        let hashed = |listing| {
            let texts = self.response_files.iter().map(Vec::as_slice).chain(iter::repeat(&[][..]));
            build_log::commands(listing)
                .zip(texts)
                .map(|(command, text)| build_log::with_response_file(command, text))
        };
        build_log::respell(&self.log_dir, hashed(from).zip(hashed(to)));
    }
}

fn new_folder(session: &Session) -> io::Result<TempDir> {
    TempDir::with_prefix_in("manifest-", session.scratch.make()?)
}

/// ramjob's path, quoted for the shell and escaped for a manifest.
fn launcher() -> Result<String, NotRerouted> {
    let path = Shims::in_path().map_or_else(shims::own_launcher, |shims| Ok(shims.launcher()))?;
    let quoted = path.to_str().and_then(shell::quote).ok_or(NotRerouted::UnwritableLauncher)?;
    Ok(quoted.replace('$', "$$"))
}

/// Whether a command that begins with `program` and runs in `dir` would meet no shim.
fn bypasses(program: &str, dir: &Path) -> bool {
    let path = if files::is_path(program) { Some(dir.join(program)) } else { search::first(program) };
    !path.is_some_and(|path| search::is_shim(&path))
}
