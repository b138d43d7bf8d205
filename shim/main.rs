//! The `ramjob` binary: its commands, and the wrappers that it becomes under another name.

mod commands;
mod device;
mod reports;
mod shards;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::main().unwrap_or_else(|error| {
        eprintln!("ramjob: {error:#}");
        ExitCode::from(2)
    })
}
