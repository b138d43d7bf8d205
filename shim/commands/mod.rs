//! The command line. Each command has a file, with its `Args` and its `run`.

mod check;
mod plan;
mod profile;
mod report;
mod shard;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs C++ and CUDA builds as wide as memory allows, and never lets them die of it.
#[derive(Parser)]
#[command(name = "ramjob", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what runs, waits or is paused, and why
    Status(status::Args),
    /// Show where a build's memory and time went
    Report(report::Args),
    /// Work out whether a build fits a machine, and how long it takes
    Plan(plan::Args),
    /// Export, import, merge or show measurements
    Profile(profile::Args),
    /// Show how a build splits across machines
    Shard(shard::Args),
    /// List and check the device code in built files
    Check(check::Args),
}

pub fn main() -> anyhow::Result<ExitCode> {
    match Cli::parse().command {
        Command::Status(args) => status::run(args),
        Command::Report(args) => report::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Shard(args) => shard::run(args),
        Command::Check(args) => check::run(args),
    }
}
