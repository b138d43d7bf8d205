//! The command line. Each command has a file, with its arguments and its `run`.
//!
//! The doc comments on commands and arguments are the text of `--help`, of the man page and of docs/reference.md.

mod check;
mod clean;
mod doctor;
mod env;
mod exec;
mod flags;
mod gate;
mod gpu;
mod plan;
mod profile;
#[cfg(test)]
mod reference;
mod report;
mod run;
mod shard;
mod shells;
mod stats;
mod status;
mod why;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use platform::ipc::Listener;

use self::check::CheckArgs;
use self::clean::CleanArgs;
use self::doctor::DoctorArgs;
use self::env::EnvArgs;
use self::exec::ExecArgs;
use self::gpu::{GpuCompanionArgs, GpuTestArgs};
use self::plan::PlanArgs;
use self::profile::ProfileArgs;
use self::report::ReportArgs;
use self::run::RunArgs;
use self::shard::ShardArgs;
use self::stats::StatsArgs;
use self::status::StatusArgs;
use self::why::WhyArgs;
use crate::context::{search, shims};
use crate::shell;
use crate::tools::python::pytest;

/// Runs C++ and CUDA builds as wide as memory allows, and never lets them die of it.
#[derive(Parser)]
#[command(name = "ramjob", version, after_help = LAUNCHER_FORM)]
pub struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

const LAUNCHER_FORM: &str = "`ramjob COMPILER ARGS...` schedules one compile or link, so ramjob can be a compiler launcher. \
    In front of any other program, `ramjob` is short for `ramjob run --`. \
    RAMJOB_LOG=debug prints each decision with its reason, and RAMJOB_DISABLE=1 turns ramjob off.";

