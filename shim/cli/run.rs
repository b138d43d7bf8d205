//! `ramjob run`.

use std::ffi::OsString;
use std::process::ExitCode;

use platform::exit;

use super::flags::Flags;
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
    // The supervisor cleans up as it is dropped, which must come before dying of the command's signal.
    run::run(flags.layer(), &command).map(exit::like)
}
