//! The ninja shim: decides how many commands ninja may start.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::model::Event;
use platform::tokens;

use super::build_tool::BuildCall;
use super::reroute::Rerouted;
use super::{look_ahead, pools, resumable};
use crate::buildtool::{BuildTool, Jobs, Makeflags, NinjaArgs, makeflags};
use crate::context::queries;
use crate::context::shims::toolkits;
use crate::exec::early_stop;
use crate::supervisor::{self, stored_paths};

pub fn builds(args: &[OsString]) -> bool {
    !NinjaArgs::read(args).only_asks
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let mut line = NinjaArgs::read(&call.rest);
    let rerouted = Rerouted::make(call.session, &call.tool.real, &line);
    if rerouted.is_none() {
        stored_paths::check_manifest(call.session, &line);
    }
    let copy = rerouted.as_ref().map(|rerouted| rerouted.manifest.clone());
    line.file = copy.clone().or(line.file);
    let with_jobs = |mut command: Command, jobs: Option<u32>| {
        let args = if jobs.is_some() { &call.rest } else { call.args };
        // The last -f wins.
        let (flags, targets) = args.split_at(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
        let file = copy.iter().flat_map(|copy| ["-f".as_ref(), copy.as_os_str()]);
        command.args(jobs.map(|jobs| format!("-j{jobs}"))).args(flags).args(file).args(targets);
        command
    };
    let typed = call.jobs.filter(|_| !call.is_guess);
    let call = BuildCall { must_return: rerouted.is_some(), rest: call.rest.clone(), ..*call };
    let status = run_with_width(&call, &call.tool.real, Some(&line), typed, call.tool.command(), with_jobs);
    rerouted.into_iter().for_each(Rerouted::restore_log);
    status
}

/// Runs `command`, which is or runs the program `ninja`. `line` is what that ninja will be told, if it is
/// known, and `typed` a `-j` that a person gave. `with_jobs` adds the arguments: with this `-j`, or as given.
pub fn run_with_width(
    call: &BuildCall<'_>,
    ninja: &Path,
    line: Option<&NinjaArgs>,
    typed: Option<Jobs>,
    mut command: Command,
    with_jobs: impl Fn(Command, Option<u32>) -> Command,
) -> Result<ExitStatus> {
    let (session, width) = (call.session, call.session.build.width());
    let is_plain =
        |line: &NinjaArgs| line.manifest().is_some_and(|it| resumable::is_plain_manifest(&it, &line.dir));
    let resumes = !call.must_return
        && resumable::suits_targets(line.map(|line| &*line.targets))
        && line.is_none_or(is_plain);
    let resumed = resumes.then_some(BuildTool::Ninja);
    let finish = |mut command: Command, must_return: bool| {
        BuildCall { must_return: must_return || call.must_return, rest: Vec::new(), ..*call }
            .finish(&mut command, resumed)
    };
    makeflags::withhold_offer(&mut command);
    let is_named = |name: &str| line.is_some_and(|line| line.mentions(name));
    toolkits::add_shims(&mut command, session, is_named);

    let inherited = Makeflags::inherited();
    if call.jobs.is_none() && inherited.has_jobserver() && inherited.offer().is_none() {
        // The shim holds tokens for a ninja that cannot take them: one before 1.13, or any from a jobserver
        // on descriptors, as ramjob's is.
        let needs_help = inherited.is_ramjobs() || !queries::is_at_least(session, ninja, [1, 13]);
        let tokens = needs_help.then(|| tokens::take_inherited(width - 1)).flatten();
        let jobs = tokens.as_ref().map(|tokens| tokens.len() as u32 + 1);
        log::debug!("ninja: obeys the jobserver that it has inherited; -j from its tokens: {jobs:?}");
        return finish(with_jobs(command, jobs), tokens.is_some());
    }
    let is_narrow = |jobs: Jobs| !jobs.exceeds(width.max(2) - 1);
    if typed.is_some_and(is_narrow) || (width == 1 && call.jobs == Some(Jobs::Count(1))) {
        log::debug!("ninja: keeps its -j, which is narrower than the build may be");
        return finish(with_jobs(command, None), false);
    }
    let plan = line.map(|line| look_ahead::plan(session, ninja, line)).unwrap_or_default();
    line.and_then(|line| pools::note(session, line, plan.compiles > 0));
    if plan.compiles > 0 {
        session.log(Event::Expected { jobs: plan.compiles });
    }
    if plan.is_all_shimmed {
        supervisor::mark_all_shimmed(session);
    }
    if plan.ahead > 0 {
        log::debug!("ninja: may start {} commands beyond the {width} that can run", plan.ahead);
        let mut command = with_jobs(command, Some(width + plan.ahead));
        let stops_at_a_failure = line.is_some_and(|line| !line.keeps_going);
        return if stops_at_a_failure {
            call.watch(&mut command, resumed, |command| early_stop::run(command, session, ninja))
        } else {
            finish(command, false)
        };
    }
    let jobs = match typed {
        Some(jobs) => session.cap.filter(|&cap| jobs.exceeds(cap)),
        None if call.jobs.is_some() => Some(width),
        None => session.cap,
    };
    log::debug!("ninja: {}", jobs.map_or("runs as it was called".into(), |jobs| format!("gets -j{jobs}")));
    finish(with_jobs(command, jobs), false)
}
