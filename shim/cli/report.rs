//! `ramjob report`, which renders the event log of one build or of several as text, JSON, HTML or a trace.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use jobserver_broker::store::event_log;

use super::gate::GateArgs;
use crate::console::{print, say};
use crate::report;
use crate::report::compare::{Comparison, baseline};
use crate::report::log_files::{self, NamedLogs};
use crate::report::model::{BuildSet, GATE_FAILED, GateResult, LoggedBuild, Thresholds, Usage};
use crate::report::render::{github, json, page, several, text, trace};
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
        print(&text::list(log_files::readable_builds(event_log::logs(&log_files::state_dir()?))))?;
        return Ok(ExitCode::SUCCESS);
    }
    let settings = args.gate.settings()?;
    let (mut logs, mut is_several) = (Vec::new(), args.builds.len() > 1);
    for name in &args.builds {
        match NamedLogs::find(name)? {
            NamedLogs::File(log) => logs.push(log),
            NamedLogs::Recent(builds) => logs.extend(builds.into_iter().next().map(|(_, log)| log)),
            NamedLogs::Directory(found) => {
                logs.extend(found);
                is_several = true;
            }
        }
    }
    if logs.is_empty() {
        logs.push(last_log(settings.gate)?);
    }
    let mut builds = logs.iter().map(|log| Usage::read(log)).collect::<anyhow::Result<Vec<_>>>()?;
    let headers: Vec<_> = builds.iter().map(|(build, _)| &build.header).collect();
    let baseline = baseline::read(&settings, &headers)?.map(Arc::new);
    builds.iter_mut().for_each(|(build, _)| build.baseline = baseline.clone());

    let passed = if is_several {
        report_several(&args, &settings, builds)?
    } else {
        let (build, usage) = builds.remove(0);
        report_one(&args, &settings, build, &usage)?
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::from(GATE_FAILED) })
}

/// Returns `false` if the gate has failed.
fn report_one(
    args: &ReportArgs,
    settings: &Settings,
    mut build: LoggedBuild,
    usage: &Usage,
) -> anyhow::Result<bool> {
    if let Some(label) = &args.label {
        build.header.label = label.clone();
    }
    let gate_result = settings.gate.then(|| GateResult::on(&build, Thresholds::from(settings)));
    args.write(
        || text::render(&build),
        || json::render(&build, gate_result.as_ref()),
        || page::render(&build, usage, gate_result.as_ref()),
        || trace::render(&build, usage),
    )?;
    github::publish_comparison(&build.header.label, &Comparison::of(&build));
    Ok(gate_result.is_none_or(|gate_result| report::announce(&build, &gate_result)))
}

/// Every format shows each build's gate. Only under `--gate` does this return `false` if one has failed.
fn report_several(
    args: &ReportArgs,
    settings: &Settings,
    builds: Vec<(LoggedBuild, Usage)>,
) -> anyhow::Result<bool> {
    let set = BuildSet::new(builds, args.label.clone(), Thresholds::from(settings));
    let gate_result = set.gate();
    args.write(
        || several::text::render(&set),
        || several::json::render(&set, &gate_result),
        || several::page::render(&set, &gate_result),
        || trace::render_several(&set),
    )?;
    github::publish_comparison(&set.label, &set.comparison());
    Ok(!settings.gate || report::announce_several(&set, &gate_result))
}

impl ReportArgs {
    /// Renders and writes the formats that the flags ask for, or the text if they ask for none.
    fn write(
        &self,
        text: impl FnOnce() -> String,
        json: impl FnOnce() -> anyhow::Result<String>,
        page: impl FnOnce() -> String,
        trace: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        if let Some(path) = &self.html {
            report::save(path, &page(), "--html")?;
        }
        if let Some(path) = &self.trace {
            report::save(path, &trace(), "--trace")?;
        }
        if self.json {
            print(&json()?)?;
        } else if self.html.is_none() && self.trace.is_none() {
            print(&text())?;
        }
        Ok(())
    }
}

/// The log to show if none is named. Calls with nothing to do are passed over, except for the gate, which must fail
/// a build that has compiled nothing.
fn last_log(is_for_the_gate: bool) -> anyhow::Result<PathBuf> {
    let no_logs =
        "no build has left a log yet; start one with `ramjob run`, or set RAMJOB_STATE_DIR to where it ran";
    let state = log_files::state_dir()?;
    let newest = event_log::logs(&state).into_iter().next().context(no_logs)?;
    match event_log::last_build(&state) {
        Some(log) if log != newest && !is_for_the_gate => {
            say(
                "the last call has compiled nothing, so this is an earlier build; see `ramjob report --list`",
            );
            Ok(log)
        }
        _ => Ok(newest),
    }
}
