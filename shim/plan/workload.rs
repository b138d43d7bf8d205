//! A measured build on a given machine, and the questions that the simulator answers about it.

use std::cmp::Reverse;
use std::time::Duration;

use jobserver_broker::model::{Bytes, Record, Unit, UnitKind};
use jobserver_broker::simulation::Estimate;
use jobserver_broker::store::Profile;

use crate::shard::plan::balance;

const MOST_SHARDS: usize = crate::shard::plan::shard_id::MOST_SHARDS as usize;
/// A file that needs more than this share of the memory may leave too little for the machine's other processes.
pub const TIGHT: f64 = 0.9;
/// To find the slowest shard, only this many of the heaviest shards are simulated.
const SHARDS_TRIED: usize = 3;

/// A build on one machine. The links are taken to start after the last compile has ended, and the other
/// commands, such as tests, after the last link.
pub struct Workload<'a> {
    pub compiles: Vec<&'a Record>,
    pub links: Vec<&'a Record>,
    pub commands: Vec<&'a Record>,
    pub memory: Bytes,
    pub cores: u32,
}

impl<'a> Workload<'a> {
    pub fn new(records: impl Iterator<Item = &'a Record>, memory: Bytes, cores: u32) -> Self {
        let mut build = Self { compiles: Vec::new(), links: Vec::new(), commands: Vec::new(), memory, cores };
        for record in records {
            match record.unit.kind {
                UnitKind::Compile | UnitKind::Preprocess => build.compiles.push(record),
                UnitKind::Link => build.links.push(record),
                UnitKind::Command => build.commands.push(record),
            }
        }
        build
    }

    /// The parts of the build, which run one after another.
    pub fn stages(&self) -> [&[&'a Record]; 3] {
        [&self.compiles, &self.links, &self.commands]
    }

    pub fn records(&self) -> impl Iterator<Item = &'a Record> {
        self.stages().into_iter().flatten().copied()
    }

    pub fn estimate(&self, records: &[&Record]) -> Estimate {
        Estimate::new(records, self.memory, self.cores)
    }

    pub fn fits(&self, record: &Record) -> bool {
        fits_alone(record, self.memory)
    }

    /// The widest `-j` at which the heaviest files can all peak at once. Without ramjob, a wider build survives only if
    /// the peaks happen to miss each other.
    pub fn safe_jobs(&self) -> u32 {
        let widest = |records: &[&Record]| {
            let mut peaks: Vec<_> = records.iter().map(|record| record.recording.peak()).collect();
            peaks.sort_unstable_by_key(|&peak| Reverse(peak));
            let mut sum = Bytes::ZERO;
            let overflows = |peak: &Bytes| {
                sum += *peak;
                sum > self.memory
            };
            peaks.iter().position(overflows).map_or(self.cores, |count| self.cores.min(count as u32))
        };
        self.stages().into_iter().map(widest).fold(self.cores, u32::min).max(1)
    }

    /// The time of the slowest of `count` shards, split by measured time.
    fn slowest_shard(&self, count: usize) -> Duration {
        let costs: Vec<_> = self.compiles.iter().map(|record| record.recording.length().0).collect();
        let mut shards = vec![Vec::new(); count];
        for (shard, &record) in balance(&costs, count).into_iter().zip(&self.compiles) {
            shards[shard].push(record);
        }
        let weight =
            |record: &&Record| record.recording.length().as_secs() * record.recording.peak().as_mib();
        shards.sort_by_cached_key(|shard| shard.iter().map(weight).sum::<f64>() as u64);
        // The shard with the longest file may be the slowest although it is light, so it is simulated too.
        let length = |shard: &&Vec<&Record>| shard.iter().map(|record| record.recording.length()).max();
        let tried = shards.iter().rev().take(SHARDS_TRIED).chain(shards.iter().max_by_key(length));
        tried.map(|shard| self.estimate(shard).scheduled().unwrap_or(Duration::MAX)).max().unwrap_or_default()
    }

    /// The fewest shards that meet the deadline, and the time of the slowest. If no number meets it, the largest
    /// possible number. One shard is known to be too few.
    pub fn shards(&self, deadline: Duration) -> (usize, Duration) {
        let most = self.compiles.len().clamp(1, MOST_SHARDS);
        let (mut too_few, mut enough) = (1, (most, self.slowest_shard(most)));
        while enough.1 <= deadline && enough.0 > too_few + 1 {
            // The count doubles until it is enough, and then a binary search follows.
            let count = (2 * too_few).min(too_few.midpoint(enough.0));
            match self.slowest_shard(count) {
                time if time <= deadline => enough = (count, time),
                _ => too_few = count,
            }
        }
        enough
    }
}

/// The part of `profile` that a build in `memory` runs, with one record of host memory for each task. A task that was
/// also measured with the flags that save memory counts in that form only if it does not fit otherwise.
pub fn one_for_each_task(profile: &Profile, memory: Bytes) -> Profile {
    let is_run = |record: &&Record| {
        let twin_unit = Unit { is_lean: !record.unit.is_lean, ..record.unit.clone() };
        match profile.about(&record.unit.source).find(|other| other.unit == twin_unit) {
            Some(usual) if record.unit.is_lean => !fits_alone(usual, memory),
            Some(_) => fits_alone(record, memory),
            None => true,
        }
    };
    let mut tasks = profile.only_counts();
    tasks.extend(profile.records().filter(|record| !record.unit.is_on_gpu).filter(is_run).cloned());
    tasks
}

/// A file that was killed when it was measured needs more than its recorded peak, so it gets a margin.
fn fits_alone(record: &Record, memory: Bytes) -> bool {
    record.recording.peak() <= memory.scaled(if record.recording.cut_short { TIGHT } else { 1.0 })
}

/// The least memory in which a file fits. It is rounded up to the digits that are printed, which are whole MiB or
/// tenths of a GiB, so that the printed size is enough.
pub fn least_memory(record: &Record) -> Bytes {
    let mib = record.recording.peak().as_mib() / if record.recording.cut_short { TIGHT } else { 1.0 };
    let rounded = if mib <= 1023.0 { mib.ceil().max(1.0) } else { (mib / 102.4).ceil() * 102.4 };
    Bytes::mib(rounded.ceil() as u64)
}
