//! The few lines that end a build.

use jobserver_broker::model::{Bytes, Route};

use crate::console::{count, plain, shortened};
use crate::report::model::{BuildStatus, LoggedBuild, LoggedGpu, Totals, advice, packages, totals};

const MOST_FILES: usize = 3;
const MOST_WARNINGS: usize = 6;

pub fn lines(build: &LoggedBuild) -> Vec<String> {
    let totals = Totals::of(build);
    let mut lines = figures(build, &totals);
    lines.extend(by_package(build));
    let heaviest: Vec<_> = totals::heaviest(build, MOST_FILES)
        .iter()
        .map(|task| format!("{} {}", shortened(&task.name(), 60), task.peak))
        .collect();
    if !heaviest.is_empty() {
        lines.push(format!("heaviest: {}", heaviest.join(", ")));
    }
    lines.extend(
        advice::serial_make(build).or_else(|| advice::ceiling(build)).map(|text| format!("note: {text}")),
    );
    lines.extend(at_most(MOST_WARNINGS, "warning", warnings(build, &totals), "warning: "));
    let deaths = totals::out_of_memory(build).map(advice::out_of_memory).collect();
    lines.extend(at_most(MOST_FILES, "such file", deaths, "error: "));
    lines
}

/// The pauses and kills of a failed build. Each shim has told of its own task's lack of memory already.
pub fn of_failure(build: &LoggedBuild) -> Vec<String> {
    let totals = Totals::of(build);
    let adopted = totals::out_of_memory(build).filter(|task| task.route == Route::Adopted);
    let deaths = at_most(MOST_FILES, "such file", adopted.map(advice::out_of_memory).collect(), "");
    kernel_kills(build, &totals)
        .into_iter()
        .chain(pauses_before_failure(build, &totals))
        .chain(deaths)
        .collect()
}

/// What was built, how wide and in how much memory.
pub fn figures(build: &LoggedBuild, totals: &Totals) -> Vec<String> {
    let mut work = listed(&[(totals.compiles, "compile"), (totals.links, "link")]).join(" and ");
    if totals.commands > 0 {
        let (joint, noun) = if work.is_empty() { ("", "command") } else { (", with ", "other command") };
        work += &format!("{joint}{}", count(totals.commands, noun));
    }
    let mut others = listed(&[(totals.cache_hits, "cache hit")]);
    if totals.other_shards > 0 {
        others.push(format!("{} left to other shards", count(totals.other_shards, "file")));
    }
    let others: String = others.iter().map(|other| format!("; {other}")).collect();
    if work.is_empty() {
        return vec![format!("nothing was compiled in {}{others}", build.now)];
    }

    let notes = [(totals.failed, "failed"), (totals.unfinished, "unfinished"), (totals.adopted, "adopted")];
    let notes: Vec<_> = notes.iter().filter(|it| it.0 > 0).map(|(n, word)| format!("{n} {word}")).collect();
    if !notes.is_empty() {
        work += &format!(" ({})", notes.join(", "));
    }
    if totals.compiles == 0 && totals.links > 0 {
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
    if let Some((peak, task)) = tasks().filter_map(|task| Some((task.gpu.peak?, task))).max_by_key(|it| it.0)
    {
        line += &format!("; heaviest {} {peak}", shortened(&task.name(), 60));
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
            shortened(&heaviest.name(), 60),
            heaviest.peak
        )
    };
    let packages = packages::of(build);
    packages.iter().filter(|_| packages.len() > 1).map(line).collect()
}

/// The log's own warnings, and the reasons to doubt its figures.
pub fn warnings(build: &LoggedBuild, totals: &Totals) -> Vec<String> {
    let mut warnings: Vec<_> =
        kernel_kills(build, totals).into_iter().chain(pauses_before_failure(build, totals)).collect();
    // Where some of a server's compiles were seen, the others were hits in its cache.
    let has_seen_any = build.tasks.iter().any(|task| task.route == Route::Unwatched && task.is_measured());
    if totals.unwatched > 0 && !has_seen_any {
        let tasks = count(totals.unwatched, "job");
        warnings.push(format!("memory could not be watched for {tasks}, so the peak leaves them out"));
    }
    warnings.extend(build.warnings.iter().map(|text| plain(text)));
    if build.status == BuildStatus::CutShort {
        warnings.push(format!(
            "the log stops at {} without an end: it is truncated, or ramjob was killed",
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
        build.victims.iter().take(MOST_FILES).map(|&at| shortened(&build.tasks[at].name(), 60)).collect();
    let (more, unknown) = (build.victims.len() - victims.len(), totals.kernel_kills - build.victims.len());
    victims.extend((more > 0).then(|| count(more, "more task")));
    victims.extend((unknown > 0).then(|| format!("{unknown} that ramjob cannot name")));
    let times = count(totals.kernel_kills, "time");
    (!victims.is_empty())
        .then(|| format!("the kernel killed a process {times} for lack of memory: {}", victims.join(", ")))
}

/// A task that a pause has made fail will not say so itself.
fn pauses_before_failure(build: &LoggedBuild, totals: &Totals) -> Option<String> {
    let has_failed =
        totals.failed > 0 || matches!(build.status, BuildStatus::Ended(Some(status)) if status != 0);
    let paused = || build.tasks.iter().filter(|task| task.pauses > 0 && has_failed);
    let longest = paused().max_by_key(|task| task.paused_time(build.now))?;
    Some(format!(
        "{} had to pause for memory, {} for {}; any time limit ran on, and a pause may interrupt a system call \
         (EINTR). If one failed for that, run fewer at once, add memory or raise its time limit",
        count(paused().count(), "task"),
        shortened(&longest.name(), 60),
        longest.paused_time(build.now)
    ))
}

fn listed(counts: &[(usize, &str)]) -> Vec<String> {
    counts.iter().filter(|it| it.0 > 0).map(|&(number, noun)| count(number, noun)).collect()
}

fn at_most(most: usize, noun: &str, all: Vec<String>, prefix: &str) -> Vec<String> {
    let mut lines: Vec<_> = all.iter().take(most).map(|line| format!("{prefix}{line}")).collect();
    if all.len() > most {
        lines.push(format!("`ramjob report` lists {}", count(all.len() - most, &format!("more {noun}"))));
    }
    lines
}
