//! The files of event logs. `model/event.rs` describes their content.
//!
//! Logs are in `logs/` under the state directory, which keeps the last 50. A log is named for its build's
//! start, in milliseconds since 1970, and for the build's id. The broker has an exclusive `flock` on the log
//! while the build runs, by which readers tell a running build from one that was cut short.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use platform::files;

use super::lock;
use super::runtime::RuntimeDir;
use super::state::StateDir;
use crate::model::{BuildId, LogEntry, Millis, digest};

/// How many logs a state directory keeps.
const KEPT: usize = 50;

/// The directories for logs, in order: in the state directory, and in the runtime directory for when the
/// first cannot be written.
fn dirs(state: &StateDir) -> impl Iterator<Item = PathBuf> {
    let name = format!("logs-{}", digest::hex([state.path().as_os_str().as_encoded_bytes()]));
    let spare = std::iter::once_with(move || RuntimeDir::locate().map(|runtime| runtime.path().join(name)));
    [state.path().join("logs")].into_iter().chain(spare.flatten())
}

/// The logs of a state directory, the latest to begin first.
pub fn logs(state: &StateDir) -> Vec<PathBuf> {
    let entries = dirs(state).flat_map(fs::read_dir).flatten().flatten();
    let mut logs: Vec<_> = entries.map(|entry| entry.path()).collect();
    logs.retain(|log| log.extension().is_some_and(|extension| extension == "jsonl"));
    logs.sort_by(|a, b| b.file_name().cmp(&a.file_name()));
    logs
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
        for old in logs(state).iter().skip(KEPT - 1).filter(|log| !is_live(log)) {
            let _ = fs::remove_file(old);
        }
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
