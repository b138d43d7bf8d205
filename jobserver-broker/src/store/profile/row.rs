//! A record as a profile spells it. Memory is in whole MiB, which keeps files and diffs small.

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Cost, Millis, Phase, Record, Recording, StoredKind, StoredUnit};

const MOST_MIB: u32 = u32::MAX / 1024;
const LONGEST_PHASE: Millis = Millis(30 * 24 * 3600 * 1000);
const MOST_PHASES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct ProfileRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    package: Option<String>,
    source: String,
    kind: StoredKind,
    compiler: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    archs: Vec<String>,
    flags: String,
    source_size: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cut_short: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    largest_kib: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cpu_ms: Option<Millis>,
    phases: Vec<PhaseRow>,
}

#[derive(Serialize, Deserialize)]
struct PhaseRow {
    tool: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arch: Option<String>,
    ms: Millis,
    mib: Vec<u32>,
}

impl ProfileRow {
    /// Refuses figures that no compile has, so that no later sum can overflow.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.phases.len() > MOST_PHASES {
            Err("it is past the limit of 1024 phases")
        } else if self.phases.iter().any(|phase| phase.ms > LONGEST_PHASE) {
            Err("a phase is past the limit of 30 days")
        } else if self.phases.iter().flat_map(|phase| &phase.mib).any(|&mib| mib > MOST_MIB) {
            Err("a phase is past the limit of 4 TiB")
        } else {
            Ok(())
        }
    }
}

impl From<&Record> for ProfileRow {
    fn from(Record { unit, source_size, recording, cost, output: _ }: &Record) -> Self {
        let StoredUnit { source, kind, compiler, archs, flags, package } = unit.clone().into();
        let stretch = |phase: &Phase| PhaseRow {
            tool: phase.tool.clone(),
            arch: phase.arch.clone(),
            ms: phase.length.min(LONGEST_PHASE),
            mib: phase.kib.iter().map(|kib| kib.div_ceil(1024).min(MOST_MIB)).collect(),
        };
        let phases = recording.phases.iter().take(MOST_PHASES).map(stretch).collect();
        let (source_size, cut_short) = (*source_size, recording.cut_short);
        let largest_kib = cost.and_then(|cost| u32::try_from(cost.largest.0 >> 10).ok());
        let cpu_ms = cost.map(|cost| cost.cpu);
        Self {
            package,
            source,
            kind,
            compiler,
            archs,
            flags,
            source_size,
            cut_short,
            largest_kib,
            cpu_ms,
            phases,
        }
    }
}

impl From<ProfileRow> for Record {
    fn from(row: ProfileRow) -> Self {
        let ProfileRow {
            package, source, kind, compiler, archs, flags, source_size, cut_short, phases, ..
        } = row;
        let cost = |(kib, cpu): (u32, _)| Cost { largest: Bytes::kib(kib.into()), cpu };
        let phase = |PhaseRow { tool, arch, ms, mib }| Phase {
            tool,
            arch,
            length: ms,
            kib: thinned(&mib).map(|mib| mib.saturating_mul(1024)).collect(),
        };
        Self {
            unit: StoredUnit { source, kind, compiler, archs, flags, package }.into(),
            source_size,
            recording: Recording { phases: phases.into_iter().map(phase).collect(), cut_short },
            cost: row.largest_kib.zip(row.cpu_ms).map(cost),
            output: None,
        }
    }
}

/// Reduces `figures` to at most [`Phase::MOST_SLICES`], by keeping the highest in each equal slice.
fn thinned(figures: &[u32]) -> impl Iterator<Item = u32> {
    let slices = figures.len().min(Phase::MOST_SLICES);
    (0..slices).filter_map(move |slice| {
        figures[slice * figures.len() / slices..(slice + 1) * figures.len() / slices].iter().copied().max()
    })
}
