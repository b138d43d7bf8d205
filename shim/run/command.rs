//! `ramjob run` from start to end: the checks before a build, its environment, and the verdict after it.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{Event, Threads};
use jobserver_broker::store::Profile;
use platform::exit;

use super::supervisor::Supervisor;
use crate::console::{ending, say};
use crate::context::{
    Anchor, BuildTool, DashJ, NoHook, Session, Variables, callers, ceiling, hook, search, shims,
};
use crate::report::model::{GATE_FAILED, LoggedBuild, measurements};
use crate::report::render::Progress;
use crate::settings::{self, Layer, Settings};
use crate::tools::python::{self, pytest};
use crate::tools::unhooked;
use crate::{compress, report, shard};

const ONLY_ADOPTED: &str = "its compiles can be paused, but not held or retried";

/// `flags` are the settings given on the command line.
pub fn run(flags: Layer, command: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        say(format_args!("{} is set, so the command runs without ramjob", settings::DISABLE));
        return ending::replace_with(search::hide_shims(&mut search::command(command)));
    }
    let settings = Settings::load(flags.clone(), command)?;
    check_early(&settings)?;
    let dash_j = BuildTool::of(&command[0]).and_then(|tool| DashJ::take(tool, &command[1..]).jobs?.count());
    // A name that was given stands for all that the command builds.
    let packages = settings.package.is_none().then(|| Settings::of_packages(&flags, command)).transpose()?;
    let session = Session::new(settings, &Anchor::own(), dash_j)?;
    session.provide_for(packages.unwrap_or_default(), dash_j)?;
    supervise(session, command)
}

/// Finds now what would otherwise go wrong hours from now.
fn check_early(settings: &Settings) -> Result<()> {
    if let Some(profile) = &settings.profile {
        if profile.exists() {
            Profile::read(profile).with_context(|| settings.origin("profile"))?;
        } else {
            // A CI cache is empty on its first run.
            say(format_args!(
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
    for name in ceiling::VARIABLES {
        if let Some(text) = ceiling::unreadable(name) {
            say(format_args!(
                "{name}: {text:?} is not a count, so it is no ceiling; write a number, or unset it"
            ));
        }
    }
    settings::stray_variables()
        .iter()
        .for_each(|name| say(format_args!("{name} is not a setting, and is ignored")));
    Ok(())
}

fn supervise(session: Session, command: &[OsString]) -> Result<ExitStatus> {
    let mut supervisor = Supervisor::new(session);
    let session = supervisor.session.clone();
    shard::build_size::log_start(&session);
    compress::before_run(&session);
    let prepared = shard::before_run(&session, command)
        .and_then(|more| more.map(|more| prepare(&session, command, more)).transpose());
    let (mut build, has_hook) = match prepared {
        Ok(Some(build)) => build,
        other => {
            supervisor.link.close(if other.is_ok() { 0 } else { 2 });
            return other.map(|_| exit::with_code(0));
        }
    };
    if let Some(ceiling) = session.build.ceiling.as_ref().filter(|ceiling| ceiling.jobs < session.build.cores)
    {
        let (jobs, cores, origin) = (ceiling.jobs, session.build.cores, &ceiling.origin);
        say(format_args!("{origin} is a ceiling: at most {jobs} at once, with {cores} cores"));
    }
    if let Threads::UpTo(most) = session.threads
        && most < session.build.width()
    {
        say(format_args!("NVCC_THREADS is a ceiling: nvcc gets at most {most}"));
    }
    match &session.hook {
        Ok(_) | Err(NoHook::NotOnThisSystem) => {}
        Err(reason) => supervisor.link.log(Event::Warning { text: format!("{reason}, so {ONLY_ADOPTED}") }),
    }
    let progress = supervisor.link.log.as_ref().map(|log| Progress::new(log, command));
    let status = supervisor.run(&mut build, progress)?;

    let log = supervisor.link.log.as_deref();
    let passed = log
        .context("the build has no log, so it has no summary")
        .and_then(|log| report::conclude(log, &session.settings));
    let has_adopted =
        |log| LoggedBuild::read(log).is_ok_and(|build| !measurements::bypassing(&build).is_empty());
    if session.hook.is_ok() && !has_hook && log.is_some_and(has_adopted) {
        say(format_args!(
            "note: {} cannot load the exec hook, since it is static, sanitized or for another processor, so \
             {ONLY_ADOPTED}; put `ramjob run` inside it, in front of the build tool",
            command[0].display()
        ));
    }
    let status = shard::after_run(&session, log, status)?;
    let was_asked_for = session.settings.gate || session.settings.report_json.is_some();
    let passed = match passed {
        Err(error) if !(was_asked_for && status.success()) => {
            say(format_args!("{error:#}"));
            true
        }
        other => other?,
    };
    if status.success()
        && let Err(error) = compress::after_run(&session)
    {
        say(format_args!("{error:#}"));
        return Ok(exit::with_code(1));
    }
    Ok(if passed || !status.success() { status } else { exit::with_code(GATE_FAILED) })
}

/// The build's command with `more` in its environment, and whether the hook will reach its compilers.
fn prepare(session: &Session, words: &[OsString], more: Variables) -> Result<(Command, bool)> {
    shims::mend_moved(&session.address);
    let mut words = words.to_vec();
    let plugin = if session.settings.gpu_tasks { pytest::load_plugin(&mut words, session)? } else { None };
    if search::is_tool(&words[0]) {
        search::real(&words[0])?;
    }
    let (mut command, has_hook) = hook::command(&words, session.hook.as_ref().ok())?;
    let counts = python::job_counts(session, callers::builds_a_package(&words));
    command.envs(unhooked::variables(session)?).envs(counts).envs(more).envs(plugin);
    Ok((command, has_hook))
}
