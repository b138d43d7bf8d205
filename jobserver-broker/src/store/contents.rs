//! Which files in a state directory ramjob has written. The directory may hold the user's files too, even in folders
//! that have ramjob's names, so each file is recognised by itself.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use platform::files::name_of;

use super::state::StateDir;
use super::{event_log, history};

/// The digits of a [`crate::model::digest::hex`].
const DIGEST_LENGTH: usize = 16;

pub fn history_files(state: &StateDir) -> Vec<PathBuf> {
    let mut files = named_in(&state.path().join("history"), |name| {
        [".jsonl", ".draft"]
            .iter()
            .any(|suffix| name.strip_suffix(suffix).is_some_and(|stem| is_hex(stem, 3)))
    });
    files.retain(|file| history::is_history_file(file));
    files
}

pub fn timings_files(state: &StateDir) -> Vec<PathBuf> {
    const START: &[u8] = br#"{"version":"#;
    // A crash may have cut the file anywhere.
    let starts_right = |path: &PathBuf| {
        let mut start = Vec::new();
        let read = File::open(path).and_then(|file| file.take(START.len() as u64).read_to_end(&mut start));
        read.is_ok() && START.starts_with(&start)
    };
    let named =
        named_in(&state.path().join("timings"), |name| name.strip_suffix(".json").is_some_and(is_digest));
    named.into_iter().filter(starts_right).collect()
}

pub fn log_files(state: &StateDir) -> Vec<PathBuf> {
    let mut logs = event_log::logs(state);
    logs.retain(|log| !log.is_symlink());
    logs
}

/// The plain files in `dir` whose names are `wanted`. ramjob stores none of them as a link.
pub fn named_in(dir: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    files.map(|entry| entry.path()).filter(|file| wanted(name_of(file))).collect()
}

pub fn is_digest(text: &str) -> bool {
    is_hex(text, DIGEST_LENGTH)
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
