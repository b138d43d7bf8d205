//! A profile carries measurements to other machines. It is a small, sorted file with one unit a line,
//! and no path of the machine that made it.

mod row;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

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
}

impl Profile {
    pub fn read(path: impl AsRef<Path>) -> Result<Self, DocumentError> {
        let mut profile = Self::default();
        FORMAT.read(path.as_ref(), |line| profile.take(&line))?;
        Ok(profile)
    }

    /// Replaces the file at one stroke. A profile of a newer version is left intact.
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

    /// The packages that its records name.
    pub fn packages(&self) -> BTreeSet<&str> {
        self.records().filter_map(|record| record.unit.package()).collect()
    }

    /// The records of one package, or those that name none.
    pub fn of_package(&self, package: Option<&str>) -> Self {
        self.records().filter(|record| record.unit.package() == package).cloned().collect()
    }

    /// Takes in newer measurements, which replace those of the same units.
    pub fn merge(&mut self, newer: Self) {
        self.extend(newer.by_source.into_values().flatten());
    }

    fn take(&mut self, line: &DocumentLine<'_>) -> Result<(), DocumentProblem> {
        if !line.is_header {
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
            // A compile that was cut short is a lower bound: it is news only if it went higher.
            Ok(at) if new.recording.cut_short && new.recording.peak() <= records[at].recording.peak() => {}
            Ok(at) => records[at] = new,
            Err(at) => records.insert(at, new),
        }
    }
}

/// A source that belongs to no project goes by its file name alone.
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
        writeln!(out, "{{\"ramjob_profile\":{}}}", FORMAT.version)?;
        self.records().try_for_each(|record| {
            writeln!(out, "{}", serde_json::to_string(&ProfileRow::from(record)).map_err(|_| fmt::Error)?)
        })
    }
}
