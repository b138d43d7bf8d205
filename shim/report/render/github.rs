//! The annotations and step summaries of the gate and of `--against`, under GitHub Actions.

use std::env;
use std::fs::File;
use std::io::{self, Write};

use maud::html;

use super::{comparison, several, summary};
use crate::console::say;
use crate::report::compare::Comparison;
use crate::report::model::{BuildSet, GateResult, LoggedBuild, Totals, Verdict, advice, totals};

/// GitHub shows at most ten error annotations for a workflow step, and the gate's own verdict may be one of them.
const MOST_ROWS: usize = 9;

/// Under GitHub Actions, annotates a warning or failure of the gate and each file that ran out of memory, and appends
/// to the job's summary page. Elsewhere it does nothing.
pub fn publish(build: &LoggedBuild, gate_result: &GateResult) {
    if !annotate_verdict(gate_result) {
        return;
    }
    for task in totals::out_of_memory(build).take(MOST_ROWS) {
        annotate("error", "out of memory", &advice::out_of_memory(task));
    }
    append_to_summary(&step_summary(build, gate_result));
}

/// Like [`publish`], for all builds together, and then for each one in which something has gone wrong.
pub fn publish_several(set: &BuildSet, gate_result: &GateResult) {
    if !annotate_verdict(gate_result) {
        return;
    }
    append_to_summary(&several::github::step_summary(set, gate_result));
    for member in &set.members {
        if member.gate.verdict != Verdict::Pass || member.totals.failed > 0 {
            publish(&member.build, &member.gate);
        }
    }
}

/// Returns `false`, and does nothing, unless this is a GitHub Actions job.
fn annotate_verdict(gate_result: &GateResult) -> bool {
    if !is_in_actions() {
        return false;
    }
    match gate_result.verdict {
        Verdict::Pass => {}
        Verdict::Warn => annotate("warning", gate_result.title(), &gate_result.reason),
        Verdict::Fail => annotate("error", gate_result.title(), &gate_result.reason),
    }
    true
}

/// Under GitHub Actions, appends a comparison with a baseline to the job's summary page.
pub fn publish_comparison(label: &str, comparison: &Comparison) {
    if is_in_actions()
        && let Some(line) = comparison::step_summary(label, comparison)
    {
        append_to_summary(&line);
    }
}

fn is_in_actions() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// `line` is HTML on a single line. GitHub reads no Markdown inside such a line, so a file's name stays text.
fn append_to_summary(line: &str) {
    let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let file = File::options().append(true).create(true).open(&path);
    if let Err(error) = file.and_then(|mut file| write!(file, "\n{line}\n\n")) {
        say(format_args!("warning: cannot write GITHUB_STEP_SUMMARY {path:?}: {error}"));
    }
}

/// `message` must have been through [`crate::console::plain`]. Then `%` is the only character left that the runner
/// would decode.
fn annotate(level: &str, title: &'static str, message: &str) {
    let line = format!("::{level} title=ramjob {title}::{}\n", message.replace('%', "%25"));
    let _ = io::stderr().write_all(line.as_bytes());
}

fn step_summary(build: &LoggedBuild, gate_result: &GateResult) -> String {
    let totals = Totals::of(build);
    let heaviest = totals::heaviest(build, MOST_ROWS);
    let out_of_memory = totals::out_of_memory(build).take(MOST_ROWS).map(advice::out_of_memory);
    let warnings = summary::warnings(build, &totals).into_iter().take(MOST_ROWS);
    let lines = summary::figures(build, &totals)
        .into_iter()
        .chain(summary::by_package(build))
        .chain(advice::ceiling(build));
    html! {
        h3 { "ramjob " (gate_result.title()) }
        p { (gate_result.reason) }
        ul { @for line in lines.chain(warnings).chain(out_of_memory) { li { (line) } } }
        @if !heaviest.is_empty() {
            table {
                tr { th { "Heaviest files" } th { "Peak" } th { "Time" } }
                @for task in heaviest {
                    tr { td { code { (task.name()) } } td { (task.peak) } td { (task.run_time(build.now)) } }
                }
            }
        }
    }
    .into_string()
}
