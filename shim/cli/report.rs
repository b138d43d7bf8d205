//! `ramjob report`, which renders a build's event log as text, JSON, HTML or a trace.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use jobserver_broker::store::{StateDir, event_log};

use super::flags;
use crate::console::{print, say};
use crate::report;
use crate::report::model::{GATE_FAILED, GateResult, LogReader, LoggedBuild, Thresholds, Usage};
use crate::report::render::{json, page, text, trace};
use crate::settings::Settings;
use crate::settings::value::SettingValue;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// A log file, or a recent build's id or label [default: the last build]
    build: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a trace for Perfetto, in the Trace Event format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Apply the gate, as `run --gate` does
    #[arg(long)]
    gate: bool,
    #[arg(long, value_name = "SIZE", requires = "gate", help = flags::help("gate_swap"))]
    gate_swap: Option<String>,
    #[arg(long, value_name = "SIZE", requires = "gate", help = flags::help("gate_available"))]
    gate_available: Option<String>,
    /// Show the build under this name
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// List the recent builds, newest first
    #[arg(long, exclusive = true)]
    list: bool,
}

pub fn run(args: ReportArgs) -> anyhow::Result<ExitCode> {
    if args.list {
        print(&text::list(readable_builds(logs()?)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let thresholds = args.gate.then(|| thresholds(&args)).transpose()?;
    let (mut build, usage) =
        Usage::read(&args.build.as_deref().map_or_else(|| last_log(args.gate), find_log)?)?;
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
    let passed = gate_result.is_none_or(|gate_result| report::announce(&build, &gate_result));
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(GATE_FAILED) })
}

fn thresholds(args: &ReportArgs) -> anyhow::Result<Thresholds> {
    let flags = [
        ("gate_swap", "--gate-swap", &args.gate_swap),
        ("gate_available", "--gate-available", &args.gate_available),
    ];
    let given = flags
        .into_iter()
        .filter_map(|(name, flag, text)| Some((name, SettingValue::new(text.as_ref()?, flag))));
    Ok(Thresholds::from(&Settings::load(given.collect(), &[])?))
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
