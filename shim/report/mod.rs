//! Showing a build to its user: the summary, the live view, the gate and the reports.
//!
//! All of them come from the event log that every build writes. `model` reads the log, `compare` sets it
//! against another, and `render` has the formats.

pub mod compare;
pub mod log_files;
pub mod model;
pub mod render;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use jobserver_broker::store::Profile;

use self::compare::{ComparedBaseline, Comparison};
use self::model::{BuildSet, GateResult, LogReader, LoggedBuild, Thresholds, Verdict};
use self::render::{github, json, summary};
use crate::console::say;
use crate::settings::Settings;

/// Prints a finished build's summary. Then runs the gate and writes the JSON report, if `settings` ask for them.
/// Returns `false` if the gate failed.
pub fn conclude(log: &Path, settings: &Settings, baseline: Option<ComparedBaseline>) -> anyhow::Result<bool> {
    let mut build = LoggedBuild::read(log)?;
    build.baseline = baseline.map(Arc::new);
    summary::lines(&build).iter().for_each(say);
    if settings.gpu_tasks
        && build.tasks.iter().all(|task| task.gpu.gpu.is_none())
        && build.warnings.is_empty()
    {
        say("note: --gpu found no command that opened a GPU");
    }
    github::publish_comparison(&build.header.label, &Comparison::of(&build));
    let gate_result = settings.gate.then(|| GateResult::on(&build, Thresholds::from(settings)));
    let passed = gate_result.as_ref().is_none_or(|gate_result| announce(&build, gate_result));
    if let Some(path) = &settings.report_json {
        save(path, &json::render(&build, gate_result.as_ref())?, "--report-json")?;
    }
    Ok(passed)
}

/// Prints the gate's result, and publishes it if this is a GitHub Actions job. Returns `false` if the gate failed.
pub fn announce(build: &LoggedBuild, gate_result: &GateResult) -> bool {
    say(gate_result.line());
    github::publish(build, gate_result);
    gate_result.verdict != Verdict::Fail
}

/// [`announce`] for each of several builds, and then for all of them together.
pub fn announce_several(set: &BuildSet, gate_result: &GateResult) -> bool {
    set.members.iter().for_each(|member| say(member.gate.line()));
    say(gate_result.line());
    github::publish_several(set, gate_result);
    gate_result.verdict != Verdict::Fail
}

/// Writes a report to `path`, which the user gave with `flag`. An event log or a profile is never overwritten, since
/// the user may have meant it as the input.
pub fn save(path: &Path, content: &str, flag: &str) -> anyhow::Result<()> {
    if path.is_file() && LogReader::open(path).is_ok() {
        bail!("{path:?} is an event log, which {flag} would overwrite; give {flag} another file");
    }
    if path.is_file() && Profile::read(path).is_ok() {
        bail!("{path:?} is a profile, which {flag} would overwrite; give {flag} another file");
    }
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, content)).with_context(|| format!("cannot write {path:?} ({flag})"))
}
