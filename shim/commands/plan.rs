//! `ramjob plan`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jobserver_broker::profile::Profile;
use jobserver_broker::quantity::Bytes;
use jobserver_broker::unit::Kind;

use crate::planning::{Plan, Workload};
use crate::reports::print;

const MOST_CORES: u32 = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// The build's measurements, from `ramjob profile export`
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// The memory that the build may use, such as 16G
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: String,
    /// The cores that the build may use
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cores: String,
    /// Also say how many such machines finish in this time, such as 6h or 1h30m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    deadline: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let memory: Bytes = args.memory.parse().context("--memory")?;
    let cores = args.cores.trim().parse().ok().filter(|cores| (1..=MOST_CORES).contains(cores));
    let cores =
        cores.ok_or_else(|| anyhow!("--cores: {:?} is not a number from 1 to {MOST_CORES}", args.cores))?;
    let deadline = args.deadline.as_deref().map(parse_deadline).transpose()?;
    let profile = Profile::read(&args.profile)?;
    let (links, compiles): (Vec<_>, Vec<_>) =
        profile.records().partition(|record| record.unit.kind == Kind::Link);
    ensure!(
        !(compiles.is_empty() && links.is_empty()),
        "{:?} holds no measurements; build under `ramjob run`, then write one with `ramjob profile export`",
        args.profile
    );
    let plan = Plan::new(Workload { compiles, links, memory, cores }, deadline);
    print(&if args.json { plan.json() } else { plan.text() })?;
    Ok(if plan.fits() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Reads `6h`, `1h30m`, `90 min` or `1.5h`. A bare number could mean any of them.
fn parse_deadline(text: &str) -> anyhow::Result<Duration> {
    let total = || {
        let lower = text.to_ascii_lowercase().replace(' ', "");
        let (mut rest, mut seconds) = (lower.as_str(), 0.0);
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(char::is_alphabetic)?);
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            let each = match unit {
                "s" | "sec" | "second" | "seconds" => 1.0,
                "m" | "min" | "minute" | "minutes" => 60.0,
                "h" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                _ => return None,
            };
            seconds += each * number.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
            rest = after;
        }
        Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
    };
    total().ok_or_else(|| {
        anyhow!("--deadline: {text:?} is not a time; write it with a unit, such as 6h, 90m or 1h30m")
    })
}