#[derive(Subcommand)]
enum CliCommand {
    /// Run a build, with as many compiles at once as memory allows
    Run(RunArgs),
    /// Run one command when there is a core and memory for it
    Exec(ExecArgs),
    /// Print a directory to put first in PATH, so that every build goes through ramjob
    Shims,
    /// Print shell commands that put the shims in PATH, and set MAX_JOBS
    Env(EnvArgs),
    /// Print the CMake module
    CmakeModule,
    /// Print the pytest plugin that schedules GPU memory
    PytestPlugin,
    /// Show the limits, the settings and the tools that ramjob sees
    Doctor(DoctorArgs),
    /// Show what is running, waiting or paused, and why
    Status(StatusArgs),
    /// Show where a build's memory and time went
    Report(ReportArgs),
    /// Show what makes one file's compile heavy
    Why(WhyArgs),
    /// Work out whether a build fits a machine, and how long it takes
    Plan(PlanArgs),
    /// Sum up all builds, and estimate how many would have passed the memory limit without ramjob
    Stats(StatsArgs),
    /// Remove the history, logs and statistics that ramjob has stored
    Clean(CleanArgs),
    /// Take measurements from one machine to another
    Profile(ProfileArgs),
    /// Show how a build splits across machines
    Shard(ShardArgs),
    /// List the GPU code in built files, and check its architectures
    Check(CheckArgs),
    /// Print completions for a shell
    Completions {
        /// bash, zsh, fish, elvish or powershell
        #[arg(hide_possible_values = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    /// Schedule a process that opens a GPU under `ramjob run --gpu`
    #[command(hide = true)]
    GpuCompanion(GpuCompanionArgs),
    /// Tell the pytest worker that has called ramjob when its test may run
    #[command(hide = true)]
    GpuTest(GpuTestArgs),
    /// Print the parent process's arguments, one to a line. A CMake script has no other way to read CMake's command line
    #[command(hide = true)]
    CallerWords,
    /// Be the broker, on the listening socket that is standard input. A shim starts the broker when there is none
    #[command(hide = true)]
    Broker { address: String },
}

/// Whether the arguments after `ramjob` are another program's command line, as in `ramjob g++ -c a.cpp`, and not one of
/// ramjob's own commands.
pub fn is_launch(words: &[OsString]) -> bool {
    let Some(first) = words.first() else { return false };
    // `env` is both a command of ramjob's and a program that a CMake launcher may begin with, as in
    // `ramjob env A=1 g++`. ramjob's own `env` takes only `-h` and long flags.
    let is_own_flag = |word: &OsString| word == "-h" || word.as_encoded_bytes().starts_with(b"--");
    if first == "env" {
        return words.iter().any(search::is_tool) || !words.get(1).is_none_or(is_own_flag);
    }
    let is_own_command = || first == "help" || first.to_str().is_some_and(CliCommand::has_subcommand);
    let is_program = || platform::files::is_path(first) || first.to_str().and_then(search::first).is_some();
    // A compiler that is not installed is still launched, so that the error names the compiler.
    let has_compiler_flags = || {
        !first.as_encoded_bytes().starts_with(b"-")
            && words.iter().any(|word| word == "-c" || word == "-o" || word == "/c")
    };
    // The CMake module puts one of these flags between `ramjob` and the compiler.
    let has_launcher_flag = words.len() > 1 && (first == "--compress" || first == "--no-compress");
    search::is_tool(first)
        || has_launcher_flag
        || (!is_own_command()
            && (is_program() || has_compiler_flags() || first.to_str().and_then(shell::assignment).is_some()))
}

pub fn main() -> Result<ExitCode> {
    let print = |text: &[u8]| Ok(io::stdout().write_all(text).map(|()| ExitCode::SUCCESS)?);
    match parse()?.command {
        CliCommand::Run(args) => run::run(args),
        CliCommand::Exec(args) => exec::run(args),
        CliCommand::Shims => env::print_shims(),
        CliCommand::Env(args) => env::run(args),
        CliCommand::CmakeModule => print(shims::CMAKE_MODULE.as_bytes()),
        CliCommand::PytestPlugin => print(pytest::PYTEST_PLUGIN.as_bytes()),
        CliCommand::GpuCompanion(args) => Ok(gpu::accompany(args)),
        CliCommand::GpuTest(args) => gpu::test(args),
        CliCommand::Doctor(args) => doctor::run(args),
        CliCommand::Status(args) => status::run(args),
        CliCommand::Report(args) => report::run(args),
        CliCommand::Why(args) => why::run(args),
        CliCommand::Plan(args) => plan::run(args),
        CliCommand::Stats(args) => stats::run(args),
        CliCommand::Clean(args) => clean::run(args),
        CliCommand::Profile(args) => profile::run(args),
        CliCommand::Shard(args) => shard::run(args),
        CliCommand::Check(args) => check::run(args),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ramjob", &mut script);
            print(&script)
        }
        CliCommand::CallerWords => print(
            platform::process::ProcessId::of_parent().arguments().join("\n".as_ref()).as_encoded_bytes(),
        ),
        CliCommand::Man => print(&man_page()?),
        CliCommand::Broker { address } => {
            jobserver_broker::brokering::serve(Listener::inherited()?, &serde_json::from_str(&address)?)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Parses the command line. clap's message for a mistake is cut down to one line, like ramjob's other errors.
fn parse() -> Result<Cli> {
    Cli::try_parse().or_else(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        let text = error.render().to_string();
        let is_before_usage = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more");
        let lines: Vec<_> = text
            .lines()
            .map(str::trim)
            .take_while(is_before_usage)
            .filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"))
            .collect();
        bail!("{}; see --help", lines.join(" ").trim_start_matches("error: ").replace(" tip:", ";"))
    })
}

/// A single man page, with a section for each command.
fn man_page() -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let man = clap_mangen::Man::new(cli.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    writeln!(page, ".SH DESCRIPTION\n{LAUNCHER_FORM}")?;
    add_man_sections(&cli, "RAMJOB", &mut page)?;
    Ok(page)
}

/// Appends a section for each command below `parent`. `title` is the parent's own heading, such as `RAMJOB PROFILE`.
fn add_man_sections(parent: &clap::Command, title: &str, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        let title = format!("{title} {}", command.get_name().to_uppercase());
        let heading = format!(".SH \"{title}\"\n{}.", command.get_about().unwrap_or_default());
        page.extend(String::from_utf8_lossy(&options).replace(".SH OPTIONS", &heading).bytes());
        add_man_sections(command, &title, page)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_page_is_up_to_date() {
        reference::assert_up_to_date(&Cli::command());
    }

    #[test]
    fn the_man_page_has_the_flags_of_nested_commands() {
        let page = String::from_utf8(man_page().unwrap()).unwrap();
        assert!(page.contains("RAMJOB PROFILE EXPORT") && page.contains(r"\-\-last"), "{page}");
    }
}
