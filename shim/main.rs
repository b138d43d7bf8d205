//! The `ramjob` binary. Called by its own name it is a command-line tool, and by any other it is a shim.
//!
//! The modules are layers, and each imports only those before it. docs/architecture.md has their order.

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
mod settings;
mod shard;
mod shell;
mod task;
mod tools;

use std::process::ExitCode;

use platform::exit;
use platform::hook::Redirection;

fn main() -> ExitCode {
    let (words, redirection) = (exit::own_words(), Redirection::take());
    if words.get(1).is_none_or(|command| command != "broker") {
        context::lineage::rejoin();
    }
    exit::keep_exit_statuses();
    console::start_debug_log();
    if let Some(redirection) = redirection {
        return intercept::hooked(redirection, &words).map_or_else(console::ending::with_error, exit::like);
    }
    let outcome = match (&words[..], shard::running_program()) {
        ([_, args @ ..], Some((shared, id))) => shard::build_on_demand(&shared, &id, args).map(exit::like),
        ([name, args @ ..], _) if context::search::is_tool(name) => {
            intercept::shim(name, args).map(exit::like)
        }
        ([_, command @ ..], _) if cli::is_launch(command) => intercept::launch(command).map(exit::like),
        _ => cli::main(),
    };
    outcome.unwrap_or_else(console::ending::with_error)
}
