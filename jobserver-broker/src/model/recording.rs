//! A task's memory over time, as history stores it.

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::cost::Cost;
use super::quantity::Millis;
use super::unit::Unit;

/// The memory of one step over time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    /// `cc1plus`, `cudafe++`, `cicc`, `ptxas`, `ld` and so on.
    pub tool: String,
    /// The architecture that the tool works on, if it names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    /// Time spent unpaused.
    #[serde(rename = "ms")]
    pub length: Millis,
    /// `length` is cut into equal slices, and this is the highest memory in each, in KiB.
    pub kib: Vec<u32>,
}

impl Phase {
    /// The most slices that a recorded phase has.
    pub const MOST_SLICES: usize = 64;

    pub fn peak(&self) -> Bytes {
        Bytes::kib(self.kib.iter().copied().max().unwrap_or(0).into())
    }
}

/// A task's steps, in the order in which they would run on one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    pub phases: Vec<Phase>,
    /// The attempt was killed for its memory or has not ended yet, so the peak and the length are only lower
    /// bounds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
}

impl Recording {
    pub fn peak(&self) -> Bytes {
        self.phases.iter().map(Phase::peak).max().unwrap_or_default()
    }

    /// The one figure that the summary, the reports and `ramjob profile show` give for a task: the peak of its largest
    /// step, with its driver. That does not depend on how many steps ran side by side. It is rounded up to whole MiB,
    /// as a profile stores it.
    pub fn stated_peak(&self) -> Bytes {
        Bytes::mib(self.peak().0.div_ceil(Bytes::mib(1).0))
    }

    pub fn length(&self) -> Millis {
        Millis(self.phases.iter().fold(0, |sum, phase| sum.saturating_add(phase.length.0)))
    }
}

/// What history or a profile knows of one unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub unit: Unit,
    /// The source's size in bytes when it was measured: another size means an edited file.
    pub source_size: u64,
    pub recording: Recording,
    /// `None` for a command, for a task that had no shim, and in the records of earlier releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// A digest of the output's path, or of the working directory if the call names no output. Profiles leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<u64>,
}

impl Record {
    /// Picks from one source's `records` those that can guide `unit`, and relabels them with the unit's
    /// package.
    ///
    /// The records of the unit's own package are used if there are any. Otherwise a record that names no
    /// package, as older history never does, serves any unit. And a unit whose package is unknown takes any
    /// record.
    pub fn telling_of(unit: &Unit, mut records: Vec<Self>) -> Vec<Self> {
        records.retain(|record| record.unit.kind == unit.kind);
        let has_own = records.iter().any(|record| record.unit.package() == unit.package());
        records.retain(|record| match (record.unit.package(), unit.package()) {
            (None, Some(_)) | (Some(_), None) => !has_own,
            (theirs, ours) => theirs == ours,
        });
        let adopt = |record: Self| {
            // A file of another package may serve as a guide, but it is not an earlier build of this file.
            let cost = record.cost.filter(|_| record.unit.package == unit.package);
            Self { unit: Unit { package: unit.package.clone(), ..record.unit }, cost, ..record }
        };
        records.into_iter().map(adopt).collect()
    }
}
