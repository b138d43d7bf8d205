//! What all formats say of several builds.

use std::iter::once;

use jobserver_broker::model::Millis;

use crate::console::count;
use crate::report::model::{BuildSet, LoggedTask, SetMember, Verdict, advice, totals};
use crate::report::render::summary;

const MOST_FILES: usize = 10;

/// A line on the work, one on the slowest build, and one on memory.
pub fn figures(set: &BuildSet) -> [String; 3] {
    let (slowest, fullest) = (&set.members[set.slowest()], &set.members[set.fullest()]);
    let work: Vec<_> = once(count(set.sum(|totals| totals.compiles), "compile")).chain(extras(set)).collect();
    let (pauses, retries) = (set.sum(|totals| totals.pauses), set.sum(|totals| totals.retries));
    [
        format!("{} in {} of machine time", work.join(", "), set.machine_time()),
        format!(
            "slowest {}: {}, in {} against a mean of {}",
            slowest_noun(set),
            slowest.name,
            slowest.build.now,
            mean_time(set)
        ),
        format!(
            "highest peak {}, in {}; {}, {}",
            fullest.totals.peak,
            fullest.name,
            count(pauses, "pause"),
            count(retries, "retry")
        ),
    ]
}

/// A heading, and a row for each build.
pub fn build_rows(set: &BuildSet) -> Vec<[String; 7]> {
    let rows = set.members.iter().map(|SetMember { name, build, totals, gate, .. }| {
        [
            name.clone(),
            build.now.to_string(),
            totals.compiles.to_string(),
            totals.peak.to_string(),
            totals.budget.map_or("-".to_owned(), |budget| budget.to_string()),
            verdict_name(gate.verdict).to_owned(),
            build.status.to_string(),
        ]
    });
    let heading = ["build", "time", "compiles", "peak", "budget", "gate", "status"].map(str::to_owned);
    once(heading).chain(rows).collect()
}

/// What the slowest member is called: `shard` or `build`.
pub fn slowest_noun(set: &BuildSet) -> &'static str {
    if set.has_shards() { "shard" } else { "build" }
}

/// The mean time of the members that the slowest is one of.
pub fn mean_time(set: &BuildSet) -> Millis {
    let has_shards = set.has_shards();
    let peers = || set.members.iter().filter(|member| member.build.part.is_shard() == has_shards);
    let sum: u128 = peers().map(|member| u128::from(member.build.now.0)).sum();
    Millis((sum / peers().count().max(1) as u128) as u64)
}

/// `1 link`, `2 failed` and so on, for the counts beside the compiles that are not zero.
pub fn extras(set: &BuildSet) -> Vec<String> {
    let (links, commands) = (set.sum(|totals| totals.links), set.sum(|totals| totals.commands));
    let (failed, unfinished) = (set.sum(|totals| totals.failed), set.sum(|totals| totals.unfinished));
    let extras = [
        (links, count(links, "link")),
        (commands, count(commands, "other command")),
        (failed, format!("{failed} failed")),
        (unfinished, format!("{unfinished} unfinished")),
    ];
    extras.into_iter().filter(|&(number, _)| number > 0).map(|(_, text)| text).collect()
}

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Warn => "warn",
        Verdict::Fail => "fail",
    }
}

pub fn heaviest(set: &BuildSet) -> Vec<(&SetMember, &LoggedTask)> {
    set.top_tasks(MOST_FILES, totals::heaviest, |_, task| task.peak)
}

pub fn slowest(set: &BuildSet) -> Vec<(&SetMember, &LoggedTask)> {
    set.top_tasks(MOST_FILES, totals::slowest, |build, task| task.run_time(build.now))
}

/// What is wrong with the choice of builds, and then each build's own warnings.
pub fn warnings(set: &BuildSet) -> Vec<String> {
    let faults = set.faults().into_iter().map(|(_, text)| text);
    faults.chain(of_each(set, |member| summary::warnings(&member.build, &member.totals))).collect()
}

pub fn advice(set: &BuildSet) -> Vec<String> {
    of_each(set, |member| advice::all(&member.build))
}

/// The `lines` of each member, after its name.
fn of_each(set: &BuildSet, lines: impl Fn(&SetMember) -> Vec<String>) -> Vec<String> {
    let mut all = Vec::new();
    for member in &set.members {
        all.extend(lines(member).into_iter().map(|line| format!("{}: {line}", member.name)));
    }
    all
}
