//! The summary: the few lines that `ramjob run` prints when a build ends. The other formats reuse its parts.

use jobserver_broker::model::{Bytes, Route};

use super::comparison;
use crate::console::{count, plain, shortened};
use crate::report::compare::Comparison;
use crate::report::model::{
    BuildStatus, LoggedBuild, LoggedGpu, LoggedTask, Totals, advice, packages, totals,
};

const MOST_FILES: usize = 3;
const MOST_WARNINGS: usize = 6;
const LONGEST_NAME: usize = 60;

pub fn lines(build: &LoggedBuild) -> Vec<String> {
    let totals = Totals::of(build);
    let mut lines = figures(build, &totals);
    lines.extend(by_package(build));
    let heaviest: Vec<_> = totals::heaviest(build, MOST_FILES)
        .iter()
        .map(|task| format!("{} {}", short_name(task), task.peak))
        .collect();
    if !heaviest.is_empty() {
        lines.push(format!("heaviest: {}", heaviest.join(", ")));
    }
    lines.extend(comparison::summary(&Comparison::of(build)));
    lines.extend(
        advice::serial_make(build).or_else(|| advice::ceiling(build)).map(|text| format!("note: {text}")),
    );
    lines.extend(at_most(MOST_WARNINGS, "warning", warnings(build, &totals), "warning: "));
    let out_of_memory = totals::out_of_memory(build).map(advice::out_of_memory).collect();
    lines.extend(at_most(MOST_FILES, "out-of-memory error", out_of_memory, "error: "));
    lines
}

/// What a failed build prints if it has no summary, as with the shims in PATH: its OOM kills and pauses. Of the tasks
/// that ran out of memory only adopted ones are listed, since a shim has reported each of the others.
pub fn of_failure(build: &LoggedBuild) -> Vec<String> {
    let totals = Totals::of(build);
    let adopted = totals::out_of_memory(build).filter(|task| task.route == Route::Adopted);
    let out_of_memory =
        at_most(MOST_FILES, "out-of-memory error", adopted.map(advice::out_of_memory).collect(), "");
    kernel_kills(build, &totals)
        .into_iter()
        .chain(pauses_before_failure(build, &totals))
        .chain(out_of_memory)
        .collect()
}

/// One line on what was built and how wide, one on memory, and one for each GPU.
pub fn figures(build: &LoggedBuild, totals: &Totals) -> Vec<String> {
    let mut work = listed(&[(totals.compiles, "compile"), (totals.links, "link")]).join(" and ");
    if totals.commands > 0 {
        let (joint, noun) = if work.is_empty() { ("", "command") } else { (", with ", "other command") };
        work += &format!("{joint}{}", count(totals.commands, noun));
    }
    let mut others = listed(&[(totals.cache_hits, build.part.cache_hit_noun())]);
    if totals.other_shards > 0 {
        others.push(format!("{} left to other shards", count(totals.other_shards, "file")));
    }
    if work.is_empty() && !totals.compiled_nothing() {
        return vec![format!("{} in {}", others.join(" and "), build.now)];
    }
    let others: String = others.iter().map(|other| format!("; {other}")).collect();
    if work.is_empty() {
        return vec![format!("nothing was compiled in {}{others}", build.now)];
    }

    let notes = [(totals.failed, "failed"), (totals.unfinished, "unfinished"), (totals.adopted, "adopted")];
    let notes: Vec<_> = notes
        .iter()
        .filter(|&&(number, _)| number > 0)
        .map(|(number, word)| format!("{number} {word}"))
        .collect();
    if !notes.is_empty() {
        work += &format!(" ({})", notes.join(", "));
    }
    if totals.compiled_nothing() && totals.links > 0 {
        work = format!("nothing was compiled; {work}");
    }
    let cores = count(build.header.cores as usize, "core");
    let width = format!("up to {} at once (mean {:.1}) on {cores}", build.widest, build.mean_width());

    let mut memory = match totals.budget {
        _ if totals.unwatched == totals.compiles + totals.links + totals.commands => {
            "peak unknown".to_owned()
        }
        Some(budget) => format!("peak {} of a {budget} budget", totals.peak),
        None => format!("peak {}", totals.peak),
    };
    if let Some(worst) = build.machine.worst.filter(|worst| worst.swap >= Bytes::mib(1)) {
        memory += &format!(", {} of swap", worst.swap);
    }
    let own = [
        format!("{work} in {}, {width}{others}", build.now),
        format!("{memory}; {}, {}", count(totals.pauses, "pause"), count(totals.retries, "retry")),
    ];
    own.into_iter().chain(build.gpus.iter().map(|gpu| of_gpu(build, gpu))).collect()
}

