//! `ramjob why`, which shows what makes one file's compile heavy.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use platform::exit;

use crate::settings::Settings;
use crate::settings::value::SettingValue;
use crate::why::{self, Wanted};

#[derive(clap::Args)]
#[command(override_usage = "ramjob why [OPTIONS] <FILE>\n       ramjob why [OPTIONS] -- <COMMAND>...")]
pub struct WhyArgs {
    /// The source, or the object that is made from it
    #[arg(required_unless_present = "command")]
    file: Option<PathBuf>,
    /// The directory with compile_commands.json or build.ninja [default: the newest in the project that has the file]
    #[arg(short = 'p', long, value_name = "BUILD_DIR")]
    build_dir: Option<PathBuf>,
    /// Stop a compile when it uses this much memory [default: 90% of what is free]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    budget: Option<OsString>,
    /// How long to go on with experiments after the first compile [default: five times that compile, or at least 1m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// The compiler and its arguments, in place of FILE
    #[arg(last = true, conflicts_with_all = ["file", "build_dir"])]
    command: Vec<OsString>,
}

pub fn run(WhyArgs { file, build_dir, budget, time_limit, command }: WhyArgs) -> anyhow::Result<ExitCode> {
    let flags = budget.map(|size| ("budget", SettingValue::new(size, "--budget")));
    let settings = Settings::load(flags.into_iter().collect(), &[])?;
    let wanted = match file {
        Some(file) => Wanted::File { file, build_dir },
        None => Wanted::Command(command),
    };
    why::explain(&wanted, settings, time_limit).map(exit::like)
}
