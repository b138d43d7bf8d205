//! The command line. Each command has a file, with its arguments and its `run`.

mod check;
mod doctor;
mod env;
mod exec;
mod flags;
mod gpu;
mod plan;
mod profile;
mod report;
mod run;
mod shard;
mod shells;
mod status;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use platform::ipc::Listener;

use self::check::CheckArgs;
use self::doctor::DoctorArgs;
use self::env::EnvArgs;
use self::exec::ExecArgs;
use self::gpu::{GpuStepArgs, GpuTestArgs};
use self::plan::PlanArgs;
use self::profile::ProfileArgs;
use self::report::ReportArgs;
use self::run::RunArgs;
use self::shard::ShardArgs;
use self::status::StatusArgs;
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

const LAUNCHER_FORM: &str = "`ramjob COMPILER ARGS...` schedules one compile or link, as CMAKE_<LANG>_COMPILER_LAUNCHER needs. \
    In front of any other program, `ramjob` is short for `ramjob run --`. \
    RAMJOB_LOG=debug prints each decision with its reason, and RAMJOB_DISABLE=1 turns ramjob off.";

#[derive(Subcommand)]
enum CliCommand {
    /// Run a build, with as many compiles at once as memory allows
    Run(RunArgs),
    /// Run any one command as a task, once there is memory for it
    Exec(ExecArgs),
    /// Print a directory to put first in PATH, so that every build goes through ramjob
    Shims,
    /// Print shell commands that put the shims in PATH, and set MAX_JOBS
    Env(EnvArgs),
    /// Print the CMake module, Ramjob.cmake
    CmakeModule,
    /// Print the pytest plugin, for a pytest that `ramjob run --gpu` does not start itself
    PytestPlugin,
    /// Show the limits, the settings and the tools that ramjob sees
    Doctor(DoctorArgs),
    /// Show what runs, waits or is paused, and why
    Status(StatusArgs),
    /// Show where a build's memory and time went
    Report(ReportArgs),
    /// Work out whether a build fits a machine, and how long it takes
    Plan(PlanArgs),
    /// Carry compiles' measured memory from one machine to another
    Profile(ProfileArgs),
    /// Show how a build splits across machines
    Shard(ShardArgs),
    /// List the GPU code in built files, and check that no architecture is missing
    Check(CheckArgs),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Run a command of make, ninja or ctest under `ramjob run --gpu`
    #[command(hide = true)]
    GpuStep(GpuStepArgs),
    /// Tell the pytest worker above when a test may run
    #[command(hide = true)]
    GpuTest(GpuTestArgs),
    /// Print the words of the process that has called ramjob, one to a line. CMake cannot read its own
    #[command(hide = true)]
    CallerWords,
    /// Serve on the socket that is standard input. Shims start this themselves
    #[command(hide = true)]
    Broker { address: String },
}

/// Whether the words after `ramjob` are another program's command, rather than one of ours.
pub fn is_launch(words: &[OsString]) -> bool {
    let Some(first) = words.first() else { return false };
    // `ramjob env` takes only long flags, and a CMake launcher may begin with the program `env`.
    let is_own_flag = |word: &OsString| word == "-h" || word.as_encoded_bytes().starts_with(b"--");
    if first == "env" {
        return words.iter().any(search::is_tool) || !words.get(1).is_none_or(is_own_flag);
    }
    let is_ours = || first == "help" || first.to_str().is_some_and(CliCommand::has_subcommand);
    let is_program = || platform::files::is_path(first) || first.to_str().and_then(search::first).is_some();
    let has_compiler_flags = || {
        !first.as_encoded_bytes().starts_with(b"-")
            && words.iter().any(|word| word == "-c" || word == "-o" || word == "/c")
    };
    search::is_tool(first)
        || (words.len() > 1 && (first == "--compress" || first == "--no-compress"))
        || (!is_ours()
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
        CliCommand::GpuStep(args) => gpu::step(args),
        CliCommand::GpuTest(args) => gpu::test(args),
        CliCommand::Doctor(args) => doctor::run(args),
        CliCommand::Status(args) => status::run(args),
        CliCommand::Report(args) => report::run(args),
        CliCommand::Plan(args) => plan::run(args),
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
