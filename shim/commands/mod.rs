//! The command line. Each command has a file, with its `Args` and its `run`.

mod check;
mod doctor;
mod env;
mod flags;
mod plan;
mod profile;
mod report;
mod run;
mod shard;
mod status;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

pub use run::run_as_build;

use crate::tool::Tool;
use crate::{search, shell, shims};

/// Runs C++ and CUDA builds as wide as memory allows, and never lets them die of it.
#[derive(Parser)]
#[command(name = "ramjob", version, after_help = LAUNCHER_FORM)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const LAUNCHER_FORM: &str = "`ramjob COMPILER ARGS...` schedules one compile or link, as CMAKE_<LANG>_COMPILER_LAUNCHER needs. \
    In front of any other program, `ramjob` is short for `ramjob run --`.";

#[derive(Subcommand)]
enum Command {
    /// Run a build with its compiles scheduled by memory
    Run(run::Args),
    /// Make the directory of shims for PATH, and print its path
    Shims,
    /// Print shell exports that do what `run` sets up
    Env(env::Args),
    /// Print the CMake module, Ramjob.cmake
    CmakeModule,
    /// Show the limits, the settings and the tools that ramjob sees
    Doctor(doctor::Args),
    /// Show what runs, waits or is paused, and why
    Status(status::Args),
    /// Show where a build's memory and time went
    Report(report::Args),
    /// Work out whether a build fits a machine, and how long it takes
    Plan(plan::Args),
    /// Export, import, merge or show measurements
    Profile(profile::Args),
    /// Show how a build splits across machines
    Shard(shard::Args),
    /// List and check the device code in built files
    Check(check::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Serve on the socket that is standard input. Shims start this themselves
    #[command(hide = true)]
    Broker { address: String },
}

/// Whether the words after `ramjob` are another program's command, rather than one of ours.
pub fn is_launch(words: &[OsString]) -> bool {
    let Some(first) = words.first() else { return false };
    let is_ours = || first == "help" || first.to_str().is_some_and(Command::has_subcommand);
    let is_program =
        || first.as_encoded_bytes().contains(&b'/') || first.to_str().and_then(search::first).is_some();
    let has_compiler_flags = || {
        !first.as_encoded_bytes().starts_with(b"-") && words.iter().any(|word| word == "-c" || word == "-o")
    };
    Tool::of(first).is_some()
        || (words.len() > 1 && (first == "--compress" || first == "--no-compress"))
        || (!is_ours()
            && (is_program() || has_compiler_flags() || first.to_str().and_then(shell::assignment).is_some()))
}

pub fn main() -> Result<ExitCode> {
    let print = |text: &[u8]| Ok(io::stdout().write_all(text).map(|()| ExitCode::SUCCESS)?);
    match parse()?.command {
        Command::Run(args) => run::run(args),
        Command::Shims => env::print_shims(),
        Command::Env(args) => env::run(args),
        Command::CmakeModule => print(shims::CMAKE_MODULE.as_bytes()),
        Command::Doctor(args) => doctor::run(args),
        Command::Status(args) => status::run(args),
        Command::Report(args) => report::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Shard(args) => shard::run(args),
        Command::Check(args) => check::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ramjob", &mut script);
            print(&script)
        }
        Command::Man => print(&man_page()?),
        Command::Broker { address } => {
            let listener = io::stdin().as_fd().try_clone_to_owned()?.into();
            jobserver_broker::broker::serve(listener, &serde_json::from_str(&address)?)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// A mistake gets one line, like any other error.
fn parse() -> Result<Cli> {
    Cli::try_parse().or_else(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        let text = error.render().to_string();
        let is_fact = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more");
        let facts: Vec<_> = text
            .lines()
            .map(str::trim)
            .take_while(is_fact)
            .filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"))
            .collect();
        bail!("{}; see --help", facts.join(" ").trim_start_matches("error: ").replace(" tip:", ";"))
    })
}

/// One page, with a section for each command's flags.
fn man_page() -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let man = clap_mangen::Man::new(cli.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    writeln!(page, ".SH DESCRIPTION\n{LAUNCHER_FORM}")?;
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        let heading = format!(
            ".SH \"RAMJOB {}\"\n{}.",
            command.get_name().to_uppercase(),
            command.get_about().unwrap_or_default()
        );
        page.extend(String::from_utf8_lossy(&options).replace(".SH OPTIONS", &heading).bytes());
    }
    Ok(page)
}
