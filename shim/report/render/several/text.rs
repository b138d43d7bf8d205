//! Several builds as text.

use std::iter::once;

use super::wording;
use crate::console::{count, plain, table};
use crate::report::model::{BuildSet, LoggedTask, SetMember, Verdict};
use crate::report::render::text::{bullets, join_sections};
use crate::report::render::{comparison, critical_path};

pub fn render(set: &BuildSet) -> String {
    let mut title =
        format!("{} of {}: {}", count(set.members.len(), "build"), plain(&set.label), set.status());
    if let missing @ 1.. = set.missing_shards().len() {
        title += &format!(", with {} missing", count(missing, "shard"));
    }
    let slowest = &set.members[set.slowest()];
    let doubts = set.members.iter().filter(|member| member.gate.verdict != Verdict::Pass);
    join_sections(&[
        (title, bullets(wording::figures(set), "")),
        ("Builds".to_owned(), table(&wording::build_rows(set), &[1, 2, 3, 4])),
        ("Gates".to_owned(), bullets(doubts.map(|member| member.gate.line()), "- ")),
        critical_path::section(&slowest.build, &format!("Critical path of {}", slowest.name)),
        ("Slowest files".to_owned(), files(wording::slowest(set))),
        ("Heaviest files".to_owned(), files(wording::heaviest(set))),
        comparison::text(&set.comparison()),
        ("Warnings".to_owned(), bullets(wording::warnings(set), "- ")),
        ("Advice".to_owned(), bullets(wording::advice(set), "- ")),
    ])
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
