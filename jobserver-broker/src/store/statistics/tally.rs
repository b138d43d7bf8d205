//! The figures of `ramjob stats`, for one build or for many.

use serde::{Deserialize, Serialize};

use crate::model::Bytes;

/// The field names are those of the stored file and of `ramjob stats --json`: add to them, but change none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildTally {
    /// When the first call began, in seconds since 1970.
    pub since_unix_time: Option<u64>,
    /// Calls with no task and no cache hit, such as a make with nothing to do. They count nowhere else.
    pub idle_calls: u64,
    pub builds: u64,
    pub failed_builds: u64,
    /// Builds in which a task ran out of memory although ramjob was there.
    pub out_of_memory_builds: u64,
    pub compiles: u64,
    pub links: u64,
    pub commands: u64,
    pub cache_hits: u64,
    pub pauses: u64,
    pub retries: u64,
    /// Builds that are estimated to pass their memory limit without ramjob.
    pub over_limit_builds: u64,
    /// Those of `over_limit_builds` that succeeded.
    pub saved_builds: u64,
    /// The build whose estimated peak is the largest share of its limit.
    pub tightest: Option<PlainEstimate>,
}

/// What one build would have used without ramjob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlainEstimate {
    pub label: String,
    pub unix_time: u64,
    /// How many tasks are taken to run at once.
    pub width: u32,
    pub peak_bytes: Bytes,
    /// The most memory that the build's tasks could have had.
    pub limit_bytes: Bytes,
}

impl PlainEstimate {
    fn share(&self) -> f64 {
        self.peak_bytes.0 as f64 / self.limit_bytes.0.max(1) as f64
    }
}

impl BuildTally {
    pub(super) fn add(&mut self, other: &Self) {
        self.since_unix_time = self.since_unix_time.into_iter().chain(other.since_unix_time).min();
        for (sum, more) in [
            (&mut self.idle_calls, other.idle_calls),
            (&mut self.builds, other.builds),
            (&mut self.failed_builds, other.failed_builds),
            (&mut self.out_of_memory_builds, other.out_of_memory_builds),
            (&mut self.compiles, other.compiles),
            (&mut self.links, other.links),
            (&mut self.commands, other.commands),
            (&mut self.cache_hits, other.cache_hits),
            (&mut self.pauses, other.pauses),
            (&mut self.retries, other.retries),
            (&mut self.over_limit_builds, other.over_limit_builds),
            (&mut self.saved_builds, other.saved_builds),
        ] {
            *sum = sum.saturating_add(more);
        }
        let both = self.tightest.iter().chain(&other.tightest);
        self.tightest = both.max_by(|one, other| one.share().total_cmp(&other.share())).cloned();
    }
}
