//! Reading an event log, whole or as it grows. `Event` in the library describes the entries.
//!
//! Unknown events and fields are ignored, since a later release may have written them. Lines that are damaged or too
//! long are skipped and counted. Only a file whose first line is not a `began` event of a known version is refused.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail};
use jobserver_broker::model::{Event, LOG_VERSION, LogEntry, LogHeader};
use jobserver_broker::store::text::as_utf8;

/// No entry is this long, so a longer line is damage and is not kept in memory.
const LONGEST_LINE: usize = 1 << 20;
const ENTRY_START: &[u8] = br#"{"at":"#;

pub struct LogReader {
    file: BufReader<Box<dyn Read + Send>>,
    /// The part of a line that has been written so far.
    line: Vec<u8>,
    /// `true` if the start of the current line has been dropped, because the line is too long.
    overlong: bool,
    damaged_lines: usize,
}

impl LogReader {
    /// Opens a log and reads its header. Only the first line is read of a file that is no log, such as `/dev/zero`.
    pub fn open(path: &Path) -> anyhow::Result<(Self, LogHeader)> {
        let unreadable = || format!("cannot read the log {path:?}");
        let text: Box<dyn Read + Send> = Box::new(as_utf8(File::open(path).with_context(unreadable)?));
        let mut file = BufReader::with_capacity(1 << 16, text);
        let mut line = Vec::new();
        let mut start = file.by_ref().take(LONGEST_LINE as u64);
        while start.read_until(b'\n', &mut line).with_context(unreadable)? > 0 && line.trim_ascii().is_empty()
        {
            line.clear();
        }
        if line.is_empty() {
            bail!("the log {path:?} is empty");
        }
        let first: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
        let version = first["version"].as_u64().filter(|_| first["event"] == "began");
        if let Some(version) = version.filter(|&version| version > LOG_VERSION.into()) {
            bail!(
                "the log {path:?} has version {version}, and this ramjob reads {LOG_VERSION}; upgrade ramjob"
            );
        }
        let Ok(LogEntry { event: Event::Began(header), .. }) = serde_json::from_value(first) else {
            bail!("{path:?} is not a ramjob event log: its first line is not a whole \"began\" event");
        };
        Ok((Self { file, line: Vec::new(), overlong: false, damaged_lines: 0 }, header))
    }

    /// The next whole entry, or `None` until more is written.
    pub fn next_entry(&mut self) -> anyhow::Result<Option<LogEntry>> {
        loop {
            let mut file = self.file.by_ref().take(LONGEST_LINE as u64);
            if file.read_until(b'\n', &mut self.line).context("cannot read the log")? == 0 {
                // The last line may be whole, and lack only its newline.
                let entry = serde_json::from_slice(&self.line).ok();
                return Ok(entry.inspect(|_| self.line.clear()));
            }
            if self.line.ends_with(b"\n") {
                let entry = self.parse_line();
                self.line.clear();
                if entry.is_some() {
                    return Ok(entry);
                }
            } else if self.line.len() >= LONGEST_LINE {
                self.overlong = true;
                self.line.clear();
            }
        }
    }

    pub fn damaged_lines(&self) -> usize {
        self.damaged_lines
    }

    /// The entry in a finished line. `None` for a blank line, or a damaged one with no whole entry at its end.
    fn parse_line(&mut self) -> Option<LogEntry> {
        if !std::mem::take(&mut self.overlong) {
            if self.line.trim_ascii().is_empty() {
                return None;
            }
            if let Ok(entry) = serde_json::from_slice::<LogEntry>(&self.line) {
                return Some(entry);
            }
        }
        self.damaged_lines += 1;
        // If a broker is killed while it writes an entry, the next broker's first entry follows on the same line.
        let start = memchr::memmem::rfind(&self.line, ENTRY_START)?;
        serde_json::from_slice(&self.line[start..]).ok()
    }
}
