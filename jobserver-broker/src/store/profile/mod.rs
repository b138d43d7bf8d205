//! A profile carries measurements to other machines. It has no machine paths, environment or flags.
//!
//! # Format, version 1
//!
//! A profile is JSON lines: a header, and then one unit on each line, sorted.
//!
//! ```text
//! {"ramjob_profile":1,"builds":[{"files":73}]}
//! {"source":"csrc/api.cpp","kind":"compile","compiler":"gcc 12.2.0","flags":"5f0c1e7a","source_size":61234,"phases":[{"tool":"cc1plus","ms":23000,"mib":[156,583,893,1367]}]}
//! ```
//!
//! | field | meaning |
//! |---|---|
//! | `builds` | In the header: how many `files` each `package`'s build had, measured or not. |
//! | `package` | Absent if it is unknown. |
//! | `source` | The path within the project. For a link, the name of the output. |
//! | `kind` | `compile` or `link`. `model/unit/stored.rs` says how other commands are spelt. |
//! | `compiler`, `archs` | Family and version, and the GPU architectures if there are any. |
//! | `flags` | A digest of the flags that change memory. If it ends in `+gpu`, the figures are of GPU memory. |
//! | `source_size` | In bytes. Another size means an edited file. |
//! | `cut_short` | Present, and `true`, for a lower bound. |
//! | `largest_kib`, `cpu_ms` | The kernel's count of the largest process's peak, and of the processor time. Optional. |
//! | `phases` | Each step in turn: its `tool`, its `arch`, and its unpaused time in `ms`. |
//! | `mib` | In a phase: the highest memory in each of up to 64 equal slices of that time. |
//!
//! A file may have 256 MiB and 250,000 lines, a line 1,024 phases, and a phase 30 days and 4 TiB.
//! `document.rs` has the rules that all such files share. `fixtures/version-1.jsonl` is the fixture.

mod row;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::row::ProfileRow;
use super::document::{DocumentError, DocumentFormat, DocumentLine, DocumentProblem};
use crate::model::{Bytes, Record, UnitKind};

const FORMAT: DocumentFormat =
    DocumentFormat { name: "profile", version: 1, largest: Bytes::mib(256), most_lines: 250_000 };

/// At most one record for each unit. `to_string` gives the text of its file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// Each source's records are in the order of their units.
    by_source: BTreeMap<String, Vec<Record>>,
    /// How many sources each package's build had, measured or not.
    files: BTreeMap<Option<String>, usize>,
}

#[derive(Serialize, Deserialize)]
struct ProfileHeader {
    ramjob_profile: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    builds: Vec<BuildSize>,
}

#[derive(Serialize, Deserialize)]
struct BuildSize {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    package: Option<String>,
    files: usize,
}

impl Profile {
    pub fn read(path: impl AsRef<Path>) -> Result<Self, DocumentError> {
        let mut profile = Self::default();
        FORMAT.read(path.as_ref(), |line| profile.take(&line))?;
        Ok(profile)
    }

    /// Replaces the file atomically. A profile of a newer version is left intact.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), DocumentError> {
        FORMAT.write(path.as_ref(), &self.to_string())
    }

    /// Every record, in the order of their units.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.by_source.values().flatten()
    }

    /// The records of one source, with whatever compiler, architectures and flags.
    pub fn about(&self, source: &str) -> impl Iterator<Item = &Record> + use<'_> {
        self.by_source.get(portable(source)).into_iter().flatten()
    }

    /// The packages that the records name.
    pub fn packages(&self) -> BTreeSet<&str> {
        self.records().filter_map(|record| record.unit.package()).collect()
    }

    /// The part of the profile for one package. Given `None`, the part that names no package.
    pub fn of_package(&self, package: Option<&str>) -> Self {
        let mut part: Self =
            self.records().filter(|record| record.unit.package() == package).cloned().collect();
        if let Some(files) = self.files(package) {
            part.note_files(package, files);
        }
        part
    }

    /// How many sources a package's build had, if that was recorded.
    pub fn files(&self, package: Option<&str>) -> Option<usize> {
        self.files.get(&package.map(String::from)).copied()
    }

    /// Notes how many sources a package's build had. The largest count stays, since a later build may have
    /// had only a few files left to compile.
    pub fn note_files(&mut self, package: Option<&str>, files: usize) {
        let known = self.files.entry(package.map(String::from)).or_default();
        *known = files.min(FORMAT.most_lines).max(*known);
    }

    /// A profile with the same counts of files, and no measurements.
    pub fn only_counts(&self) -> Self {
        Self { by_source: BTreeMap::new(), files: self.files.clone() }
    }

    /// Takes in newer measurements, which replace those of the same units.
    pub fn merge(&mut self, newer: Self) {
        newer.files.iter().for_each(|(package, &files)| self.note_files(package.as_deref(), files));
        self.extend(newer.by_source.into_values().flatten());
    }

    fn take(&mut self, line: &DocumentLine<'_>) -> Result<(), DocumentProblem> {
        if line.is_header {
            for BuildSize { package, files } in line.parse::<ProfileHeader>()?.builds {
                if files > FORMAT.most_lines {
                    return Err(
                        line.refuse(format!("a build is past the limit of {} files", FORMAT.most_lines))
                    );
                }
                self.note_files(package.as_deref(), files);
            }
        } else {
            let row: ProfileRow = line.parse()?;
            row.check().map_err(|what| line.refuse(what))?;
            self.insert(row.into());
        }
        Ok(())
    }

    fn insert(&mut self, mut new: Record) {
        new.recording.phases.retain(|phase| !phase.kib.is_empty());
        if new.recording.phases.is_empty() || new.unit.kind == UnitKind::Preprocess {
            return;
        }
        new.unit.source = portable(&new.unit.source).to_owned();
        let records = self.by_source.entry(new.unit.source.clone()).or_default();
        match records.binary_search_by(|old| old.unit.cmp(&new.unit)) {
            // A compile that was cut short is a lower bound, so it replaces a measurement only if it went
            // higher.
            Ok(at) if new.recording.cut_short && new.recording.peak() <= records[at].recording.peak() => {}
            Ok(at) => records[at] = new,
            Err(at) => records.insert(at, new),
        }
    }
}

/// Reduces an absolute path, which a source outside any project has, to its file name.
fn portable(source: &str) -> &str {
    if source.starts_with('/') { source.rsplit('/').next().unwrap_or(source) } else { source }
}

/// Later records replace earlier ones of the same unit.
impl Extend<Record> for Profile {
    fn extend<I: IntoIterator<Item = Record>>(&mut self, records: I) {
        records.into_iter().for_each(|record| self.insert(record));
    }
}

impl FromIterator<Record> for Profile {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut profile = Self::default();
        profile.extend(records);
        profile
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let builds = self.files.iter().map(|(package, &files)| BuildSize { package: package.clone(), files });
        let header = ProfileHeader { ramjob_profile: FORMAT.version, builds: builds.collect() };
        writeln!(out, "{}", serde_json::to_string(&header).map_err(|_| fmt::Error)?)?;
        self.records().try_for_each(|record| {
            writeln!(out, "{}", serde_json::to_string(&ProfileRow::from(record)).map_err(|_| fmt::Error)?)
        })
    }
}
