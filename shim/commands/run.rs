//! `ramjob run`.

use std::ffi::OsString;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use jobserver_broker::profile::Profile;
use jobserver_broker::scheduler::Threads;

use super::flags::Flags;
use crate::device::compress;
use crate::lineage::Anchor;
use crate::reports::{self, Conclusion, GATE_FAILED, Progress, Thresholds};
use crate::session::Session;
use crate::settings::{self, Settings};
use crate::shards::hooks;
use crate::supervisor::Supervisor;
use crate::tool::Tool;
use crate::wrappers::dash_j::DashJ;
use crate::{ceiling, environment, exit, search, shims};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The build's command, such as `pip wheel .` or `ninja`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(Args { flags, command }: Args) -> Result<ExitCode> {
    // The supervisor cleans up as it is dropped, which must come before dying of the command's signal.
    build(flags, &command).map(exit::like)
}

/// `ramjob COMMAND...`, where that is no compiler.
pub fn run_as_build(flags: &[OsString], command: &[OsString]) -> Result<ExitStatus> {
    build(Flags::of_launcher(flags), command)
}

fn build(flags: Flags, command: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        exit::say(format_args!("{} is set, so the command runs without ramjob", settings::DISABLE));
        return exit::replace_with(
            Command::new(&command[0]).args(&command[1..]).env("PATH", search::path_without_shims()),
        );
    }
    let settings = flags.settings(command)?;
    check_early(&settings)?;
    let tool = Tool::of(&command[0]).filter(|tool| tool.is_build_tool());
    let dash_j = tool.and_then(|tool| DashJ::take(tool, &command[1..]).jobs?.count());
    supervise(Session::new(settings, &Anchor::own(), dash_j)?, command)
}

/// Finds now what would otherwise go wrong hours from now.
fn check_early(settings: &Settings) -> Result<()> {
    if let Some(profile) = &settings.profile {
        if profile.exists() {
            Profile::read(profile).with_context(|| settings.origin("profile"))?;
        } else {
            // A CI cache is empty on its first run.
            exit::say(format_args!(
                "{}: there is no {} yet; building without it",
                settings.origin("profile"),
                profile.display()
            ));
        }
    }
    if let Some(report) = &settings.report_json {
        let is_writable =
            report.parent().is_some_and(|dir| std::fs::create_dir_all(dir).is_ok()) && !report.is_dir();
        ensure!(is_writable, "{}: {} cannot be written", settings.origin("report_json"), report.display());
    }
    for name in ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "NVCC_THREADS"] {
        if let Some(text) = ceiling::unreadable(name) {
            exit::say(format_args!(
                "{name}: {text:?} is not a count, so it is no ceiling; write a number, or unset it"
            ));
        }
    }
    settings::stray_variables()
        .iter()
        .for_each(|name| exit::say(format_args!("{name} is not a setting, and is ignored")));
    Ok(())
}

fn supervise(session: Session, command: &[OsString]) -> Result<ExitStatus> {
    let mut supervisor = Supervisor::new(session)?;
    let session = supervisor.session.clone();
    let prepared = hooks::before_run(&session, command)
        .and_then(|more| more.map(|more| prepare(&session, command, more)).transpose());
    let mut build = match prepared {
        Ok(Some(build)) => build,
        other => {
            supervisor.close(if other.is_ok() { 0 } else { 2 });
            return other.map(|_| exit::status(0));
        }
    };
    if let Some(ceiling) = &session.build.ceiling {
        let (jobs, cores, origin) = (ceiling.jobs, session.build.cores, &ceiling.origin);
        exit::say(format_args!("{origin} is a ceiling: at most {jobs} at once, with {cores} cores"));
    }
    if let Threads::UpTo(most) = session.threads
        && most < session.build.width()
    {
        exit::say(format_args!("NVCC_THREADS is a ceiling: nvcc gets at most {most}"));
    }
    let progress = supervisor.log.as_ref().map(|log| Progress::new(log, command));
    let status = supervisor.run(&mut build, progress)?;

    let log = supervisor.log.as_deref();
    let passed = log
        .context("the build has no log, so it has no summary")
        .and_then(|log| reports::conclude(log, &conclusion(&session.settings)));
    let status = hooks::after_run(&session, log, status)?;
    let was_asked_for = session.settings.gate || session.settings.report_json.is_some();
    let passed = match passed {
        Err(error) if !(was_asked_for && status.success()) => {
            exit::say(format_args!("{error:#}"));
            true
        }
        other => other?,
    };
    if status.success()
        && let Err(error) = compress::after_run(&session)
    {
        exit::say(format_args!("{error:#}"));
        return Ok(exit::status(1));
    }
    Ok(if passed || !status.success() { status } else { exit::status(GATE_FAILED) })
}

/// The build's command, with the shims in its PATH and `more` in its environment.
fn prepare(session: &Session, words: &[OsString], more: environment::Variables) -> Result<Command> {
    let shims = shims::Shims::make(&session.address, |name| {
        shims::suits_command(name, &words[0], &session.settings)
    })?;
    let mut command = Command::new(&words[0]);
    if Tool::of(&words[0]).is_some() {
        // Through ramjob, so that one given by its path is scheduled too.
        search::real(&words[0])?;
        command = Command::new(std::env::current_exe()?);
        command.arg(&words[0]);
    }
    command.args(&words[1..]).envs(environment::variables(&shims, session)?).envs(more);
    Ok(command)
}

fn conclusion(settings: &Settings) -> Conclusion {
    Conclusion {
        report_json: settings.report_json.as_ref().map(|path| path.0.clone()),
        gate: settings.gate.then(|| Thresholds::from(settings)),
    }
}
