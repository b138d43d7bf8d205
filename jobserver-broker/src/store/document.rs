//! Files of JSON lines that come from other machines, and so are read within stated limits.
//!
//! The first line names the format and its version, such as `{"ramjob_profile":1}`. A byte order mark, UTF-16,
//! CRLF and blank lines are accepted. A line may have up to 1 MiB and 8 levels of nesting, and each format limits
//! the whole file. A file past a limit is refused with one line that names the limit. A file of a newer
//! version is refused, and is never overwritten.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use platform::files;
use serde::de::DeserializeOwned;

use super::text::as_utf8;
use crate::model::Bytes;

const LONGEST_LINE: Bytes = Bytes::mib(1);
const DEEPEST_NESTING: usize = 8;

/// A kind of file, with the newest version and the largest size that this release reads.
#[derive(Clone, Copy, Debug)]
pub struct DocumentFormat {
    /// The name in messages. The first line's key is `ramjob_` and this name.
    pub name: &'static str,
    pub version: u64,
    pub largest: Bytes,
    pub most_lines: usize,
}

/// Why a file was not read or written.
#[derive(Debug, thiserror::Error)]
#[error("{name} {}: {problem}", path.display())]
pub struct DocumentError {
    name: &'static str,
    path: PathBuf,
    pub problem: DocumentProblem,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentProblem {
    #[error("{0}")]
    Io(io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it does not begin with {{\"ramjob_{0}\":...}}, so it is some other kind of file")]
    Foreign(&'static str),
    #[error("it has version {found}, and this ramjob knows up to {known}; upgrade ramjob")]
    Newer { found: u64, known: u64 },
    #[error("it is past the limit of {0}")]
    TooLarge(String),
    #[error("line {number}: {what}")]
    BadLine { number: usize, what: String },
}

impl DocumentFormat {
    /// Hands each line of a file to `take`, the first included.
    pub fn read<F>(&self, path: &Path, take: F) -> Result<(), DocumentError>
    where
        F: FnMut(DocumentLine<'_>) -> Result<(), DocumentProblem>,
    {
        let read = || {
            let file = File::open(path).map_err(DocumentProblem::Io)?;
            if file.metadata().map_err(DocumentProblem::Io)?.len() > self.largest.0 {
                return Err(DocumentProblem::TooLarge(self.largest.to_string()));
            }
            self.scan(BufReader::new(as_utf8(file)), take)
        };
        read().map_err(|problem| self.error(path, problem))
    }

    /// As [`Self::read`], from any source.
    pub fn scan<F>(&self, mut input: impl BufRead, mut take: F) -> Result<(), DocumentProblem>
    where
        F: FnMut(DocumentLine<'_>) -> Result<(), DocumentProblem>,
    {
        let (mut bytes, mut total, mut is_header) = (Vec::new(), 0, true);
        for number in 1.. {
            bytes.clear();
            let mut limited = input.by_ref().take(LONGEST_LINE.0 + 1);
            let length = limited.read_until(b'\n', &mut bytes).map_err(DocumentProblem::Io)? as u64;
            total += length;
            if length == 0 {
                break;
            } else if total > self.largest.0 {
                return Err(DocumentProblem::TooLarge(self.largest.to_string()));
            } else if number > self.most_lines {
                return Err(DocumentProblem::TooLarge(format!("{} lines", self.most_lines)));
            }
            let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii();
            let line = DocumentLine { number, is_header, text };
            if length > LONGEST_LINE.0 {
                return Err(line.refuse(format!("it is past the limit of {LONGEST_LINE}")));
            } else if nesting(text) > DEEPEST_NESTING {
                return Err(line.refuse(format!("it nests past the limit of {DEEPEST_NESTING} levels")));
            } else if text.is_empty() {
                continue;
            } else if is_header {
                self.check_version(&line)?;
                is_header = false;
            }
            take(line)?;
        }
        if is_header { Err(DocumentProblem::Empty) } else { Ok(()) }
    }

    /// Replaces a file atomically, unless a newer release wrote that file. A pipe or a device is written in
    /// place.
    pub fn write(&self, path: &Path, text: &str) -> Result<(), DocumentError> {
        let exists = fs::metadata(path).ok();
        if exists.as_ref().is_some_and(|found| !found.is_file()) {
            return fs::write(path, text).map_err(|error| self.error(path, DocumentProblem::Io(error)));
        }
        // Only the first line matters here, so the closure returns an error to stop the scan.
        if let Ok(file) = File::open(path)
            && let Err(newer @ DocumentProblem::Newer { .. }) =
                self.scan(BufReader::new(as_utf8(file)), |_| Err(DocumentProblem::Empty))
        {
            return Err(self.error(path, newer));
        }
        let replace = || {
            let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let (dir, create) =
                (target.parent().unwrap_or(&target), |path: &Path| files::create_new(path, false));
            let mut file = tempfile::Builder::new().prefix(".ramjob-").make_in(dir, create)?;
            exists.map_or(Ok(()), |found| file.as_file().set_permissions(found.permissions()))?;
            file.write_all(text.as_bytes())?;
            file.persist(&target).map(drop).map_err(io::Error::from)
        };
        replace().map_err(|error| self.error(path, DocumentProblem::Io(error)))
    }

    fn check_version(&self, header: &DocumentLine<'_>) -> Result<(), DocumentProblem> {
        let key = format!("ramjob_{}", self.name);
        let has_the_key = header.text.starts_with(format!("{{\"{key}\"").as_bytes());
        let fields: serde_json::Value =
            if has_the_key { header.parse()? } else { header.parse().unwrap_or_default() };
        match fields.get(key).and_then(serde_json::Value::as_u64) {
            None if has_the_key => Err(header.refuse("its version is not a whole number")),
            None | Some(0) => Err(DocumentProblem::Foreign(self.name)),
            Some(found) if found > self.version => Err(DocumentProblem::Newer { found, known: self.version }),
            Some(_) => Ok(()),
        }
    }

    fn error(&self, path: &Path, problem: DocumentProblem) -> DocumentError {
        DocumentError { name: self.name, path: path.to_owned(), problem }
    }
}

/// One line that is not blank, and is within the limits.
pub struct DocumentLine<'a> {
    number: usize,
    text: &'a [u8],
    pub is_header: bool,
}

impl DocumentLine<'_> {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, DocumentProblem> {
        serde_json::from_slice(self.text).map_err(|error| {
            if error.is_eof() {
                return self.refuse("it is cut off");
            }
            // The parser's message quotes the input, which needs cleaning, and ends in a position within this
            // one line, which would mislead.
            let message = error.to_string();
            let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
            self.refuse(what.chars().filter(|c| !c.is_control()).take(160).collect::<String>())
        })
    }

    pub fn refuse(&self, what: impl Into<String>) -> DocumentProblem {
        DocumentProblem::BadLine { number: self.number, what: what.into() }
    }
}

/// The deepest nesting in a line. The JSON parser skips unknown fields at any depth, so the limit is checked
/// here.
fn nesting(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut quoted, mut escaped) = (0usize, 0, false, false);
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
