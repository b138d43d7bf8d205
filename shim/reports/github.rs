//! The gate's annotations and step summary, under GitHub Actions.

use std::env;
use std::fs::File;
use std::io::{self, Write};

use maud::html;

use super::build::Build;
use super::gate::{Ruling, Verdict};
use super::totals::{self, Totals};
use super::{advice, summary, tell};

/// GitHub shows ten annotations of a level for each step, and the gate's own is one.
const MOST_ROWS: usize = 9;

pub fn publish(build: &Build, ruling: &Ruling) {
    if env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    match ruling.verdict {
        Verdict::Pass => {}
        Verdict::Warn => annotate("warning", ruling.title(), &ruling.reason),
        Verdict::Fail => annotate("error", ruling.title(), &ruling.reason),
    }
    for job in totals::out_of_memory(build).take(MOST_ROWS) {
        annotate("error", "out of memory", &advice::out_of_memory(job));
    }
    if let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let file = File::options().append(true).create(true).open(&path);
        if let Err(error) = file.and_then(|mut file| write!(file, "\n{}\n\n", step_summary(build, ruling))) {
            tell(&[format!("warning: cannot write GITHUB_STEP_SUMMARY {path:?}: {error}")]);
        }
    }
}

/// `message` has been through [`crate::wording::plain`], so `%` is all that the runner would decode.
fn annotate(level: &str, title: &'static str, message: &str) {
    let line = format!("::{level} title=ramjob {title}::{}\n", message.replace('%', "%25"));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// One line of HTML, within which Markdown means nothing.
fn step_summary(build: &Build, ruling: &Ruling) -> String {
    let totals = Totals::of(build);
    let heaviest = totals::heaviest(build, MOST_ROWS);
    let deaths = totals::out_of_memory(build).take(MOST_ROWS).map(advice::out_of_memory);
    let warnings = summary::warnings(build, &totals).into_iter().take(MOST_ROWS);
    let lines = summary::figures(build, &totals).into_iter().chain(advice::ceiling(build));
    html! {
        h3 { "ramjob " (ruling.title()) }
        p { (ruling.reason) }
        ul { @for line in lines.chain(warnings).chain(deaths) { li { (line) } } }
        @if !heaviest.is_empty() {
            table {
                tr { th { "Heaviest files" } th { "Peak" } th { "Time" } }
                @for job in heaviest {
                    tr { td { code { (job.name()) } } td { (job.peak) } td { (job.run_time(build.now)) } }
                }
            }
        }
    }
    .into_string()
}
