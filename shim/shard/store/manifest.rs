//! What a shard says that it did: its plan, every sharded unit that it met, and the files it hands over.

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
/// The version of the notes that are filed with the objects.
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
    /// Tells this run from every other, and is the name of its receipt in the store.
    pub run: String,
    pub plan: String,
    pub filter: Filter,
    #[serde(flatten)]
    pub globs: Globs,
    pub ccache: String,
    pub remote: bool,
    /// By which rule its objects can be shown to be reusable. Earlier releases had none that is sound.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub proof: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// A sharded unit, as one shard met it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShardedUnit {
    #[serde(flatten)]
    pub key: CompileKey,
    pub owner: u32,
    /// The name under which its object is filed in this shard's store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<String>,
    /// Why it cannot be handed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// Relative to the manifest.
    pub path: String,
    pub size: u64,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ManifestRow {
    Unit(ShardedUnit),
    File(Artifact),
    /// The last line counts the rows before it, so that no cut goes unnoticed.
    End(usize),
}

#[derive(Default)]
struct ManifestReader {
    manifest: Option<Manifest>,
    ended: bool,
}

impl Manifest {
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

/// Whether a later release wrote this manifest, which must then be left intact.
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
