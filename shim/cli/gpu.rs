//! The hidden commands that the exec hook and pytest call under `ramjob run --gpu`.

use std::process::ExitCode;

use anyhow::Result;
use platform::process::ProcessId;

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
