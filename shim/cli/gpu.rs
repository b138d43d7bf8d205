//! The hidden commands that make, ninja, ctest and pytest call under `ramjob run --gpu`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use platform::exit;

use crate::console::print;
use crate::intercept::gpu_command;
use crate::task::gpu::worker;

#[derive(clap::Args)]
pub struct GpuCommandArgs {
    /// The test's name, if ctest is the caller
    #[arg(long, requires = "command")]
    test: Option<String>,
    /// The command to run. ninja gives none: its rule's command is read from the calling shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run_command(GpuCommandArgs { test, command }: GpuCommandArgs) -> Result<ExitCode> {
    let status = match test {
        Some(name) => gpu_command::run_test(&name, command),
        None if command.is_empty() => gpu_command::run_rule(),
        None => gpu_command::run_recipe(command),
    };
    status.map(exit::like)
}

#[derive(clap::Args)]
pub struct GpuTestArgs {
    /// Choose a GPU for the pytest worker with this number, and print the variables that select it, as JSON
    #[arg(long, required_unless_present = "name")]
    choose: Option<usize>,
    /// The test that is about to run
    name: Option<String>,
}

pub fn test(GpuTestArgs { choose, name }: GpuTestArgs) -> Result<ExitCode> {
    match choose {
        Some(number) => _ = print(&serde_json::to_string(&worker::choose_gpu(number))?)?,
        None => worker::run_test(&name.unwrap_or_default())?,
    }
    Ok(ExitCode::SUCCESS)
}
