//! The ninja shim: decides how many commands ninja may start.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::event::Event;
use jobserver_broker::pool::Tokens;

use super::dash_j::Jobs;
use super::ninja_args::CommandLine;
use super::torch::Rerouted;
use super::{Call, child, early_stop, look_ahead};
use crate::makeflags::{self, Makeflags};
use crate::supervisor::{self, stored_paths};
use crate::{exit, shims};

pub fn builds(args: &[OsString]) -> bool {
    !CommandLine::read(args).only_asks
}

pub fn run(call: &Call<'_>) -> Result<ExitStatus> {
    let mut line = CommandLine::read(&call.rest);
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
    let call = Call { must_return: rerouted.is_some(), rest: call.rest.clone(), ..*call };
    let status = run_with_width(&call, &call.tool.real, Some(&line), typed, call.tool.command(), with_jobs);
    rerouted.into_iter().for_each(Rerouted::restore_log);
    status
}

/// Runs `command`, which is or runs the program `ninja`. `line` is what that ninja will be told, if it is
/// known, and `typed` a `-j` that a person gave. `with_jobs` adds the arguments: with this `-j`, or as given.
pub fn run_with_width(
    call: &Call<'_>,
    ninja: &Path,
    line: Option<&CommandLine>,
    typed: Option<Jobs>,
    mut command: Command,
    with_jobs: impl Fn(Command, Option<u32>) -> Command,
) -> Result<ExitStatus> {
    let (session, width) = (call.session, call.session.build.width());
    let finish = |mut command: Command, must_return: bool| {
        if must_return || call.must_return {
            child::run(&mut command, || ())
        } else {
            exit::replace_with(&mut command)
        }
    };
    makeflags::withhold_offer(&mut command);
    let is_named = |name: &str| line.is_some_and(|line| line.mentions(name));
    shims::add_toolkit_shims(&mut command, session, is_named);

    let inherited = Makeflags::inherited();
    if call.jobs.is_none() && inherited.has_jobserver() && inherited.offer().is_none() {
        // A ninja before 1.13 cannot take tokens from somebody's jobserver, so the shim holds them for it.
        let fifo = inherited.fifo().filter(|_| !session.is_at_least(ninja, [1, 13]));
        let tokens = fifo.and_then(|fifo| Tokens::take(&fifo, width - 1).ok());
        return finish(with_jobs(command, tokens.as_ref().map(Tokens::jobs)), tokens.is_some());
    }
    let is_narrow = |jobs: Jobs| !jobs.exceeds(width.max(2) - 1);
    if typed.is_some_and(is_narrow) || (width == 1 && call.jobs == Some(Jobs::Count(1))) {
        return finish(with_jobs(command, None), false);
    }
    let plan = line.map(|line| look_ahead::plan(session, ninja, line)).unwrap_or_default();
    if plan.compiles > 0 {
        session.note(Event::Expected { jobs: plan.compiles });
    }
    if plan.is_all_shimmed {
        supervisor::vouch(session);
    }
    if plan.ahead > 0 {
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
    finish(with_jobs(command, jobs), false)
}
