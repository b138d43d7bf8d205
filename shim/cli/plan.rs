//! `ramjob plan`, which predicts whether a build fits a machine, and how long it takes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jobserver_broker::model::Bytes;
use jobserver_broker::store::Profile;

use crate::console::print;
use crate::context::Session;
use crate::plan::{self, BuildPlan, PackageSample, Workload};
use crate::report::log_files;
use crate::report::model::LoggedBuild;
use crate::run;

const MOST_CORES: u32 = 1024;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The build's measurements [default: those of the last build]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Count only this package
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Memory that the compilers may use, such as 16G [default: what a build may use here]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<String>,
    /// Cores that the build may use, up to 1024 [default: those of this machine]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cores: Option<String>,
    /// Also say how many such machines finish in this time, such as 6h or 1h30m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    deadline: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: PlanArgs) -> anyhow::Result<ExitCode> {
    let memory = match &args.memory {
        Some(text) => text.parse::<Bytes>().context("--memory")?,
        None => Session::current()?.memory(),
    };
    let cores = match &args.cores {
        Some(text) => parse_cores(text)?,
        None => Session::current()?.build.cores.min(MOST_CORES),
    };
    let deadline = args.deadline.as_deref().map(parse_deadline).transpose()?;
    let (logged, profile) = measurements(args.profile.as_deref())?;
    let profile =
        plan::one_for_each_task(&super::profile::of_package(profile, args.package.as_deref())?, memory);
    ensure!(
        profile.records().next().is_some(),
        "{} holds no measurements; build under `ramjob run`, then write one with `ramjob profile export`",
        args.profile.as_ref().map_or("the last build's profile".into(), |file| format!("{file:?}"))
    );
    let samples = PackageSample::of_each_package(&profile);
    // The last build is planned as far as it was measured, since the user has not chosen its profile.
    if logged.is_none() {
        samples.iter().try_for_each(PackageSample::ensure_large_enough)?;
    }
    let records = profile.records().chain(samples.iter().flat_map(PackageSample::stand_ins));
    let plan = BuildPlan::new(Workload::new(records, memory, cores), &samples, deadline, logged);
    print(&if args.json { plan.json() } else { plan.text() })?;
    Ok(if plan.fits() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The profile in `file`. Without a file, the last build and what it has measured.
fn measurements(file: Option<&Path>) -> anyhow::Result<(Option<LoggedBuild>, Profile)> {
    if let Some(file) = file {
        return Ok((None, Profile::read(file)?));
    }
    run::await_saved_logs();
    let (build, profile) = plan::last_build(&log_files::state_dir()?)
        .context("no build has been measured yet; start one with `ramjob run`, or give --profile")?;
    Ok((Some(build), profile))
}

fn parse_cores(text: &str) -> anyhow::Result<u32> {
    let cores = text.trim().parse().ok().filter(|cores| (1..=MOST_CORES).contains(cores));
    cores.ok_or_else(|| anyhow!("--cores: {text:?} is not a number from 1 to {MOST_CORES}"))
}

/// Parses `6h`, `1h30m`, `90 min` or `1.5h`. A number without a unit is refused as ambiguous.
fn parse_deadline(text: &str) -> anyhow::Result<Duration> {
    // humantime reads `M` as months, hence the lower case. It refuses `.5h`, hence the leading zero.
    let time = humantime::parse_duration(&format!("0{}", text.trim().to_ascii_lowercase()));
    time.ok().filter(|time| !time.is_zero()).ok_or_else(|| {
        anyhow!("--deadline: {text:?} is not a time; write it with a unit, such as 6h, 90m or 1h30m")
    })
}