fn of_gpu(build: &LoggedBuild, gpu: &LoggedGpu) -> String {
    let tasks = || build.tasks.iter().filter(|task| task.gpu.is_on(gpu) && task.gpu.is_used());
    let mut line = format!(
        "{}: {}, peak {} of a {} budget; {} waited, {} ran out",
        gpu.name(),
        count(tasks().count(), "task"),
        gpu.peak,
        gpu.budget,
        tasks().filter(|task| task.gpu.has_waited).count(),
        tasks().filter(|task| task.gpu.shortages > 0).count(),
    );
    if let Some((peak, task)) =
        tasks().filter_map(|task| Some((task.gpu.peak?, task))).max_by_key(|&(peak, _)| peak)
    {
        line += &format!("; heaviest {} {peak}", short_name(task));
    }
    line
}

/// A line for each package, if the build made several.
pub fn by_package(build: &LoggedBuild) -> Vec<String> {
    let line = |package: &packages::PackageTotals| {
        let work = [(package.compiles, "compile"), (package.links, "link"), (package.commands, "command")];
        let failed = if package.failed > 0 { format!(" ({} failed)", package.failed) } else { String::new() };
        let (name, heaviest) = (plain(package.name), package.heaviest);
        format!(
            "{name}: {}{failed} in {}, {}; heaviest {} {}",
            listed(&work).join(", "),
            package.length,
            count(package.retries, "retry"),
            short_name(heaviest),
            heaviest.peak
        )
    };
    let packages = packages::of(build);
    packages.iter().filter(|_| packages.len() > 1).map(line).collect()
}

/// OOM kills, pauses that may explain a failure, the warnings in the log, and any reason to doubt the figures.
pub fn warnings(build: &LoggedBuild, totals: &Totals) -> Vec<String> {
    let mut warnings: Vec<_> =
        kernel_kills(build, totals).into_iter().chain(pauses_before_failure(build, totals)).collect();
    // If ramjob saw some compiles in a server, the tasks that it did not see there were cache hits, and used no memory.
    let has_seen_any = build.tasks.iter().any(|task| task.route == Route::Unwatched && task.is_measured());
    if totals.unwatched > 0 && !has_seen_any {
        let tasks = count(totals.unwatched, "task");
        warnings.push(format!(
            "memory could not be watched for {tasks} that a server ran, so the real peak is higher"
        ));
    }
    warnings.extend(build.warnings.iter().map(|text| plain(text)));
    if build.status == BuildStatus::CutShort {
        warnings.push(format!(
            "the log stops at {}, before the end of the build: the file is truncated, or ramjob was killed",
            build.now
        ));
    }
    if build.damaged_lines > 0 {
        warnings.push(format!("skipped {} of the log", count(build.damaged_lines, "damaged line")));
    }
    warnings
}

fn kernel_kills(build: &LoggedBuild, totals: &Totals) -> Option<String> {
    let mut victims: Vec<_> =
        build.victims.iter().take(MOST_FILES).map(|&at| short_name(&build.tasks[at])).collect();
    let (more, unknown) = (build.victims.len() - victims.len(), totals.kernel_kills - build.victims.len());
    victims.extend((more > 0).then(|| count(more, "more task")));
    victims.extend((unknown > 0).then(|| format!("{unknown} that ramjob cannot name")));
    let times = count(totals.kernel_kills, "time");
    (!victims.is_empty())
        .then(|| format!("the kernel killed a process {times} for lack of memory: {}", victims.join(", ")))
}

/// A pause can make a task fail, and the task's own error will not mention the pause. `None` unless the build has both
/// a failure and a pause.
fn pauses_before_failure(build: &LoggedBuild, totals: &Totals) -> Option<String> {
    let has_failed = totals.failed > 0 || build.status.failure().is_some();
    let paused = || build.tasks.iter().filter(|task| task.pauses > 0 && has_failed);
    let longest = paused().max_by_key(|task| task.paused_time(build.now))?;
    Some(format!(
        "{} had to pause (the longest: {}, for {}). A pause counts against any time limit, and may \
         interrupt a system call (EINTR). If that caused the failure, run fewer jobs at once, add memory or raise the \
         time limit",
        count(paused().count(), "task"),
        short_name(longest),
        longest.paused_time(build.now)
    ))
}

fn short_name(task: &LoggedTask) -> String {
    shortened(&task.name(), LONGEST_NAME)
}

/// `3 compiles`, `1 link` and so on, without the counts that are zero.
fn listed(counts: &[(usize, &str)]) -> Vec<String> {
    counts.iter().filter(|&&(number, _)| number > 0).map(|&(number, noun)| count(number, noun)).collect()
}

/// The first `most` lines, each after `prefix`, and then a line that says how many more `ramjob report` has.
fn at_most(most: usize, noun: &str, all: Vec<String>, prefix: &str) -> Vec<String> {
    let mut lines: Vec<_> = all.iter().take(most).map(|line| format!("{prefix}{line}")).collect();
    if all.len() > most {
        lines.push(format!("`ramjob report` lists {}", count(all.len() - most, &format!("more {noun}"))));
    }
    lines
}
