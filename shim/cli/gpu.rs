//! The hidden commands that make, ninja, ctest and pytest call under `ramjob run --gpu`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use platform::exit;
use platform::process::ProcessId;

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
    /// Be the relay of the worker with this process id. Without it, the caller's relay is started in the background
    #[arg(long)]
    worker: Option<u32>,
}

pub fn test(GpuTestArgs { worker }: GpuTestArgs) -> Result<ExitCode> {
    match worker {
        Some(pid) => worker::relay(ProcessId::from(pid))?,
        None => worker::start_relay()?,
    }
    Ok(ExitCode::SUCCESS)
}
