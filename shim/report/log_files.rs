//! Finding logs: those of the recent builds, and those that travel in a shard directory, so that one job can report on
//! all shards.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::LogHeader;
use jobserver_broker::store::{StateDir, event_log};

use super::model::{LogReader, LoggedBuild};
use crate::console::say;

/// The name of a shard's log in its folder, and of the assembly's log in the shard directory.
pub const LOG_COPY: &str = "log.jsonl";
/// How many folders may lie between a directory and its logs. `--assemble` looks as deep for shards.
const DEEPEST: usize = 4;

/// What a name on the command line stands for. No list in here is empty.
pub enum NamedLogs {
    /// A file or a pipe, whatever it holds.
    File(PathBuf),
    /// The recent builds that have the name as their id or label, the newest first.
    Recent(Vec<(LogHeader, PathBuf)>),
    /// The logs in and below a directory.
    Directory(Vec<PathBuf>),
}

impl NamedLogs {
    /// A build's label is by default the name of its directory, so a label goes before a directory of the same name.
    pub fn find(name: &Path) -> Result<Self> {
        if name.exists() && !name.is_dir() {
            return Ok(Self::File(name.to_owned()));
        }
        let mut builds = recent_with_headers()?;
        builds.retain(|(header, _)| has_id(header, name) || name.as_os_str() == header.label.as_str());
        if !builds.is_empty() {
            return Ok(Self::Recent(builds));
        }
        ensure!(
            name.is_dir(),
            "{name:?} is neither a file nor a recent build's id or label; see `ramjob report --list`"
        );
        let logs = find_in(name);
        ensure!(
            !logs.is_empty(),
            "there is no log in {name:?}; give the directory that `ramjob run --shard-dir` wrote, or a file"
        );
        Ok(Self::Directory(logs))
    }
}

pub fn has_id(header: &LogHeader, name: &Path) -> bool {
    name.as_os_str() == header.build.to_string().as_str()
}

pub fn state_dir() -> Result<StateDir> {
    StateDir::locate().context("cannot find the logs; set RAMJOB_STATE_DIR")
}

/// The logs of the state directory that can be opened, the newest first.
pub fn recent_with_headers() -> Result<Vec<(LogHeader, PathBuf)>> {
    let logs = event_log::logs(&state_dir()?).into_iter();
    Ok(logs.filter_map(|log| Some((LogReader::open(&log).ok()?.1, log))).collect())
}

/// Reads each log, and passes over those that are damaged, of a newer version or just deleted.
pub fn readable_builds(logs: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = LoggedBuild> {
    logs.into_iter().flat_map(|log| {
        LoggedBuild::read(&log).inspect_err(|error| log::debug!("passing over {}: {error:#}", log.display()))
    })
}

/// Copies a finished `log` into `folder`. A failure costs only the report, so it is a warning.
pub fn copy_into(folder: &Path, log: &Path) {
    let copy = folder.join(LOG_COPY);
    if let Err(error) = fs::read(log).and_then(|content| fs::write(&copy, content)) {
        say(format_args!("warning: cannot write {}, for `ramjob report`: {error}", copy.display()));
    }
}

/// The event logs in and below `dir`, in the order of their paths.
fn find_in(dir: &Path) -> Vec<PathBuf> {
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
