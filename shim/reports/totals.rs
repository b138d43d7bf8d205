//! The figures that sum a build up.

use std::cmp::Reverse;

use jobserver_broker::event::{Bypass, Outcome, Route};
use jobserver_broker::quantity::Bytes;
use jobserver_broker::unit::Kind;

use super::build::Build;
use super::job::Job;

/// Compiles and links count once each, from the moment they start.
pub struct Totals {
    pub compiles: usize,
    pub links: usize,
    pub failed: usize,
    pub unfinished: usize,
    pub adopted: usize,
    pub unwatched: usize,
    pub cache_hits: usize,
    pub other_shards: usize,
    pub pauses: usize,
    pub retries: usize,
    pub peak: Bytes,
    /// The budget at the peak. That dips while a process exits or a temporary file fills a tmpfs, so one
    /// that is below the peak gives way to the build's largest.
    pub budget: Option<Bytes>,
}

impl Totals {
    pub fn of(build: &Build) -> Self {
        let jobs = |wanted: &dyn Fn(&Job) -> bool| started(build).filter(|job| wanted(job)).count();
        let bypassed = |wanted| build.bypassed.iter().filter(|(_, why)| *why == wanted).count();
        // A job can come and go between two samples.
        let peaks = build.jobs.iter().map(|job| job.peak).chain(build.fullest.map(|memory| memory.held));
        let peak = peaks.max().unwrap_or_default();
        let budget =
            build.fullest.map(|memory| if memory.budget < peak { build.most_budget } else { memory.budget });
        let limit = build.limit.as_ref().map(|limit| limit.size);
        Self {
            compiles: jobs(&|job| job.unit.kind == Kind::Compile),
            links: jobs(&|job| job.unit.kind == Kind::Link),
            failed: jobs(&|job| matches!(job.outcome(), Some(Outcome::Failed | Outcome::OutOfMemory))),
            unfinished: jobs(&|job| matches!(job.outcome(), None | Some(Outcome::Abandoned))),
            adopted: jobs(&|job| job.route == Route::Adopted),
            unwatched: jobs(&|job| job.route == Route::Unwatched),
            cache_hits: bypassed(Bypass::CacheHit),
            other_shards: bypassed(Bypass::OtherShard),
            pauses: build.jobs.iter().map(|job| job.pauses).sum(),
            retries: build.jobs.iter().map(|job| job.retries).sum(),
            peak,
            budget: budget.filter(|&budget| budget >= Bytes::mib(1)).or(limit),
        }
    }

    pub fn compiled_nothing(&self) -> bool {
        self.compiles + self.cache_hits == 0
    }
}

/// The compiles and links that got as far as starting.
pub fn started(build: &Build) -> impl Iterator<Item = &Job> {
    build.jobs.iter().filter(|job| job.is_work() && job.started().is_some())
}

/// The measured compiles and links with the highest peaks, the highest first.
pub fn heaviest(build: &Build, most: usize) -> Vec<&Job> {
    let measured = |job: &&Job| job.route != Route::Unwatched && job.peak > Bytes::ZERO;
    let mut jobs: Vec<_> = started(build).filter(measured).collect();
    jobs.sort_by_key(|job| Reverse(job.peak));
    jobs.truncate(most);
    jobs
}

pub fn out_of_memory(build: &Build) -> impl Iterator<Item = &Job> {
    build.jobs.iter().filter(|job| job.outcome() == Some(Outcome::OutOfMemory))
}
