//! What to do about a build that died, swapped or was slow.
//!
//! Advice comes in one order: less parallelism, then shards, and more memory only for a single file that
//! cannot fit. It never suggests dropping a GPU architecture.

use jobserver_broker::model::{Binding, Bytes, CeilingOrigin, LimitOrigin, Route};

use super::build::LoggedBuild;
use super::task::LoggedTask;
use super::totals::{self, Totals};
use crate::console::plain;

const SHARDS: &str = "split the build across machines with --shard M/N";

/// A task that the kernel killed for good: what happened, and what to change.
pub fn out_of_memory(task: &LoggedTask) -> String {
    let step = task.step.as_ref().map(|step| format!(" in {step}")).unwrap_or_default();
    let limit = task.fatal_limit.as_ref();
    let against = limit.map(|limit| plain(&format!("; the limit is {limit}")));
    let remedy = if task.unit.is_command() && task.route != Route::Shim {
        let first = if task.had_company { "start fewer such commands at once" } else { "raise the limit" };
        format!("It may run only once: {first}, or give it fewer threads, if it has any")
    } else if task.had_company && matches!(task.route, Route::Once | Route::Adopted) {
        format!("It could not be retried alone: lower --jobs, and if that is too slow, {SHARDS}")
    } else if task.threads > 1 {
        format!("It ran {} nvcc threads: set nvcc_threads to 1", task.threads)
    } else if limit.is_some_and(|limit| matches!(limit.origin, LimitOrigin::Cgroup(_))) {
        "It does not fit even alone: raise that limit (for Docker, --memory) or add swap".to_owned()
    } else {
        "It does not fit even alone: free some memory, add swap or use a machine with more".to_owned()
    };
    format!(
        "{} ran out of memory{step} at {}{}. {remedy}",
        task.name(),
        task.peak,
        against.unwrap_or_default()
    )
}

/// For a build that swapped.
pub fn swapping(build: &LoggedBuild) -> String {
    let widest = build.machine.widest_while_swapping;
    if !build.machine.swapped_while_parallel {
        "One file alone needs more memory than there is, so only more memory avoids the swap".to_owned()
    } else if widest > 1 {
        let threaded = build.tasks.iter().any(|task| task.threads > 1);
        let first = if threaded { "Set nvcc_threads to 1, or lower" } else { "Lower" };
        format!(
            "{first} --budget or --jobs (swap grew at a width of {widest}); if that is too slow, {SHARDS}"
        )
    } else {
        "Swap grew while no compile ran: lower the parallelism of the build's other steps".to_owned()
    }
}

/// For a build that a typed number held back.
pub fn ceiling(build: &LoggedBuild) -> Option<String> {
    let held = build.time_bound_by(Binding::Ceiling);
    let name = match &build.header.ceiling {
        Some(ceiling) => plain(&format!("A ceiling of {ceiling}")),
        None => "A typed -j or MAX_JOBS".to_owned(),
    };
    // The broker sees only that the ceiling was reached, which with so few files costs nothing.
    let had_more = Totals::of(build).compiles
        > build.header.ceiling.as_ref().map_or(build.widest, |it| it.jobs as usize);
    let origin = build.header.ceiling.as_ref().map(|ceiling| &ceiling.origin);
    let is_variable = matches!(origin, Some(CeilingOrigin::MaxJobs | CeilingOrigin::CmakeLevel));
    let remedy = if is_variable { "remove it, or override it with --jobs" } else { "remove it, or raise it" };
    (held.0 > 0 && had_more).then(|| format!("{name} held the build back for {held}; {remedy}"))
}

/// For a build whose makefile ran serially beside idle cores.
pub fn serial_make(build: &LoggedBuild) -> Option<String> {
    let width = build
        .header
        .ceiling
        .as_ref()
        .map_or(build.header.cores, |ceiling| ceiling.jobs.min(build.header.cores));
    let had_work = Totals::of(build).compiles > 1 || build.now.0 >= 500;
    (build.has_serial_make && had_work && build.widest.max(1) < width as usize).then(|| {
        "make ran one recipe at a time, and left cores idle; if its makefile is safe in parallel, pass -j to make, or --parallel-make to ramjob".into()
    })
}

/// Everything worth trying, the most pressing first.
pub fn all(build: &LoggedBuild) -> Vec<String> {
    let mut advice: Vec<_> = totals::out_of_memory(build).map(out_of_memory).collect();
    if swapped_for_want_of_memory(build) {
        advice.push(swapping(build));
    }
    // A build that was short of memory is not also told to go faster.
    if advice.is_empty() {
        advice.extend(serial_make(build).or_else(|| ceiling(build)).or_else(|| speed(build)));
    }
    advice
}

/// The kernel also swaps idle pages out with memory to spare, which calls for no change.
pub fn swapped_for_want_of_memory(build: &LoggedBuild) -> bool {
    let scarce = build.limit.as_ref().map_or(Bytes(u64::MAX), |limit| limit.size.scaled(0.25));
    build.machine.worst.is_some_and(|worst| worst.swap > Bytes::ZERO && worst.available < scarce)
}

/// Shards take minutes to set up, so they are no advice for a shorter build.
fn speed(build: &LoggedBuild) -> Option<String> {
    let [memory, cores] = [Binding::Memory, Binding::Cores].map(|by| build.time_bound_by(by));
    let limit = if memory > cores { "Memory was" } else { "The cores were" };
    let share = memory.max(cores).as_secs() / build.now.as_secs();
    (build.now.as_secs() >= 600.0 && memory.0 + cores.0 > build.now.0 / 2).then(|| {
        format!("{limit} the limit for {:.0}% of the time; to finish sooner, {SHARDS}", share * 100.0)
    })
}
