//! The totals over all builds, which outlive the builds' logs, and the removal of old logs.
//!
//! When a build begins, the broker counts the logs that are new or have grown, and then removes the oldest.
//!
//! # Format, version 1
//!
//! `ramjob-stats.jsonl` in the state directory has a header, and then a line for each log that still exists:
//!
//! ```text
//! {"ramjob_stats":1,"earlier":{"builds":73,"pauses":410}}
//! {"log":"1772373900000-000000000abc.jsonl","size":52114,"work":"compiles","tally":{"builds":1,"pauses":6}}
//! ```
//!
//! `earlier` and `tally` are a [`BuildTally`]. A line moves into `earlier` only once its log is gone, so no build is counted
//! twice, wherever a broker is killed. A damaged line is dropped, and its log counted again. `document.rs` has the
//! rules that all such files share.

mod counting;
mod tally;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::{fs, io};

use platform::files::name_of;
use serde::{Deserialize, Serialize};

pub use self::tally::{BuildTally, PlainEstimate};
use super::document::{DocumentError, DocumentFormat, DocumentLine, DocumentProblem};
use super::event_log::{self, LoggedWork};
use super::history::History;
use super::state::StateDir;
use crate::model::Bytes;

const FORMAT: DocumentFormat =
    DocumentFormat { name: "stats", version: 1, largest: Bytes::mib(64), most_lines: 250_000 };
/// This many logs are kept of each kind of [`LoggedWork`], so calls that compile nothing push out no build.
const KEPT_LOGS: usize = 50;

#[derive(Clone, Default, PartialEq)]
pub struct Statistics {
    /// The sum over the logs that are gone.
    earlier: BuildTally,
    /// By the log's file name.
    logs: BTreeMap<String, CountedLog>,
}

#[derive(Serialize, Deserialize)]
struct StatisticsHeader {
    ramjob_stats: u64,
    #[serde(default)]
    earlier: BuildTally,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct CountedLog {
    log: String,
    /// The log's size when it was counted. A log grows again if another broker takes its build over.
    size: u64,
    work: LoggedWork,
    tally: BuildTally,
}

impl Statistics {
    pub fn file(state: &StateDir) -> PathBuf {
        state.path().join("ramjob-stats.jsonl")
    }

    /// The totals up to now, with running builds as far as they have come. Nothing is written.
    pub fn total(state: &StateDir) -> Result<BuildTally, DocumentError> {
        let mut statistics = Self::read(state)?;
        statistics.count(state, &event_log::logs(state));
        let mut total = statistics.earlier;
        statistics.logs.values().for_each(|counted| total.add(&counted.tally));
        Ok(total)
    }

    /// Counts the builds that have ended, and removes the oldest logs. What fails here is tried again at the next
    /// build.
    pub(crate) fn update(state: &StateDir) {
        let Ok(_lock) = event_log::lock_all(state) else { return };
        let stored = Self::read(state);
        let mut statistics = stored.as_ref().cloned().unwrap_or_default();
        let mut ended = event_log::logs(state);
        ended.retain(|log| !event_log::is_live(log));
        statistics.count(state, &ended);
        statistics.remove_old_logs(&ended);
        statistics.logs.retain(|name, counted| {
            let is_gone = event_log::is_gone(state, name);
            if is_gone {
                statistics.earlier.add(&counted.tally);
            }
            !is_gone
        });
        if stored.is_ok_and(|stored| stored != statistics)
            && let Ok(text) = statistics.text()
        {
            let _ = FORMAT.write(&Self::file(state), &text);
        }
    }

    /// Fails for a file that must not be replaced: one of a newer version, or one that cannot be read just now.
    fn read(state: &StateDir) -> Result<Self, DocumentError> {
        let mut statistics = Self::default();
        let read = FORMAT.read(&Self::file(state), |line| {
            statistics.take(&line);
            Ok(())
        });
        let is_worth_keeping = |error: &DocumentError| match &error.problem {
            DocumentProblem::Io(error) => {
                !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            }
            problem => matches!(problem, DocumentProblem::Newer { .. }),
        };
        read.err().filter(is_worth_keeping).map_or(Ok(statistics), Err)
    }

    fn take(&mut self, line: &DocumentLine<'_>) {
        if line.is_header {
            self.earlier = line.parse().map(|header: StatisticsHeader| header.earlier).unwrap_or_default();
        } else {
            self.logs.extend(line.parse().map(|counted: CountedLog| (counted.log.clone(), counted)));
        }
    }

    fn text(&self) -> serde_json::Result<String> {
        let header = StatisticsHeader { ramjob_stats: FORMAT.version, earlier: self.earlier.clone() };
        let lines =
            [serde_json::to_string(&header)].into_iter().chain(self.logs.values().map(serde_json::to_string));
        lines.map(|line| Ok(line? + "\n")).collect()
    }

    /// Counts those of the `logs` that are new, or have changed.
    fn count(&mut self, state: &StateDir, logs: &[PathBuf]) {
        let history = History::new(state);
        for log in logs {
            let (name, Ok(size)) = (name_of(log), log.metadata().map(|file| file.len())) else { continue };
            if self.logs.get(name).is_none_or(|counted| counted.size != size)
                && let Ok(entries) = event_log::entries(log)
            {
                let (work, tally) = counting::count(entries, &history);
                self.logs.insert(name.to_owned(), CountedLog { log: name.to_owned(), size, work, tally });
            }
        }
    }

    /// `logs` has the newest first.
    fn remove_old_logs(&self, logs: &[PathBuf]) {
        let mut seen = HashMap::new();
        for log in logs {
            let Some(counted) = self.logs.get(name_of(log)) else { continue };
            let of_its_kind = seen.entry(counted.work).and_modify(|count| *count += 1).or_insert(1);
            if *of_its_kind > KEPT_LOGS {
                let _ = fs::remove_file(log);
            }
        }
    }
}
