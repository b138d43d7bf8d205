//! The report as text.

use std::iter::once;

use super::{comparison, critical_path, summary};
use crate::console::{count, date, plain, table};
use crate::report::compare::Comparison;
use crate::report::model::{BINDINGS, LoggedBuild, Totals, advice, binding_name, totals};

const MOST_FILES: usize = 10;

pub fn render(build: &LoggedBuild) -> String {
    let totals = Totals::of(build);
    let header = &build.header;
    let part = build.part.name().map(|name| format!(" ({name})")).unwrap_or_default();
    let title = format!(
        "Build {} of {}{part}, {}: {}",
        header.build,
        plain(&header.label),
        date(header.unix_time),
        build.status
    );
    let sections = [
        (title, bullets(summary::figures(build, &totals).into_iter().chain(machine(build)), "")),
        ("Packages".to_owned(), bullets(summary::by_package(build), "")),
        ("What limited it".to_owned(), limits(build)),
        critical_path::section(build, "Critical path"),
        ("Slowest files".to_owned(), slowest(build)),
        ("Heaviest files".to_owned(), heaviest(build)),
        comparison::text(&Comparison::of(build)),
        ("Warnings".to_owned(), bullets(summary::warnings(build, &totals), "- ")),
        ("Advice".to_owned(), bullets(advice::all(build), "- ")),
    ];
    join_sections(&sections)
}

/// Each section is a title and a body. Those with no body are left out.
pub(super) fn join_sections(sections: &[(String, String)]) -> String {
    let filled = sections.iter().filter(|(_, body)| !body.is_empty());
    filled.map(|(title, body)| format!("{title}\n{body}")).collect::<Vec<_>>().join("\n")
}

/// `ramjob report --list`: one line for each build.
pub fn list(builds: impl Iterator<Item = LoggedBuild>) -> String {
    let row = |build: LoggedBuild| {
        let (header, totals) = (&build.header, Totals::of(&build));
        let compiles = count(totals.compiles, "compile");
        [
            header.build.to_string(),
            date(header.unix_time),
            build.now.to_string(),
            compiles,
            build.status.to_string(),
            plain(&header.label),
        ]
    };
    table(&builds.map(row).collect::<Vec<_>>(), &[2, 3])
}

/// A line with the memory limit, and one with the worst readings of the machine.
pub(super) fn machine(build: &LoggedBuild) -> Vec<String> {
    let limit = build.limit.as_ref().map(|limit| plain(&format!("limit {limit}")));
    let readings = build.machine.worst.map(|worst| {
        let pressure =
            worst.pressure.map(|share| format!(", pressure at most {share:.1}%")).unwrap_or_default();
        format!("swap at most {}, available memory at least {}{pressure}", worst.swap, worst.available)
    });
    limit.into_iter().chain(readings).collect()
}

pub(super) fn bullets(lines: impl IntoIterator<Item = String>, mark: &str) -> String {
    lines.into_iter().map(|line| format!("  {mark}{line}\n")).collect()
}

/// A table of how long memory, cores, a ceiling and dependencies each limited the build.
fn limits(build: &LoggedBuild) -> String {
    let row = |binding| {
        let time = build.time_bound_by(binding);
        let share = format!("{:.0}%", 100.0 * time.as_secs() / build.now.as_secs());
        (time.0 > 0).then(|| [binding_name(binding).to_owned(), time.to_string(), share])
    };
    table(&BINDINGS.into_iter().filter_map(row).collect::<Vec<_>>(), &[1, 2])
}

fn slowest(build: &LoggedBuild) -> String {
    let tasks = totals::slowest(build, MOST_FILES);
    if tasks.is_empty() {
        return String::new();
    }
    let rows = tasks.iter().map(|task| {
        [
            task.run_time(build.now).to_string(),
            task.waiting_time(build.now).to_string(),
            task.slowest_step(build.now).map_or("-".to_owned(), ToString::to_string),
            task.name(),
        ]
    });
    let heading = ["ran", "waited", "longest in", "file"].map(str::to_owned);
    table(&once(heading).chain(rows).collect::<Vec<_>>(), &[0, 1])
}

fn heaviest(build: &LoggedBuild) -> String {
    let tasks = totals::heaviest(build, MOST_FILES);
    if tasks.is_empty() {
        return String::new();
    }
    let rows = tasks.iter().map(|task| {
        [
            task.peak.to_string(),
            task.run_time(build.now).to_string(),
            task.paused_time(build.now).to_string(),
            task.peak_step.as_ref().map_or("-".to_owned(), ToString::to_string),
            task.name(),
        ]
    });
    let heading = ["peak", "ran", "paused", "peak in", "file"].map(str::to_owned);
    table(&once(heading).chain(rows).collect::<Vec<_>>(), &[0, 1, 2])
}
