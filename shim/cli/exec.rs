//! `ramjob exec`, which runs any one command as a task.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;
use platform::exit;

use crate::context::naming::{self, LONGEST_NAME};
use crate::settings;
use crate::task::command;
use crate::task::command::CommandOptions;

#[derive(clap::Args)]
pub struct ExecArgs {
    /// The task's name in history and reports [default: its program and first file]
    #[arg(long)]
    name: Option<String>,
    /// Let ramjob kill the command for memory and run it again
    #[arg(long)]
    retry: bool,
    /// Also wait for memory on a GPU, and run the command on that GPU
    #[arg(long)]
    gpu: bool,
    /// The command, such as `python train.py`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(ExecArgs { name, retry, gpu, command }: ExecArgs) -> anyhow::Result<ExitCode> {
    let has_valid_length = |name: &String| (1..=LONGEST_NAME).contains(&name.chars().count());
    ensure!(name.as_ref().is_none_or(has_valid_length), "--name: give from 1 to {LONGEST_NAME} characters");
    let mut unit = naming::unit(&command, &settings::working_dir());
    unit.source = name.unwrap_or(unit.source);
    command::run(&command, unit, CommandOptions { may_retry: retry, may_use_a_gpu: gpu }).map(exit::like)
}
