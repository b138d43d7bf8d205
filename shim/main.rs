//! The `ramjob` binary: its commands, and the wrappers that it becomes under another name.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod ceiling;
        mod commands;
        mod compile;
        mod device;
        mod environment;
        mod exit;
        mod headroom;
        mod invocation;
        mod lineage;
        mod makeflags;
        mod notes;
        mod planning;
        mod reports;
        mod search;
        mod session;
        mod settings;
        mod shards;
        mod shell;
        mod shims;
        mod spool;
        mod supervisor;
        mod tool;
        mod wording;
        mod wrappers;
    }
}

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    jobserver_broker::sys::keep_exit_statuses();
    let outcome = match (&words[..], words.first().and_then(tool::Tool::of)) {
        ([name, args @ ..], Some(tool)) => wrappers::shim(tool, name, args).map(exit::like),
        ([_, command @ ..], _) if commands::is_launch(command) => wrappers::launch(command).map(exit::like),
        _ => commands::main(),
    };
    outcome.unwrap_or_else(exit::with_error)
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("ramjob: {} is not supported yet; ramjob runs only on Linux", std::env::consts::OS);
    ExitCode::from(2)
}
