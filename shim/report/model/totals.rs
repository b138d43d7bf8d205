//! The figures that sum a build up.

use std::cmp::Reverse;

use jobserver_broker::model::{Bypass, Bytes, Outcome, Route};

use super::build::LoggedBuild;
use super::task::{LoggedTask, TaskKind};

/// Tasks count once each, from the moment they start.
pub struct Totals {
    pub compiles: usize,
    pub links: usize,
    pub commands: usize,
    pub failed: usize,
    pub unfinished: usize,
    pub adopted: usize,
    pub unwatched: usize,
    pub cache_hits: usize,
    pub other_shards: usize,
    pub pauses: usize,
    pub retries: usize,
    pub kernel_kills: usize,
    pub peak: Bytes,
    /// The budget at the peak. That dips while a process exits or a temporary file fills a tmpfs, so one
    /// that is below the peak gives way to the build's largest.
    pub budget: Option<Bytes>,
}

impl Totals {
    pub fn of(build: &LoggedBuild) -> Self {
        let tasks = |wanted: &dyn Fn(&LoggedTask) -> bool| started(build).filter(|task| wanted(task)).count();
        let bypassed = |wanted| build.bypassed.iter().filter(|(_, why)| *why == wanted).count();
        // A task can come and go between two samples.
        let peaks = build.tasks.iter().map(|task| task.peak).chain(build.fullest.map(|memory| memory.held));
        let peak = peaks.max().unwrap_or_default();
        let budget =
            build.fullest.map(|memory| if memory.budget < peak { build.most_budget } else { memory.budget });
        let limit = build.limit.as_ref().map(|limit| limit.size);
        Self {
            compiles: tasks(&|task| task.kind() == TaskKind::Compile),
            links: tasks(&|task| task.kind() == TaskKind::Link),
            commands: tasks(&|task| task.kind() == TaskKind::Command),
            failed: tasks(&LoggedTask::has_failed),
            unfinished: tasks(&|task| matches!(task.outcome(), None | Some(Outcome::Abandoned))),
            adopted: tasks(&|task| task.route == Route::Adopted && task.kind() != TaskKind::Command),
            unwatched: tasks(&|task| !task.is_measured()),
            cache_hits: bypassed(Bypass::CacheHit),
            other_shards: bypassed(Bypass::OtherShard),
            pauses: build.tasks.iter().map(|task| task.pauses).sum(),
            retries: build.tasks.iter().map(|task| task.retries).sum(),
            // A task may be in a cgroup of its own, whose kills the build's count leaves out.
            kernel_kills: build.kernel_kills.max(build.victims.len()),
            peak,
            budget: budget.filter(|&budget| budget >= Bytes::mib(1)).or(limit),
        }
    }

    pub fn compiled_nothing(&self) -> bool {
        self.compiles + self.cache_hits == 0
    }

    /// Such a run is no build, so nobody misses its compiles.
    pub fn ran_only_commands(&self) -> bool {
        self.commands > 0 && self.links == 0 && self.compiled_nothing()
    }
}

/// The tasks that got as far as starting.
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

pub fn out_of_memory(build: &LoggedBuild) -> impl Iterator<Item = &LoggedTask> {
    build.tasks.iter().filter(|task| task.outcome() == Some(Outcome::OutOfMemory))
}
