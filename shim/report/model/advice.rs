//! Advice for a build that ran out of memory, swapped or was slow.
//!
//! Advice always comes in the same order: less parallelism, then shards, and more memory only for a single file that
//! cannot fit. It never suggests dropping a GPU architecture.
//!
//! A ceiling or a serial make may be intended, so ramjob obeys it, and only says what it has cost.

use jobserver_broker::model::{Binding, Bytes, CeilingOrigin, LimitOrigin, Route};

use super::build::LoggedBuild;
use super::task::LoggedTask;
use super::totals::{self, Totals};
use crate::console::plain;

const SHARDS: &str = "split the build across machines with --shard M/N";
/// Shards take minutes to set up, so they are not advised for a build that is shorter than this.
const SECONDS_WORTH_SHARDING: f64 = 600.0;
/// Swap is put down to a lack of memory only if the available memory fell below this share of the limit.
const SCARCE_SHARE: f64 = 0.25;

/// For a task that ran out of memory and will not be retried: what happened, and what to change.
pub fn out_of_memory(task: &LoggedTask) -> String {
    let (name, peak, limit) = (task.name(), task.peak.max(task.most_used), task.fatal_limit.as_ref());
    // A command is named for its program, so naming the same program as its step would only repeat that.
    let program = task.unit.source.split(' ').next();
    let step = task.step.as_ref().filter(|step| Some(&*step.tool) != program);
    let step = step.map(|step| format!(" in {step}")).unwrap_or_default();
    let against_limit = limit.map(|limit| plain(&format!(", and the limit is {limit}"))).unwrap_or_default();
    let remedy = if task.unit.is_command() && task.route != Route::Shim {
        let first =
            if task.ran_beside_others { "Run fewer such commands at once" } else { "Raise the limit" };
        format!("{first}, or give it fewer threads if it has a setting for that")
    } else if task.ran_beside_others && task.route == Route::Adopted && !platform::hook::IS_POSSIBLE {
        "Other tasks were running too, and ramjob cannot retry a compile that has no shim: build again, now that its \
         size is known, or make ramjob the build's launcher, as with CMake's -DCMAKE_CXX_COMPILER_LAUNCHER=ramjob"
            .to_owned()
    } else if task.ran_beside_others && matches!(task.route, Route::Once | Route::Adopted) {
        format!(
            "Other tasks were running too, and ramjob cannot retry this one: lower --jobs, and if that is too slow, \
             {SHARDS}"
        )
    } else if task.threads > 1 {
        format!("It ran {} nvcc threads: set nvcc_threads to 1", task.threads)
    } else if limit.is_some_and(|limit| matches!(limit.origin, LimitOrigin::Cgroup(_))) {
        "It does not fit even alone: raise that limit (for Docker, --memory) or add swap".to_owned()
    } else {
        "It does not fit even alone: free some memory, add swap, or use a machine with more memory".to_owned()
    };
    let why = task
        .unit
        .why_command()
        .map(|command| format!(". To see what the memory goes to, run: {}", plain(&command)));
    format!(
        "Out of memory: {name} needed over {peak}{step}{against_limit}. {remedy}{}",
        why.unwrap_or_default()
    )
}

/// For a build that swapped.
pub fn swapping(build: &LoggedBuild) -> String {
    let widest = build.machine.widest_while_swapping;
    if !build.machine.swapped_while_parallel {
        "One file alone needs more memory than is free, so only more memory avoids the swap".to_owned()
    } else if widest > 1 {
        let has_threads = build.tasks.iter().any(|task| task.threads > 1);
        let first = if has_threads { "Set nvcc_threads to 1, or lower" } else { "Lower" };
        format!(
            "{first} --budget or --jobs (swap grew with {widest} jobs at once); if that is too slow, {SHARDS}"
        )
    } else {
        "Swap grew while no compile ran: run fewer of the build's other commands at once".to_owned()
    }
}

/// For a build whose `-j` or `MAX_JOBS` left cores idle. `None` if the ceiling has cost no time.
pub fn ceiling(build: &LoggedBuild) -> Option<String> {
    let (ceiling, time) = (build.header.ceiling.as_ref(), build.time_bound_by(Binding::Ceiling));
    // The log shows only that the ceiling was reached. That costs no time unless there were more files to compile.
    let jobs = ceiling.map_or(build.widest, |ceiling| ceiling.jobs as usize);
    if time.0 == 0 || Totals::of(build).compiles <= jobs {
        return None;
    }
    let name =
        ceiling.map_or("A -j or MAX_JOBS".to_owned(), |ceiling| plain(&format!("A ceiling of {ceiling}")));
    let remedy = match ceiling.map(|ceiling| &ceiling.origin) {
        Some(CeilingOrigin::MaxJobs | CeilingOrigin::CmakeLevel) => "remove it, or override it with --jobs",
        _ => "remove it, or raise it",
    };
    Some(format!("{name} held the build back for {time}; {remedy}"))
}

/// For a build whose make ran serially beside idle cores. `None` if that did not happen, or the build was trivial.
pub fn serial_make(build: &LoggedBuild) -> Option<String> {
    let (cores, ceiling) = (build.header.cores, build.header.ceiling.as_ref());
    let width = ceiling.map_or(cores, |ceiling| ceiling.jobs.min(cores));
    let had_work = Totals::of(build).compiles > 1 || build.now.0 >= 500;
    (build.has_serial_make && had_work && build.widest.max(1) < width as usize).then(|| {
        "make ran one recipe at a time, and left cores idle; if its makefile is safe in parallel, pass -j to make, or \
         --parallel-make to ramjob"
            .to_owned()
    })
}

/// All advice for the build, the most urgent first.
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

/// Whether the build swapped while memory was scarce. The kernel also swaps idle pages out while there is memory to
/// spare, and that needs no advice.
pub fn swapped_for_want_of_memory(build: &LoggedBuild) -> bool {
    let scarce = build.limit.as_ref().map_or(Bytes(u64::MAX), |limit| limit.size.scaled(SCARCE_SHARE));
    build.machine.worst.is_some_and(|worst| worst.swap > Bytes::ZERO && worst.available < scarce)
}

/// For a long build that had filled the memory or the cores for over half of its time.
fn speed(build: &LoggedBuild) -> Option<String> {
    let [memory, cores] = [Binding::Memory, Binding::Cores].map(|binding| build.time_bound_by(binding));
    let limit = if memory > cores { "Memory was" } else { "The cores were" };
    let share = memory.max(cores).as_secs() / build.now.as_secs();
    (build.now.as_secs() >= SECONDS_WORTH_SHARDING && memory.0 + cores.0 > build.now.0 / 2).then(|| {
        format!("{limit} the limit for {:.0}% of the time; to finish sooner, {SHARDS}", share * 100.0)
    })
}
