//! `ramjob run` from start to end: the checks before a build, the build's environment, and the summary and
//! the gate after it.
//!
//! It exits as its command did, unless the gate or `--compress` fails a build that has succeeded. It writes
//! only to stderr, except where a report is sent to stdout.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::{Ceiling, Event, Threads};
use jobserver_broker::store::Profile;
use platform::process::ProcessId;
use platform::{exit, files};

use super::supervisor::Supervisor;
use crate::console::{ending, say};
use crate::context::{
    Anchor, BuildTool, DashJ, NoHook, Session, Variables, callers, ceiling, hook, search, shims,
};
use crate::report::compare::{ComparedBaseline, baseline};
use crate::report::model::{GATE_FAILED, LoggedBuild, measurements};
use crate::report::render::Progress;
use crate::settings::{self, Layer, Settings};
use crate::task::gpu;
use crate::tools::python::{self, pytest};
use crate::tools::visible_shims;
use crate::{compress, report, shard};

const ONLY_ADOPTED: &str = "its compiles can be paused, but not held or retried";

/// `flags` are the settings given on the command line.
pub fn run(flags: Layer, command: &[OsString]) -> Result<ExitStatus> {
    if settings::is_disabled() {
        say(format_args!("{} is set, so the command runs without ramjob", settings::DISABLE));
        return ending::replace_with(search::hide_shims(&mut search::command(command)));
    }
    if files::own_program().is_err() || ProcessId::current().info().is_none() {
        say(
            "ramjob cannot see its own process, so the command runs without it; `ramjob doctor --self-test` shows more",
        );
        return ending::replace_with(search::hide_shims(&mut search::command(command)));
    }
    let settings = Settings::load(flags.clone(), command)?;
    check_early(&settings)?;
    // This is read first, so that a mistake shows at once, and so that the build cannot replace its own baseline.
    let baseline = baseline::read(&settings, &[])?;
    let dash_j = BuildTool::of(&command[0]).and_then(|tool| DashJ::take(tool, &command[1..]).jobs?.count());
    // If the user has named a package, that name covers everything that the command builds.
    let packages = settings.package.is_none().then(|| Settings::of_packages(&flags, command)).transpose()?;
    let session = Session::new(settings, &Anchor::own(), dash_j)?;
    session.provide_for(packages.unwrap_or_default(), dash_j)?;
    supervise(session, command, baseline)
}

/// Reports mistakes in the settings now, which would otherwise show only after hours of building.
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
    for name in settings::stray_variables() {
        say(format_args!("{name} is not a setting, and is ignored"));
    }
    Ok(())
}

fn supervise(
    session: Session,
    command: &[OsString],
    baseline: Option<ComparedBaseline>,
) -> Result<ExitStatus> {
    let mut supervisor = Supervisor::new(session);
    let session = supervisor.session.clone();
    shard::build_size::log_start(&session);
    compress::before_run(&session);
    let prepared = shard::before_run(&session, command)
        .and_then(|more| more.map(|more| prepare(&session, command, more)).transpose());
    let (mut build, has_hook) = match prepared {
        Ok(Some(build)) => build,
        // A shard has nothing to build.
        Ok(None) => {
            supervisor.link.close(0);
            return Ok(exit::with_code(0));
        }
        Err(error) => {
            supervisor.link.close(2);
            return Err(error);
        }
    };
    announce_ceilings(&session);
    match &session.hook {
        Ok(_) | Err(NoHook::NotOnThisSystem) => {}
        Err(reason) => supervisor.link.log(Event::Warning { text: format!("{reason}, so {ONLY_ADOPTED}") }),
    }
    let progress = supervisor.link.log.as_ref().map(|log| Progress::new(log, command));
    let status = supervisor.run(&mut build, progress)?;

    let log = supervisor.link.log.as_deref();
    // This prints the summary, and says whether the build has passed the gate.
    let passed = log
        .context("the build has no log, so it has no summary")
        .and_then(|log| report::conclude(log, &session.settings, baseline));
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
    // A missing summary fails the run only if the user has asked for a gate or a report, and the build itself
    // has succeeded.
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

/// Names each ceiling that keeps the build from using all of its cores.
fn announce_ceilings(session: &Session) {
    let cores = session.build.cores;
    if let Some(Ceiling { jobs, origin }) = &session.build.ceiling
        && *jobs < cores
    {
        say(format_args!("{origin} is a ceiling: at most {jobs} of the {cores} cores will compile at once"));
    }
    if let Threads::UpTo(most) = session.threads
        && most < session.build.width()
    {
        say(format_args!("NVCC_THREADS is a ceiling: each nvcc gets at most --threads {most}"));
    }
}

/// The build's command with `more` in its environment, and whether the hook will reach its compilers.
fn prepare(session: &Session, words: &[OsString], more: Variables) -> Result<(Command, bool)> {
    shims::mend_moved(&session.address);
    let mut words = words.to_vec();
    // A make.bat in the working directory is what cmd means by `make`.
    if search::is_tool(&words[0]) && files::program_at((&words[0]).into()).is_some() {
        words[0] = search::runnable(&words[0]);
    }
    let plugin = if session.settings.gpu_tasks { pytest::load_plugin(&mut words, session)? } else { None };
    // A missing tool is reported here, before the build begins.
    if search::is_tool(&words[0]) {
        search::real(&words[0])?;
    }
    let (mut command, has_hook) = hook::command(&words, session.hook.as_ref().ok())?;
    // A setup.py's own guess is the safer one where ramjob cannot watch the memory.
    let counts =
        python::job_counts(session, callers::builds_a_package(&words) && platform::memory::can_be_measured());
    command.envs(visible_shims::variables_for_a_run(session, &words)?).envs(counts).envs(more).envs(plugin);
    if session.settings.gpu_tasks {
        let switches = gpu::switches();
        switches.notice().into_iter().for_each(say);
        command.envs(switches.variables());
    }
    Ok((command, has_hook))
}
