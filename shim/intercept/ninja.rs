//! The ninja shim: decides how many commands ninja may start.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::model::Event;
use platform::conventions::NINJA_JOINS_POOLS;
use platform::tokens;

use super::build_tool::BuildCall;
use super::reroute::Rerouted;
use super::{look_ahead, pools};
use crate::buildtool::{Jobs, Makeflags, NinjaArgs, makeflags};
use crate::context::queries;
use crate::context::shims::toolkits;
use crate::exec::early_stop;
use crate::supervisor::stored_paths;

pub fn builds(args: &[OsString]) -> bool {
    !NinjaArgs::read(args).only_asks
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let with_args = |mut command: Command, jobs: Option<u32>, copy: Option<&Path>| {
        let args = if jobs.is_some() { &call.rest } else { call.args };
        // The last -f wins.
        let (flags, targets) = args.split_at(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
        let file = copy.iter().flat_map(|copy| ["-f".as_ref(), copy.as_os_str()]);
        command.args(jobs.map(|jobs| format!("-j{jobs}"))).args(flags).args(file).args(targets);
        command
    };
    run_through(call, &call.tool.real, Some(NinjaArgs::read(&call.rest)), with_args)
}

/// Runs the tool of `call`, which is or runs the program `ninja`. `line` is what that ninja will be told, if it is
/// known. `with_args` adds the arguments: as given or with this `-j`, and with this copy of the manifest, if any.
pub fn run_through(
    call: &BuildCall<'_>,
    ninja: &Path,
    mut line: Option<NinjaArgs>,
    with_args: impl Fn(Command, Option<u32>, Option<&Path>) -> Command,
) -> Result<ExitStatus> {
    let rerouted = line.as_ref().and_then(|line| Rerouted::make(call.session, ninja, line));
    let copy = rerouted.as_ref().map(|rerouted| &*rerouted.manifest);
    match (&mut line, copy) {
        (Some(line), Some(copy)) => line.file = Some(copy.to_owned()),
        (Some(line), None) => stored_paths::check_manifest(call.session, line),
        (None, _) => {}
    }
    let call = BuildCall { must_return: rerouted.is_some(), rest: Vec::new(), ..*call };
    let status = run_with_width(&call, ninja, line.as_ref(), |command, jobs| with_args(command, jobs, copy));
    rerouted.into_iter().for_each(Rerouted::restore_log);
    status
}

fn run_with_width(
    call: &BuildCall<'_>,
    ninja: &Path,
    line: Option<&NinjaArgs>,
    with_jobs: impl Fn(Command, Option<u32>) -> Command,
) -> Result<ExitStatus> {
    let (mut command, typed) = (call.tool.command(), call.jobs.filter(|_| !call.is_guess));
    let (session, width) = (call.session, call.session.build.width());
    let finish = |mut command: Command, must_return: bool| {
        BuildCall { must_return: must_return || call.must_return, rest: Vec::new(), ..*call }
            .finish(&mut command)
    };
    makeflags::withhold_offer(&mut command);
    let is_named = |name: &str| line.is_some_and(|line| line.mentions(name));
    toolkits::add_shims(&mut command, session, is_named);
    let runs_nvcc_itself = || !call.must_return && is_named("nvcc");
    toolkits::hide_cl_from_nvcc(&mut command, session, runs_nvcc_itself);

    let inherited = Makeflags::inherited();
    if call.jobs.is_none() && inherited.has_jobserver() && inherited.offer().is_none() {
        // The shim holds tokens for a ninja that cannot take them: one before 1.13, or any from a jobserver
        // on descriptors, as ramjob's is outside Windows.
        let needs_help =
            (inherited.is_ramjobs() && !NINJA_JOINS_POOLS) || !queries::is_at_least(session, ninja, [1, 13]);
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
    if plan.ahead > 0 {
        log::debug!("ninja: may start {} commands beyond the {width} that can run", plan.ahead);
        let mut command = with_jobs(command, Some(width + plan.ahead));
        let stops_at_a_failure = line.is_some_and(|line| !line.keeps_going);
        return if stops_at_a_failure {
            early_stop::run(&mut command, session, ninja)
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
