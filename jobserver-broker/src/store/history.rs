//! History: what earlier builds on this machine have measured.
//!
//! # Format, version 1
//!
//! History is 512 files of JSON lines in the state directory, from `history/000.jsonl` to
//! `history/1ff.jsonl`. A hash of the source's name chooses the file. So nothing is loaded at the start, and
//! a look-up reads one small file however much is known.
//!
//! A line is `{"version":1,"record":…}`, with a [`Record`]: the unit, the source's size, the recording,
//! and optionally the cost and a digest of the output's path.
//! Each phase of the recording has a tool, an architecture, a length and up to 64 slices of memory in KiB.
//! `model/unit/stored.rs` gives the spelling of a unit. A later line replaces the earlier ones of its unit.
//!
//! Writers append under a lock, and cut a file of 320 lines back to its newest 256 records. They keep the
//! lines of a newer version. Readers skip those, and damaged lines. `tests/data/state-v1` is the fixture.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use platform::files::{self, FileId};
use serde::{Deserialize, Serialize};

use super::lock;
use super::state::StateDir;
use crate::model::{Phase, Record, digest};

const VERSION: u32 = 1;
const FILES: u64 = 512;
/// A file is cut back to its newest `KEPT` records when it has `MOST` lines: room for 100,000 units.
const KEPT: usize = 256;
const MOST: usize = 320;
/// No more than this many bytes of a file are read. ramjob itself never writes a file that large.
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct HistoryLine<R> {
    version: u32,
    record: R,
}

pub struct History {
    dir: PathBuf,
}

impl History {
    pub fn new(state: &StateDir) -> Self {
        Self { dir: state.path().join("history") }
    }

    /// The records of one source, newest first.
    pub fn about(&self, source: &str) -> Vec<Record> {
        let text = read(&self.file(source));
        let quoted = serde_json::Value::from(source).to_string();
        let mut records = current(text.lines().filter(|line| line.contains(&quoted)));
        records.retain(|record| record.unit.source == source);
        records
    }

    /// Every record; those of one source come newest first.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        (0..FILES).flat_map(|index| current(read(&self.numbered(index)).lines()))
    }

    /// Makes `record` the newest of its unit. Any number of processes may do so at once.
    pub fn save(&self, record: &Record) -> io::Result<()> {
        let path = self.file(&record.unit.source);
        let mut file = self.lock(&path)?;
        let mut text = read_from(&file);
        let torn = !text.is_empty() && !text.ends_with('\n');
        let addition = format!("{}{}\n", if torn { "\n" } else { "" }, line(record)?);
        if text.lines().count() < MOST && (text.len() as u64) < LARGEST_FILE {
            return file.write_all(addition.as_bytes());
        }
        text += &addition;
        let mut compact = String::new();
        for newer in text.lines().filter(|line| is_newer(line)) {
            compact += &format!("{newer}\n");
        }
        for record in current(text.lines()).iter().take(KEPT).rev() {
            compact += &format!("{}\n", line(record)?);
        }
        // The lock keeps other writers from this name. With a fixed name, the drafts of killed writers cannot
        // pile up.
        let draft = path.with_extension("draft");
        fs::write(&draft, &compact)?;
        // Not every Windows file system can replace an open file. The fallback writes in place, so a reader
        // may see the file incomplete.
        fs::rename(&draft, &path).or_else(|_| fs::write(path, compact).and_then(|()| fs::remove_file(draft)))
    }

    fn lock(&self, path: &Path) -> io::Result<File> {
        let open = || File::options().read(true).append(true).create(true).open(path);
        loop {
            let file = open().or_else(|_| files::make_private(&self.dir).and_then(|()| open()))?;
            lock::within(&file, Duration::from_secs(2))?;
            // The writer that had the lock may have replaced this file with a compacted one.
            if FileId::of_open(&file) == FileId::at(path) {
                return Ok(file);
            }
        }
    }

    fn file(&self, source: &str) -> PathBuf {
        self.numbered(digest::number([source]) % FILES)
    }

    fn numbered(&self, index: u64) -> PathBuf {
        self.dir.join(format!("{index:03x}.jsonl"))
    }
}

