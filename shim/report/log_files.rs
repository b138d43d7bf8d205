//! The logs that travel in a shard directory, so that one job can report on all shards.

use std::fs;
use std::path::{Path, PathBuf};

use super::model::LogReader;
use crate::console::say;

/// The name of a shard's log in its folder, and of the assembly's log in the shard directory.
pub const LOG_COPY: &str = "log.jsonl";
/// How many folders may lie between a directory and its logs. `--assemble` looks as deep for shards.
const DEEPEST: usize = 4;

/// Copies a finished `log` into `folder`. A failure costs only the report, so it is a warning.
pub fn copy_into(folder: &Path, log: &Path) {
    let copy = folder.join(LOG_COPY);
    if let Err(error) = fs::read(log).and_then(|content| fs::write(&copy, content)) {
        say(format_args!("warning: cannot write {}, for `ramjob report`: {error}", copy.display()));
    }
}

/// The event logs in and below `dir`, in the order of their paths.
pub fn find_in(dir: &Path) -> Vec<PathBuf> {
    let mut logs = candidates(dir, DEEPEST);
    logs.sort();
    logs.retain(|log| match LogReader::open(log) {
        Ok(_) => true,
        Err(error) if log.ends_with(LOG_COPY) => {
            say(format_args!("warning: {error:#}"));
            false
        }
        // Profiles and manifests have the same suffix.
        Err(error) => {
            log::debug!("passing over a file: {error:#}");
            false
        }
    });
    logs
}

fn candidates(dir: &Path, depth: usize) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_file() {
            found.extend(path.extension().is_some_and(|suffix| suffix == "jsonl").then_some(path));
        } else if depth > 0 {
            found.extend(candidates(&path, depth - 1));
        }
    }
    found
}
