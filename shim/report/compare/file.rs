//! What one side of a comparison knows of its files.

use std::collections::BTreeSet;

use jobserver_broker::model::{Bytes, Millis, Record, Unit, UnitKind};

use crate::console::{plain, shortened};

const LONGEST_NAME: usize = 100;

/// The earlier side of a comparison.
#[derive(Debug)]
pub struct ComparedBaseline {
    /// What to call it in messages, made safe to print.
    pub name: String,
    pub side: ComparedSide,
    /// The baseline has a log that is cut short or has damaged lines.
    pub is_damaged: bool,
}

/// The files of a profile, of a build, or of several builds that are taken as one.
#[derive(Debug, Default)]
pub struct ComparedSide {
    pub files: Vec<MeasuredFile>,
    /// The sources that were met but not measured, such as cache hits.
    pub unmeasured: BTreeSet<String>,
    /// The builds are all shards, which leave the links to the assembly.
    pub is_only_shards: bool,
}

impl ComparedSide {
    /// Whether the other side's `file` may belong to this side too, without having been measured here.
    pub fn has_skipped(&self, file: &MeasuredFile) -> bool {
        self.unmeasured.contains(&file.unit.source)
            || (self.is_only_shards && file.unit.kind == UnitKind::Link)
    }
}

/// One run of a compile or a link.
#[derive(Clone, Debug)]
pub struct MeasuredFile {
    /// `is_lean` is set if the run was lean.
    pub unit: Unit,
    /// The kernel's figure for the peak of the largest process.
    pub counted: Option<Bytes>,
    /// The peak to go by if there is no `counted`, which then comes from samples.
    pub sampled: Bytes,
    /// How many threads' steps are added up in `sampled`.
    pub threads: u32,
    pub cpu: Option<Millis>,
    /// The run was killed for its memory, so the file needs more than its peak.
    pub was_killed: bool,
}

impl MeasuredFile {
    /// The memory that the file needs on one thread, as well as it is known.
    pub fn peak(&self) -> Bytes {
        self.counted.unwrap_or(self.sampled)
    }

    /// The source, made safe to print.
    pub fn name(&self) -> String {
        plain(&self.unit.source)
    }

    /// [`Self::name`], shortened for use in a sentence.
    pub fn short_name(&self) -> String {
        shortened(&self.name(), LONGEST_NAME)
    }

    /// `a.cu 2.0 GiB`, or `a.cu over 2.0 GiB` if it was killed.
    pub fn with_peak(&self) -> String {
        format!("{} {}", self.short_name(), self.shown_peak())
    }

    /// The peak as text. It is rounded up to whole MiB, as in a profile.
    pub fn shown_peak(&self) -> String {
        let peak = Bytes::mib(self.peak().as_mib().ceil() as u64);
        format!("{}{peak}", if self.was_killed { "over " } else { "" })
    }
}

impl From<&Record> for MeasuredFile {
    fn from(Record { unit, recording, cost, .. }: &Record) -> Self {
        Self {
            unit: unit.clone(),
            counted: cost.map(|cost| cost.largest),
            sampled: recording.peak(),
            threads: 1,
            cpu: cost.map(|cost| cost.cpu).filter(|_| !recording.cut_short),
            was_killed: recording.cut_short,
        }
    }
}