/// Whether ramjob has written the file at `path`, as far as its content shows.
pub(super) fn is_history_file(path: &Path) -> bool {
    let is_record = |line: &str| line.starts_with(r#"{"version":"#) && line.contains(r#","record":"#);
    path.metadata().is_ok_and(|file| file.len() == 0) || read(path).lines().any(is_record)
}

fn line(record: &Record) -> io::Result<String> {
    Ok(serde_json::to_string(&HistoryLine { version: VERSION, record })?)
}

fn read(path: &Path) -> String {
    File::open(path).map(|file| read_from(&file)).unwrap_or_default()
}

fn read_from(file: &File) -> String {
    let mut bytes = Vec::with_capacity(16 << 10);
    let _ = file.take(LARGEST_FILE).read_to_end(&mut bytes);
    // The strict conversion is many times faster, and copies nothing.
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn is_newer(line: &str) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_str(line).is_ok_and(|Versioned { version }| version > VERSION)
}

/// The records that no later line replaces, newest first. A lower bound does not replace a whole recording.
fn current<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Vec<Record> {
    let sound = |phase: &Phase| (1..=Phase::MOST_SLICES).contains(&phase.kib.len());
    let (mut whole, mut bounded) = (HashSet::new(), HashSet::new());
    let keep = |line: &'a str| {
        // A line begins with its unit, so a line that a later one replaces, as most are, is skipped without
        // parsing.
        let unit = line.split_once(r#","source_size":"#).map_or(line, |(unit, _)| unit);
        if whole.contains(unit) {
            return None;
        }
        let HistoryLine::<Record> { version, record } = serde_json::from_str(line).ok()?;
        if version != VERSION {
            return None;
        }
        let seen = if record.recording.cut_short { &mut bounded } else { &mut whole };
        (record.recording.phases.iter().all(sound) && seen.insert(unit)).then_some(record)
    };
    lines.rev().filter_map(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bytes, Millis, Recording, Unit};

    fn record(source: &str, flags: impl ToString, mib: u32) -> Record {
        let phase =
            Phase { tool: "cc1plus".into(), arch: None, length: Millis(900), kib: vec![1, mib << 10] };
        Record {
            unit: Unit { source: source.into(), flags: flags.to_string(), ..Unit::default() },
            source_size: 10,
            recording: Recording { phases: vec![phase], cut_short: false },
            cost: None,
            output: None,
        }
    }

    fn empty() -> (tempfile::TempDir, History) {
        let dir = tempfile::tempdir().unwrap();
        let history = History::new(&StateDir::at(dir.path()).unwrap());
        (dir, history)
    }

    fn peaks(history: &History, source: &str) -> Vec<Bytes> {
        history.about(source).iter().map(|record| record.recording.peak()).collect()
    }

    #[test]
    fn the_newest_recording_wins_but_a_lower_bound_only_adds() {
        let (_dir, history) = empty();
        let mut bound = record("a.cu", "", 30);
        bound.recording.cut_short = true;
        for record in [record("a.cu", "", 10), record("a.cu", "", 20), bound] {
            history.save(&record).unwrap();
        }
        assert_eq!(peaks(&history, "a.cu"), [Bytes::mib(30), Bytes::mib(20)]);

        history.save(&record("a.cu", "", 40)).unwrap();
        assert_eq!(peaks(&history, "a.cu"), [Bytes::mib(40)]);
    }

    #[test]
    fn a_full_file_drops_its_oldest_and_its_garbage_but_keeps_a_newer_versions_lines() {
        let (_dir, history) = empty();
        let newer = r#"{"version":2,"shape":"unknown"}"#;
        fs::create_dir(&history.dir).unwrap();
        fs::write(
            history.file("a.cu"),
            [newer.as_bytes(), b"\n\xff\x00garbage\n{\"version\":1,\"rec"].concat(),
        )
        .unwrap();

        history.save(&record("a.cu", "first", 1)).unwrap();
        assert_eq!(peaks(&history, "a.cu"), [Bytes::mib(1)]);
        (0..2 * MOST).for_each(|index| history.save(&record("a.cu", index, 2)).unwrap());

        let text = read(&history.file("a.cu"));
        assert!((KEPT..=MOST).contains(&text.lines().count()));
        assert!(text.starts_with(newer) && !text.contains("garbage") && !text.contains("first"));
        assert_eq!(history.about("a.cu")[0].unit.flags, (2 * MOST - 1).to_string());
    }

    #[test]
    fn concurrent_writers_lose_nothing_through_compactions() {
        let (_dir, history) = empty();
        std::thread::scope(|threads| {
            for writer in 0..4 {
                let history = &history;
                threads.spawn(move || {
                    for index in 0..50 {
                        history.save(&record("a.cu", format!("{writer}-{index}"), 1)).unwrap();
                        (0..3).for_each(|_| history.save(&record("a.cu", "filler", 1)).unwrap());
                    }
                });
            }
        });
        assert_eq!(history.records().count(), 201);
    }

    #[test]
    fn a_hundred_thousand_units_fit() {
        let (_dir, history) = empty();
        let mut counts = std::collections::HashMap::new();
        (0..100_000)
            .for_each(|index| *counts.entry(history.file(&format!("src/f{index}.cu"))).or_insert(0) += 1);
        assert!(counts.into_values().max().unwrap() <= KEPT);
    }
}
