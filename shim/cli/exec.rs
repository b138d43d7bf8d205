//! `ramjob exec`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;
use platform::exit;

use crate::exec::command;

/// A name goes into every message about its task, and into history.
const LONGEST_NAME: usize = 200;

#[derive(clap::Args)]
pub struct ExecArgs {
    /// What to call the task in history and reports [default: its program and first file]
    #[arg(long)]
    name: Option<String>,
    /// Let ramjob kill the command for memory and run it again. Its output then appears when it ends
    #[arg(long)]
    retry: bool,
    /// The command, such as `python train.py`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(ExecArgs { name, retry, command }: ExecArgs) -> anyhow::Result<ExitCode> {
    let is_sound = |name: &String| (1..=LONGEST_NAME).contains(&name.chars().count());
    ensure!(name.as_ref().is_none_or(is_sound), "--name: give from 1 to {LONGEST_NAME} characters");
    command::run(&command, name, retry).map(exit::like)
}
