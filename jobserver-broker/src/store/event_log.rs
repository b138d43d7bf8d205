//! The files of event logs. `model/event.rs` describes their content.
//!
//! Logs are in `logs/` under the state directory, until `statistics` removes the oldest. A log is named for its
//! build's start, in milliseconds since 1970, and for the build's id. The broker has an exclusive `flock` on the
//! log while the build runs, by which readers tell a running build from one that was cut short.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use platform::files::{self, name_of};
use serde::{Deserialize, Serialize};

use super::lock;
use super::runtime::RuntimeDir;
use super::state::StateDir;
use crate::model::{BuildId, Event, LOG_VERSION, LogEntry, Millis, digest};

/// A longer line is damage, and is skipped in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;

/// What a log's build had to do, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LoggedWork {
    /// As for a make that finds everything up to date.
    #[default]
    Nothing,
    /// Only tasks that are no compiler's calls, such as tests.
    Commands,
    /// A compile or a link, even one that a cache or another shard has served.
    Compiles,
}

impl LoggedWork {
    /// The work that one event shows.
    pub fn of(event: &Event) -> Self {
        match event {
            Event::Queued { unit, .. } if unit.is_command() => Self::Commands,
            Event::Queued { .. } | Event::Bypassed { .. } => Self::Compiles,
            _ => Self::Nothing,
        }
    }
}

/// The directories for logs, in order: in the state directory, and in the runtime directory for when the
/// first cannot be written.
fn dirs(state: &StateDir) -> impl Iterator<Item = PathBuf> {
    let name = format!("logs-{}", digest::hex([state.path().as_os_str().as_encoded_bytes()]));
    let spare = std::iter::once_with(move || RuntimeDir::locate().map(|runtime| runtime.path().join(name)));
    [state.path().join("logs")].into_iter().chain(spare.flatten())
}

/// The logs of a state directory, the latest to begin first. Files of the user's are left out, even copies of logs.
pub fn logs(state: &StateDir) -> Vec<PathBuf> {
    let entries = dirs(state).flat_map(fs::read_dir).flatten().flatten();
    let mut logs: Vec<_> = entries.map(|entry| entry.path()).collect();
    logs.retain(|log| has_own_name(log) && log.is_file());
    logs.sort_by(|a, b| b.file_name().cmp(&a.file_name()));
    logs
}

/// The log of the last build that had something to do, or else the last log.
pub fn last_build(state: &StateDir) -> Option<PathBuf> {
    let is_idle = |log: &Path| {
        entries(log).is_ok_and(|mut entries| {
            entries.next().is_some()
                && entries.all(|entry| LoggedWork::of(&entry.event) == LoggedWork::Nothing)
        })
    };
    let logs = logs(state);
    logs.iter().find(|log| !is_idle(log)).or(logs.first()).cloned()
}

/// The whole entries of a log. There are none if the file is no log, or is of a newer version.
pub(super) fn entries(log: &Path) -> io::Result<impl Iterator<Item = LogEntry> + use<>> {
    let (mut file, mut line) = (BufReader::new(File::open(log)?), Vec::new());
    let mut lines = std::iter::from_fn(move || {
        line.clear();
        let length = file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| serde_json::from_slice::<LogEntry>(&line).ok())
    });
    let is_header =
        |entry: &LogEntry| matches!(&entry.event, Event::Began(header) if header.version == LOG_VERSION);
    let first = lines.next().flatten().filter(is_header);
    Ok(first.map(|first| [first].into_iter().chain(lines.flatten())).into_iter().flatten())
}

/// Whether a file has a name that [`LogWriter::open`] gives.
fn has_own_name(log: &Path) -> bool {
    let parts = name_of(&log).strip_suffix(".jsonl").and_then(|stem| stem.split_once('-'));
    parts.is_some_and(|(time, build)| {
        (time.len(), build.len()) == (13, 12)
            && time.parse::<u64>().is_ok()
            && u64::from_str_radix(build, 16).is_ok()
    })
}

/// Whether it is certain that no log has this file name.
pub(super) fn is_gone(state: &StateDir, name: &str) -> bool {
    dirs(state).all(|dir| dir.join(name).try_exists().is_ok_and(|exists| !exists))
}

/// Takes the lock under which logs are counted and removed. Dropping the file releases the lock.
pub fn lock_all(state: &StateDir) -> io::Result<File> {
    let file = dirs(state).find_map(|dir| files::lock_file_of(&dir).ok()).ok_or(io::ErrorKind::NotFound)?;
    lock::within(&file, Duration::from_secs(5))?;
    Ok(file)
}

/// Whether a broker is still writing this log.
pub fn is_live(log: &Path) -> bool {
    File::open(log).is_ok_and(|file| matches!(files::try_lock_shared(&file), Err(TryLockError::WouldBlock)))
}

/// An open log. A write that fails is dropped: a full disk must not stop a build.
pub(crate) struct LogWriter {
    pub path: PathBuf,
    file: BufWriter<File>,
}

impl LogWriter {
    /// Starts a log with `began`. If an earlier broker started the log, `began` marks where this broker took
    /// over. Returns `None` if no directory can be written, and the build then runs without a log.
    pub fn open(state: &StateDir, unix_time: Millis, build: BuildId, began: &LogEntry) -> Option<Self> {
        let name = format!("{:013}-{build}.jsonl", unix_time.0);
        let first = serde_json::to_string(began).ok()?;
        dirs(state).find_map(|dir| Self::open_in(&dir, &name, &first).ok())
    }

    fn open_in(dir: &Path, name: &str, first: &str) -> io::Result<Self> {
        files::make_private(dir)?;
        let path = dir.join(name);
        let mut file = File::options().read(true).append(true).create(true).open(&path)?;
        let _ = lock::within(&file, Duration::from_millis(100));
        // An earlier broker may have died in the middle of a line.
        let fresh = file.metadata()?.len() == 0;
        let written = file.write_all(format!("{}{first}\n", if fresh { "" } else { "\n" }).as_bytes());
        if fresh && let Err(error) = written {
            let _ = fs::remove_file(&path);
            return Err(error);
        }
        Ok(Self { path, file: BufWriter::with_capacity(32 << 10, file) })
    }

    pub fn write(&mut self, entry: &LogEntry) {
        if let Ok(mut line) = serde_json::to_vec(entry) {
            line.push(b'\n');
            let _ = self.file.write_all(&line);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
