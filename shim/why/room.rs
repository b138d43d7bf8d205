//! How much memory a compile may use before ramjob stops it.

use std::time::{Duration, Instant};

use jobserver_broker::model::{Bytes, Limit};
use jobserver_broker::store::{StateDir, event_log};
use platform::memory::Limits;

use crate::report::model::FollowedLog;

/// The share of the free memory that a compile may use. The rest covers its growth between two samples.
const USABLE_SHARE: f64 = 0.9;
/// The user is told if other programs use this share of the limit.
const NOTABLE_OTHERS: f64 = 0.2;
/// How long a reading of the running builds' logs is trusted.
const LOGS_PERIOD: Duration = Duration::from_secs(1);

pub struct CompileRoom {
    /// The user's `--budget`, which takes the place of the free memory.
    budget: Option<Limit>,
    /// The most that has been usable so far. It never falls, so that all experiments are stopped at the same size.
    most: Bytes,
    /// What is usable if the running builds make way, and when that was read.
    with_builds: Option<(Bytes, Instant)>,
}

/// Why a compile was stopped.
pub struct MemoryShortage {
    pub limit: Limit,
    /// What other programs use of the limit. `None` if that is little.
    pub others_use: Option<Bytes>,
}

impl CompileRoom {
    pub fn new(budget: Option<Limit>) -> Self {
        Self { budget, most: Bytes::ZERO, with_builds: None }
    }

    /// The free memory is read again before the answer is no, since other programs may have ended. What ramjob's other
    /// builds use counts as free: the scheduler makes them and this compile take turns.
    pub fn allows(&mut self, used: Bytes) -> bool {
        if let Some(budget) = &self.budget {
            return used <= budget.size;
        }
        if used > self.most {
            self.most = self.most.max(usable(used));
        }
        if used <= self.most
            || self.with_builds.is_some_and(|(room, read_at)| used <= room && read_at.elapsed() < LOGS_PERIOD)
        {
            return true;
        }
        let room = usable(used + used_by_builds());
        self.with_builds = Some((room, Instant::now()));
        used <= room
    }

    /// To be asked once the compile has been stopped, and its memory is free again.
    pub fn shortage(&self) -> Option<MemoryShortage> {
        if let Some(budget) = self.budget.clone() {
            return Some(MemoryShortage { limit: budget, others_use: None });
        }
        let reading = Limits::own().tightest()?;
        let others = reading.used - used_by_builds();
        let is_notable = others >= reading.limit.size.scaled(NOTABLE_OTHERS);
        Some(MemoryShortage { limit: reading.limit, others_use: is_notable.then_some(others) })
    }
}

/// What a compile may use, if the memory that `compilers` use now is also to be had.
fn usable(compilers: Bytes) -> Bytes {
    let Some(reading) = Limits::own().tightest() else { return Bytes(u64::MAX) };
    let compilers = if reading.limit.origin.is_polled() { Bytes::ZERO } else { compilers };
    (reading.available() + compilers).min(reading.limit.size).scaled(USABLE_SHARE)
}

/// The memory of the running builds' tasks. `ramjob why` has no log, so its own compile is not among them.
fn used_by_builds() -> Bytes {
    let logs = StateDir::locate().into_iter().flat_map(|state| event_log::logs(&state));
    let used_in = |log: FollowedLog| {
        log.build.tasks.iter().filter(|task| task.state.uses_memory()).map(|task| task.used).sum::<Bytes>()
    };
    logs.filter(|path| event_log::is_live(path))
        .filter_map(|path| {
            let log = FollowedLog::open(&path).and_then(|mut log| log.catch_up().map(|()| log));
            log.inspect_err(|error| log::debug!("a running build is not counted: {error:#}")).ok()
        })
        .map(used_in)
        .sum()
}
