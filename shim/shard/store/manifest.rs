//! A shard's manifest: its plan, every sharded unit that it met, and the files that it delivers.
//!
//! The file has one JSON value on each line: the header, then the units and the files, and last a count of those
//! rows. A shard writes its manifest only if it succeeds.

use std::path::{Component, Path};

use anyhow::Result;
use jobserver_broker::model::Bytes;
use jobserver_broker::store::{DocumentFormat, DocumentLine, DocumentProblem};
use serde::{Deserialize, Serialize};

use super::key::CompileKey;
use crate::shard::plan::{Filter, Globs, ShardId};

pub const FILE_NAME: &str = "manifest.jsonl";
const FORMAT: DocumentFormat =
    DocumentFormat { name: "manifest", version: 1, largest: Bytes::mib(64), most_lines: 250_000 };
/// The version of the record of inputs that is stored with each object. A shard with another version still opens,
/// and its measurements are merged. But its files are compiled again, without counting against `min_reuse`.
pub const PROOF: u32 = 1;
const MOST_GLOBS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub header: ManifestHeader,
    pub units: Vec<ShardedUnit>,
    pub files: Vec<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestHeader {
    pub shard: ShardId,
    /// An id that tells this run from every other. It is also the name of the run's receipt in the store.
    pub run: String,
    /// The digest of the plan. Empty under `shard_filter = source`.
    pub plan: String,
    pub filter: Filter,
    #[serde(flatten)]
    pub globs: Globs,
    /// ccache's version.
    pub ccache: String,
    /// Whether the objects are in remote storage, and not in the shard's folder.
    pub remote: bool,
    /// The [`PROOF`] of the release that made the shard. Releases that wrote no such field recorded too little.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub proof: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// A compile that the globs select, as one shard met it. Every shard lists the other shards' compiles too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShardedUnit {
    #[serde(flatten)]
    pub key: CompileKey,
    /// The shard that the plan gives the compile to.
    pub owner: u32,
    /// The name under which the object is stored, if this shard has stored it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<String>,
    /// Why the object cannot be handed over, as a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// A file in the shard's folder, with what is needed to notice that it is damaged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// The path from the shard's folder, with forward slashes.
    pub path: String,
    pub size: u64,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ManifestRow {
    Unit(ShardedUnit),
    File(Artifact),
    /// The last line. It counts the rows before it, so that a cut or a lost line is noticed.
    End(usize),
}

#[derive(Default)]
struct ManifestReader {
    manifest: Option<Manifest>,
    ended: bool,
}

impl Manifest {
    /// The error is a message that says what is wrong with the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut reader = ManifestReader::default();
        FORMAT.read(path, |line| reader.take(&line)).map_err(|error| error.problem.to_string())?;
        reader.finish()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(FORMAT.write(path, &self.text()?)?)
    }

    fn text(&self) -> Result<String> {
        #[derive(Serialize)]
        struct First<'a> {
            ramjob_manifest: u64,
            #[serde(flatten)]
            header: &'a ManifestHeader,
        }
        let mut text =
            serde_json::to_string(&First { ramjob_manifest: FORMAT.version, header: &self.header })? + "\n";
        let rows = self
            .units
            .iter()
            .cloned()
            .map(ManifestRow::Unit)
            .chain(self.files.iter().cloned().map(ManifestRow::File));
        for row in rows.chain([ManifestRow::End(self.units.len() + self.files.len())]) {
            text += &(serde_json::to_string(&row)? + "\n");
        }
        Ok(text)
    }
}

/// Whether a later release of ramjob wrote the manifest at `path`. Such a manifest must be left intact.
pub fn is_newer(path: &Path) -> bool {
    FORMAT.read(path, |_| Ok(())).is_err_and(|error| matches!(error.problem, DocumentProblem::Newer { .. }))
}

impl ManifestReader {
    fn take(&mut self, line: &DocumentLine<'_>) -> Result<(), DocumentProblem> {
        let Some(manifest) = &mut self.manifest else {
            let header: ManifestHeader = line.parse()?;
            ShardId::new(header.shard.index, header.shard.count)
                .map_err(|error| line.refuse(error.to_string()))?;
            if header.globs.include.len() + header.globs.exclude.len() > MOST_GLOBS {
                return Err(line.refuse(format!("it is past the limit of {MOST_GLOBS} patterns")));
            }
            self.manifest = Some(Manifest { header, units: Vec::new(), files: Vec::new() });
            return Ok(());
        };
        let stays_inside =
            |path: &str| Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        match line.parse()? {
            _ if self.ended => return Err(line.refuse("it follows the end")),
            ManifestRow::Unit(unit) => manifest.units.push(unit),
            ManifestRow::File(file) if stays_inside(&file.path) => manifest.files.push(file),
            ManifestRow::File(_) => return Err(line.refuse("it names a file outside the shard")),
            ManifestRow::End(rows) if rows == manifest.units.len() + manifest.files.len() => {
                self.ended = true
            }
            ManifestRow::End(_) => return Err(line.refuse("lines are missing before it")),
        }
        Ok(())
    }

    fn finish(self) -> Result<Manifest, String> {
        self.manifest.filter(|_| self.ended).ok_or_else(|| "it is cut off before its last line".into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FIXTURE: &str = include_str!("fixtures/manifest-1.jsonl");

    fn scan(bytes: &[u8]) -> Result<Manifest, String> {
        let mut reader = ManifestReader::default();
        FORMAT.scan(bytes, |line| reader.take(&line)).map_err(|problem| problem.to_string())?;
        reader.finish()
    }

    #[test]
    fn version_1_is_read_and_written_back_unchanged() {
        let manifest = scan(FIXTURE.as_bytes()).unwrap();
        assert_eq!(manifest.header.shard, ShardId { index: 2, count: 3 });
        assert_eq!(
            manifest.units.iter().map(|unit| unit.parcel.is_some()).collect::<Vec<_>>(),
            [true, false, false]
        );
        assert_eq!(manifest.text().unwrap(), FIXTURE);
    }

    #[test]
    fn every_cut_and_every_lost_line_is_noticed() {
        for length in 0..FIXTURE.len() - 1 {
            assert!(scan(&FIXTURE.as_bytes()[..length]).is_err(), "{length}");
        }
        for line in FIXTURE.lines() {
            assert!(scan(FIXTURE.replace(line, "").as_bytes()).is_err(), "{line}");
        }
    }

    #[test]
    fn it_cannot_point_outside_its_folder_or_its_count() {
        for (from, to) in [("objects/", "../"), ("objects/", "/"), ("\"index\":2", "\"index\":4")] {
            assert!(scan(FIXTURE.replace(from, to).as_bytes()).is_err(), "{to}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_manifest_is_refused_in_one_line_or_survives_a_round_trip(
            edits in prop::collection::vec((0..FIXTURE.len(), 0..4usize, any::<u8>()), 1..4),
        ) {
            let mut bytes = FIXTURE.as_bytes().to_vec();
            for (at, width, byte) in edits {
                bytes.splice(at.min(bytes.len())..(at + width).min(bytes.len()), [byte]);
            }
            match scan(&bytes) {
                Ok(manifest) => prop_assert_eq!(scan(manifest.text().unwrap().as_bytes()), Ok(manifest)),
                Err(error) => prop_assert!(!error.contains(char::is_control), "{}", error),
            }
        }
    }
}
