//! The `ramjob` binary. Called as `ramjob` it is a command-line tool. Called by the name of a compiler or a
//! build tool, or started in place of one by the exec hook, it is that tool's *shim*.
//!
//! The modules are layers. docs/architecture.md gives their order, and which may import which.

mod check;
mod cli;
mod compilers;
mod compress;
mod console;
mod context;
mod intercept;
mod plan;
mod project;
mod report;
mod run;
mod self_test;
mod settings;
mod shard;
mod shell;
mod task;
mod tools;
mod why;

use std::process::ExitCode;

use platform::exit;
use platform::hook::{Redirection, SkippedShell};

fn main() -> ExitCode {
    let (words, redirection, shell) = (exit::own_words(), Redirection::take(), SkippedShell::take());
    if tools::ninja::roll_call::answer() {
        return ExitCode::SUCCESS;
    }
    if let Some(outcome) = self_test::play_role(&words) {
        return outcome.unwrap_or_else(console::ending::with_error);
    }
    // The broker serves every build, so it must not join the one that has started it.
    if words.get(1).is_none_or(|command| command != "broker") {
        context::lineage::rejoin();
    }
    exit::keep_exit_statuses();
    console::start_debug_log();
    if let Some(redirection) = redirection {
        let end = |status| shell.map_or_else(|| exit::like(status), |shell| shell.end(status));
        return intercept::hooked(redirection, &words).map_or_else(console::ending::with_error, end);
    }
    let outcome = match (&words[..], shard::running_program()) {
        // This process stands in for a program that a shard has not linked yet.
        ([_, args @ ..], Some((shared, id))) => shard::build_on_demand(&shared, &id, args).map(exit::like),
        ([name, args @ ..], _) if context::search::is_tool(name) => {
            intercept::shim(name, args).map(exit::like)
        }
        ([_, command @ ..], _) if cli::is_launch(command) => intercept::launch(command).map(exit::like),
        _ => cli::main(),
    };
    outcome.unwrap_or_else(console::ending::with_error)
}
