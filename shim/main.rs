//! The `ramjob` binary: its commands, and the wrappers that it becomes under another name.

#[cfg(target_os = "linux")]
mod ceiling;
#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod compile;
#[cfg(target_os = "linux")]
mod device;
#[cfg(target_os = "linux")]
mod environment;
#[cfg(target_os = "linux")]
mod exit;
#[cfg(target_os = "linux")]
mod invocation;
#[cfg(target_os = "linux")]
mod lineage;
#[cfg(target_os = "linux")]
mod makeflags;
#[cfg(target_os = "linux")]
mod reports;
#[cfg(target_os = "linux")]
mod search;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod shards;
#[cfg(target_os = "linux")]
mod shims;
#[cfg(target_os = "linux")]
mod supervisor;
#[cfg(target_os = "linux")]
mod tool;
#[cfg(target_os = "linux")]
mod wrappers;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let outcome = match &words[..] {
        [name, args @ ..] if tool::Tool::of(name).is_some() => wrappers::shim(name, args).map(exit::like),
        [_, command @ ..] if commands::is_launch(command) => wrappers::launch(command).map(exit::like),
        _ => commands::main(),
    };
    outcome.unwrap_or_else(exit::with_error)
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("ramjob: {} is not supported yet; ramjob runs only on Linux", std::env::consts::OS);
    ExitCode::from(2)
}
