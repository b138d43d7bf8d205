//! `ramjob plan`, which predicts from a profile whether a build fits a machine, and how long it takes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jobserver_broker::model::{Bytes, UnitKind};
use jobserver_broker::store::Profile;

use crate::console::print;
use crate::plan::{BuildPlan, PackageSample, Workload};

const MOST_CORES: u32 = 1024;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The build's measurements
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// Count only this package
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Memory that the compilers may use, such as 16G
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: String,
    /// Cores that the build may use, up to 1024
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cores: String,
    /// Also say how many such machines finish in this time, such as 6h or 1h30m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    deadline: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: PlanArgs) -> anyhow::Result<ExitCode> {
    let memory: Bytes = args.memory.parse().context("--memory")?;
    let cores = args.cores.trim().parse().ok().filter(|cores| (1..=MOST_CORES).contains(cores));
    let cores =
        cores.ok_or_else(|| anyhow!("--cores: {:?} is not a number from 1 to {MOST_CORES}", args.cores))?;
    let deadline = args.deadline.as_deref().map(parse_deadline).transpose()?;
    let profile = super::profile::of_package(Profile::read(&args.profile)?, args.package.as_deref())?;
    // Tests and other commands are planned like links, after all the compiles.
    let (links, mut compiles): (Vec<_>, Vec<_>) = profile
        .records()
        .filter(|record| !record.unit.is_on_gpu)
        .partition(|record| matches!(record.unit.kind, UnitKind::Link | UnitKind::Command));
    ensure!(
        !(compiles.is_empty() && links.is_empty()),
        "{:?} holds no measurements; build under `ramjob run`, then write one with `ramjob profile export`",
        args.profile
    );
    let samples = PackageSample::of_each_package(&profile);
    for sample in &samples {
        compiles.extend(sample.stand_ins()?);
    }
    let plan = BuildPlan::new(Workload { compiles, links, memory, cores }, &samples, deadline);
    print(&if args.json { plan.json() } else { plan.text() })?;
    Ok(if plan.fits() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Parses `6h`, `1h30m`, `90 min` or `1.5h`. A number without a unit is refused as ambiguous.
fn parse_deadline(text: &str) -> anyhow::Result<Duration> {
    // humantime reads `M` as months, hence the lower case. It refuses `.5h`, hence the leading zero.
    let time = humantime::parse_duration(&format!("0{}", text.trim().to_ascii_lowercase()));
    time.ok().filter(|time| !time.is_zero()).ok_or_else(|| {
        anyhow!("--deadline: {text:?} is not a time; write it with a unit, such as 6h, 90m or 1h30m")
    })
}
