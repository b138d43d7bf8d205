//! `ramjob report`, which renders the event log of one build or of several as text, JSON, HTML or a trace.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use jobserver_broker::store::{StateDir, event_log};

use super::gate::GateArgs;
use crate::console::{print, say};
use crate::report::compare::baseline;
use crate::report::model::{BuildSet, GATE_FAILED, GateResult, LogReader, LoggedBuild, Thresholds, Usage};
use crate::report::render::{github, json, page, several, text, trace};
use crate::report::{self, log_files};
use crate::run;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Log files, recent builds' ids or labels, or directories with logs, to report as one [default: the last build]
    #[arg(value_name = "BUILD")]
    builds: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a trace for Perfetto, in the Trace Event format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    gate: GateArgs,
    /// Show the build under this name
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// List the recent builds, newest first
    #[arg(long, exclusive = true)]
    list: bool,
}

pub fn run(args: ReportArgs) -> anyhow::Result<ExitCode> {
    run::await_saved_logs();
    if args.list {
        print(&text::list(readable_builds(logs()?)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let settings = args.gate.settings()?;
    let name = args.builds.first().map(PathBuf::as_path);
    if args.builds.len() > 1 || name.is_some_and(is_a_directory_of_logs) {
        return report_several(&args, &settings);
    }
    let thresholds = settings.gate.then(|| Thresholds::from(&settings));
    let (mut build, usage) = Usage::read(&name.map_or_else(|| last_log(settings.gate), find_log)?)?;
    build.baseline = baseline::read(&settings, Some(&build.header))?;
    if let Some(label) = args.label {
        build.header.label = label;
    }
    let gate_result = thresholds.map(|thresholds| GateResult::on(&build, thresholds));

    if let Some(path) = &args.html {
        report::save(path, &page::render(&build, &usage, gate_result.as_ref()), "--html")?;
    }
    if let Some(path) = &args.trace {
        report::save(path, &trace::render(&build, &usage), "--trace")?;
    }
    if args.json {
        print(&json::render(&build, gate_result.as_ref())?)?;
    } else if args.html.is_none() && args.trace.is_none() {
        print(&text::render(&build))?;
    }
    github::publish_comparison(&build);
    let passed = gate_result.is_none_or(|gate_result| report::announce(&build, &gate_result));
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(GATE_FAILED) })
}

/// Every format shows each build's gate. `--gate` only lets the gates decide the exit status.
fn report_several(args: &ReportArgs, settings: &Settings) -> anyhow::Result<ExitCode> {
    let thresholds = Thresholds::from(settings);
    let mut builds = Vec::new();
    for name in &args.builds {
        let logs =
            if is_a_directory_of_logs(name) { log_files::find_in(name) } else { vec![find_log(name)?] };
        ensure!(
            !logs.is_empty(),
            "there is no log in {name:?}; give the directory that `ramjob run --shard-dir` wrote, or a log file"
        );
        for log in logs {
            let (mut build, usage) = Usage::read(&log)?;
            build.baseline = baseline::read(settings, Some(&build.header))?;
            builds.push((build, usage));
        }
    }
    let set = BuildSet::new(builds, args.label.clone(), |build| GateResult::on(build, thresholds));
    let gate_result = set.gate();

    if let Some(path) = &args.html {
        report::save(path, &several::page::render(&set, &gate_result), "--html")?;
    }
    if let Some(path) = &args.trace {
        report::save(path, &trace::render_several(&set), "--trace")?;
    }
    if args.json {
        print(&several::json::render(&set, &gate_result)?)?;
    } else if args.html.is_none() && args.trace.is_none() {
        print(&several::text::render(&set))?;
    }
    let passed = !settings.gate || report::announce_several(&set, &gate_result);
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(GATE_FAILED) })
}

/// A build's label is by default the name of its directory, so a label goes before a directory of the same name.
fn is_a_directory_of_logs(name: &Path) -> bool {
    name.is_dir() && find_log(name).is_err()
}

fn logs() -> anyhow::Result<Vec<PathBuf>> {
    Ok(event_log::logs(&StateDir::locate().context("cannot find the logs; set RAMJOB_STATE_DIR")?))
}

/// Reads each log, and passes over those that are damaged, of a newer version or just deleted.
pub fn readable_builds(logs: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = LoggedBuild> {
    logs.into_iter().flat_map(|log| {
        LoggedBuild::read(&log).inspect_err(|error| log::debug!("passing over {}: {error:#}", log.display()))
    })
}

/// The log to show if none is named. Calls with nothing to do are passed over, except for the gate, which must fail
/// a build that has compiled nothing.
fn last_log(is_for_the_gate: bool) -> anyhow::Result<PathBuf> {
    let no_logs =
        "no build has left a log yet; start one with `ramjob run`, or set RAMJOB_STATE_DIR to where it ran";
    let newest = logs()?.into_iter().next().context(no_logs)?;
    match event_log::last_build(&StateDir::locate()?) {
        Some(log) if log != newest && !is_for_the_gate => {
            say(
                "the last call has compiled nothing, so this is an earlier build; see `ramjob report --list`",
            );
            Ok(log)
        }
        _ => Ok(newest),
    }
}

/// The log that `name` stands for: a path, a build's id or a label.
fn find_log(name: &Path) -> anyhow::Result<PathBuf> {
    // A directory is not taken for a path, since a build's label is by default the name of its directory.
    if name.exists() && !name.is_dir() {
        return Ok(name.to_owned());
    }
    let is_named = |log: &PathBuf| {
        LogReader::open(log).is_ok_and(|(_, header)| {
            [header.build.to_string(), header.label].iter().any(|known| name.as_os_str() == known.as_str())
        })
    };
    logs()?.into_iter().find(is_named).with_context(|| {
        format!("{name:?} is neither a log file nor a recent build's id or label; see `ramjob report --list`")
    })
}
