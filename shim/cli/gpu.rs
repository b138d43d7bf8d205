//! The hidden commands that the exec hook and pytest call under `ramjob run --gpu`.

use std::process::ExitCode;

use anyhow::Result;
use platform::process::ProcessId;

use crate::console::print;
use crate::task::companion;
use crate::task::gpu::worker;

#[derive(clap::Args)]
pub struct GpuCompanionArgs {
    /// The process that opens a GPU
    pid: ProcessId,
    /// Be the companion, where the default is to start one in the background
    #[arg(long)]
    serve: bool,
    /// The process has the device open already, and no hook to hold it
    #[arg(long)]
    unhooked: bool,
}

pub fn accompany(GpuCompanionArgs { pid, serve, unhooked }: GpuCompanionArgs) -> ExitCode {
    if !serve {
        companion::start_for_hook(pid);
    } else if let Err(error) = companion::serve(pid, !unhooked) {
        log::debug!("process {pid} goes on as no GPU task: {error:#}");
    }
    ExitCode::SUCCESS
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
