//! The commands that `ramjob run --gpu` has make, ninja, ctest and pytest call.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use platform::exit;

use crate::console::print;
use crate::intercept::gpu_step;
use crate::task::gpu::worker;

#[derive(clap::Args)]
pub struct GpuStepArgs {
    /// The name of the ctest test that the command is
    #[arg(long, requires = "command")]
    test: Option<String>,
    /// Without it, the command is that of the ninja rule above
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn step(GpuStepArgs { test, command }: GpuStepArgs) -> Result<ExitCode> {
    let status = match test {
        Some(name) => gpu_step::run_test(&name, command),
        None if command.is_empty() => gpu_step::run_rule(),
        None => gpu_step::run_recipe(command),
    };
    status.map(exit::like)
}

#[derive(clap::Args)]
pub struct GpuTestArgs {
    /// Print the variables that give the worker of this number its GPU
    #[arg(long, required_unless_present = "name")]
    choose: Option<usize>,
    name: Option<String>,
}

pub fn test(GpuTestArgs { choose, name }: GpuTestArgs) -> Result<ExitCode> {
    match choose {
        Some(number) => _ = print(&serde_json::to_string(&worker::choose_gpu(number))?)?,
        None => worker::run_test(&name.unwrap_or_default())?,
    }
    Ok(ExitCode::SUCCESS)
}
