//! What a build leaves in history about GPU tasks that cannot be retried, so that their second run works.
//!
//! A pool's workers share one name, and any of them may get the largest job. So history keeps the largest worker's
//! peak, although a pool ends its workers by a signal. A worker that runs out of memory tells only its parent, and how
//! much it wanted is never seen. So if the build fails, workers that were crowded are taken to have run out.

use std::collections::BTreeMap;

use crate::model::{Bytes, GpuUse, Millis, Outcome, Phase, Record, Recording, Unit};
use crate::tuning::gpu::BARE_CONTEXT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuildEnd {
    Passed,
    Failed,
    Interrupted,
}

#[derive(Default)]
struct EndedWorkers {
    largest: Option<Recording>,
    /// Some worker has not exited by itself with status 0, so its largest job may have been still to come.
    was_cut_short: bool,
    was_crowded: bool,
    peak: Bytes,
}

#[derive(Default)]
pub struct PoolRecords(BTreeMap<Unit, EndedWorkers>);

impl PoolRecords {
    /// Takes a worker that has ended.
    pub fn add(&mut self, unit: Unit, usage: &GpuUse, recording: Option<Recording>, outcome: Outcome) {
        let pool = self.0.entry(unit).or_default();
        pool.largest = pool.largest.take().into_iter().chain(recording).max_by_key(Recording::peak);
        pool.was_cut_short |= outcome != Outcome::Succeeded;
        pool.was_crowded |= usage.was_crowded;
        pool.peak = pool.peak.max(if usage.is_measured { usage.peak } else { Bytes::ZERO });
    }

    /// The name of a pool whose workers have been crowded.
    pub fn crowded(&self) -> Option<&str> {
        self.0.iter().find(|(_, pool)| pool.was_crowded).map(|(unit, _)| unit.source.as_str())
    }

    /// The records to save, in this order.
    pub fn into_records(self, end: BuildEnd) -> impl Iterator<Item = Record> {
        self.0.into_iter().flat_map(move |(unit, pool)| {
            // A worker that has got no job, or only small ones, says nothing of the pool's size.
            let is_a_real_size = pool.peak > BARE_CONTEXT && !pool.was_cut_short;
            let whole = pool.largest.filter(|_| end == BuildEnd::Passed || is_a_real_size);
            let bound = (end == BuildEnd::Failed && pool.was_crowded).then(|| lower_bound(pool.peak));
            let record = move |recording| Record {
                unit: unit.clone(),
                source_size: 0,
                recording,
                cost: None,
                output: None,
            };
            whole.into_iter().chain(bound).map(record)
        })
    }
}

/// A peak of zero would mean that the task uses no GPU.
fn lower_bound(peak: Bytes) -> Recording {
    let kib = u32::try_from(peak.max(Bytes::mib(1)).0.div_ceil(1024)).unwrap_or(u32::MAX);
    let phase = Phase { tool: "gpu".into(), arch: None, length: Millis(0), kib: vec![kib] };
    Recording { phases: vec![phase], cut_short: true }
}
