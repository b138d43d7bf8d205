//! `ramjob run`, which runs a whole build.

use std::ffi::OsString;
use std::process::ExitCode;

use platform::exit;

use super::flags::Flags;
use super::gate::with_implied_gate;
use crate::run;

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    flags: Flags,
    /// The build's command, such as `pip wheel .` or `ninja`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(RunArgs { flags, command }: RunArgs) -> anyhow::Result<ExitCode> {
    // If the command died of a signal, `exit::like` raises that signal here. It is called only after `run` has returned,
    // because the supervisor cleans up when it is dropped.
    run::run(with_implied_gate(flags.0), &command).map(exit::like)
}
