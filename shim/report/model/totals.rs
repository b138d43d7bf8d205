//! The figures that sum a build up.

use std::cmp::Reverse;

use jobserver_broker::model::{Bypass, Bytes, Outcome, Route, UnitKind};

use super::build::LoggedBuild;
use super::task::LoggedTask;

/// A task counts once it has started, and only once, even if it was retried or suspended.
pub struct Totals {
    pub compiles: usize,
    pub links: usize,
    pub commands: usize,
    pub failed: usize,
    pub unfinished: usize,
    /// Compiles and links that went through no shim.
    pub adopted: usize,
    /// Tasks whose memory could not be measured.
    pub unwatched: usize,
    pub cache_hits: usize,
    pub other_shards: usize,
    pub pauses: usize,
    pub retries: usize,
    pub kernel_kills: usize,
    /// The most memory that the build's tasks used together.
    pub peak: Bytes,
    /// The budget at the moment of the peak. A budget leaves headroom below the limit, so the peak may exceed it.
    ///
    /// The budget dips briefly while a process exits, or while a temporary file fills a tmpfs. So if it was below the
    /// peak at that moment, this is the build's largest budget instead. `None` if no task has asked to run.
    pub budget: Option<Bytes>,
}

impl Totals {
    pub fn of(build: &LoggedBuild) -> Self {
        let tasks = |wanted: &dyn Fn(&LoggedTask) -> bool| started(build).filter(|task| wanted(task)).count();
        let bypassed = |wanted| build.bypassed.iter().filter(|(_, why)| *why == wanted).count();
        // A task can start and end between two samples, so each task's own peak counts too.
        let peaks = build.tasks.iter().map(|task| task.peak.max(task.most_used));
        let peaks = peaks.chain(build.fullest.map(|memory| memory.used));
        let peak = peaks.max().unwrap_or_default();
        let budget = build
            .fullest
            .map(|memory| if memory.budget < peak { build.largest_budget } else { memory.budget });
        Self {
            compiles: tasks(&|task| task.unit.kind == UnitKind::Compile),
            links: tasks(&|task| task.unit.kind == UnitKind::Link),
            commands: tasks(&|task| task.unit.kind == UnitKind::Command),
            failed: tasks(&LoggedTask::has_failed),
            unfinished: tasks(&|task| matches!(task.outcome(), None | Some(Outcome::Abandoned))),
            adopted: tasks(&|task| task.route == Route::Adopted && task.unit.kind != UnitKind::Command),
            unwatched: tasks(&|task| !task.is_measured()),
            cache_hits: bypassed(Bypass::CacheHit),
            other_shards: bypassed(Bypass::OtherShard),
            pauses: build.tasks.iter().map(|task| task.pauses).sum(),
            retries: build.tasks.iter().map(|task| task.retries).sum(),
            // A task may be in a cgroup of its own, and the count for the build's cgroup misses OOM kills there.
            kernel_kills: build.kernel_kills.max(build.victims.len()),
            peak,
            budget: budget.filter(|&budget| budget >= Bytes::mib(1)),
        }
    }

    pub fn compiled_nothing(&self) -> bool {
        self.compiles + self.cache_hits == 0
    }

    /// `true` for a run such as a test suite's, where the lack of compiles needs no warning.
    pub fn ran_only_commands(&self) -> bool {
        self.commands > 0 && self.links == 0 && self.compiled_nothing()
    }
}

/// The tasks that count in the totals.
pub fn started(build: &LoggedBuild) -> impl Iterator<Item = &LoggedTask> {
    build.tasks.iter().filter(|task| task.is_work() && task.started().is_some())
}

/// The measured tasks with the highest peaks, the highest first.
pub fn heaviest(build: &LoggedBuild, most: usize) -> Vec<&LoggedTask> {
    let measured = |task: &&LoggedTask| task.is_measured() && task.peak > Bytes::ZERO;
    let mut tasks: Vec<_> = started(build).filter(measured).collect();
    tasks.sort_by_key(|task| Reverse(task.peak));
    tasks.truncate(most);
    tasks
}

/// The tasks that ran longest, the longest first.
pub fn slowest(build: &LoggedBuild, most: usize) -> Vec<&LoggedTask> {
    let mut tasks: Vec<_> = started(build).collect();
    tasks.sort_by_cached_key(|task| Reverse(task.run_time(build.now)));
    tasks.truncate(most);
    tasks
}

pub fn out_of_memory(build: &LoggedBuild) -> impl Iterator<Item = &LoggedTask> {
    build.tasks.iter().filter(|task| task.outcome() == Some(Outcome::OutOfMemory))
}
