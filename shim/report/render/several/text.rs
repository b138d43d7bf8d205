//! Several builds as text.

use std::iter::once;

use super::wording;
use crate::console::{count, plain, table};
use crate::report::model::{BuildSet, LoggedTask, SetMember, Verdict};
use crate::report::render::critical_path;
use crate::report::render::text::{bullets, join_sections};

pub fn render(set: &BuildSet) -> String {
    let mut title =
        format!("{} of {}: {}", count(set.members.len(), "build"), plain(&set.label), set.status());
    if let missing @ 1.. = set.missing_shards().len() {
        title += &format!(", with {} missing", count(missing, "shard"));
    }
    let slowest = &set.members[set.slowest()];
    let (path_title, path) = critical_path::section(&slowest.build);
    let doubts = set.members.iter().filter(|member| member.gate.verdict != Verdict::Pass);
    join_sections(&[
        (title, bullets(figures(set), "")),
        ("Builds".to_owned(), builds(set)),
        ("Gates".to_owned(), bullets(doubts.map(|member| member.gate.line()), "- ")),
        (path_title.replacen(':', &format!(" of {}:", slowest.name), 1), path),
        ("Slowest files".to_owned(), files(wording::slowest(set))),
        ("Heaviest files".to_owned(), files(wording::heaviest(set))),
        ("Warnings".to_owned(), bullets(wording::warnings(set), "- ")),
        ("Advice".to_owned(), bullets(wording::advice(set), "- ")),
    ])
}

fn figures(set: &BuildSet) -> [String; 3] {
    let (slowest, fullest) = (&set.members[set.slowest()], &set.members[set.fullest()]);
    let work: Vec<_> =
        once(count(set.sum(|totals| totals.compiles), "compile")).chain(wording::extras(set)).collect();
    let (pauses, retries) = (set.sum(|totals| totals.pauses), set.sum(|totals| totals.retries));
    [
        format!("{} in {} of machine time", work.join(", "), set.machine_time()),
        format!(
            "slowest {}: {}, in {} against a mean of {}",
            wording::slowest_noun(set),
            slowest.name,
            slowest.build.now,
            wording::mean_time(set)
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

fn builds(set: &BuildSet) -> String {
    let rows = set.members.iter().map(|SetMember { name, build, totals, gate, .. }| {
        [
            name.clone(),
            build.now.to_string(),
            totals.compiles.to_string(),
            totals.peak.to_string(),
            totals.budget.map_or("-".to_owned(), |budget| budget.to_string()),
            wording::verdict_name(gate.verdict).to_owned(),
            build.status.to_string(),
        ]
    });
    let heading = ["build", "time", "compiles", "peak", "budget", "gate", "status"].map(str::to_owned);
    table(&once(heading).chain(rows).collect::<Vec<_>>(), &[1, 2, 3, 4])
}

fn files(tasks: Vec<(&SetMember, &LoggedTask)>) -> String {
    if tasks.is_empty() {
        return String::new();
    }
    let rows = tasks.into_iter().map(|(member, task)| {
        let peak = if task.is_measured() { task.peak.to_string() } else { "-".to_owned() };
        [task.run_time(member.build.now).to_string(), peak, member.name.clone(), task.name()]
    });
    let heading = ["ran", "peak", "build", "file"].map(str::to_owned);
    table(&once(heading).chain(rows).collect::<Vec<_>>(), &[0, 1])
}
