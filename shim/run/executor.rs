//! Carrying out the [`Plan`] that a build tool's folder has made.

use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::files::name_of;
use platform::process::ProcessId;
use platform::tokens::Jobserver;

use crate::console::ending;
use crate::context::{Session, makeflags};
use crate::tools::child::{self, StallWatch};
use crate::tools::{JobserverPlan, Plan, Width, make, ninja};

/// Runs the tool. This process becomes the tool by `exec`, unless it has work to do while the tool runs or
/// afterwards.
pub fn execute(session: &Session, Plan { mut command, width, rerouted }: Plan) -> Result<ExitStatus> {
    let name = name_of(&command.get_program()).to_owned();
    let finish = |command: &mut Command| match rerouted {
        Some(_) => child::run(command, || ()),
        None => ending::replace_with(command),
    };
    let status = match width {
        Err(reason) => {
            log::debug!("{name}: runs as it was called, since {reason}");
            finish(&mut command)
        }
        Ok(Width::Jobs(jobs)) => {
            log::debug!("{name}: gets -j{jobs}");
            finish(&mut command)
        }
        Ok(Width::RunAhead { jobs, ninja, limits, stops_at_a_failure }) => {
            let width = session.build.width();
            log::debug!("{name}: may start {} commands beyond the {width} that can run", jobs - width);
            if let Some(limits) = limits {
                platform::hook::hold_commands(&mut command, &serde_json::to_string(&limits)?);
            }
            ninja::early_stop::run(&mut command, session, &ninja, stops_at_a_failure)
        }
        Ok(Width::Jobserver { plan, mut fallback }) => match new_jobserver(session, plan.jobs) {
            Ok(jobserver) => {
                log::debug!("{name}: runs {} recipes at once, from a jobserver of ramjob's", plan.jobs);
                run_make(&mut command, plan, &jobserver)
            }
            Err(error) => {
                log::debug!("{name}: gets no jobserver, since none can be made: {error}");
                finish(makeflags::withhold_offer(&mut fallback))
            }
        },
    };
    if let Some(rerouted) = rerouted {
        rerouted.restore_log();
    }
    status
}

/// make gets the jobserver as descriptors and not by name, since make then hides it from the recipes that are
/// not marked as recursive.
fn new_jobserver(session: &Session, jobs: u32) -> std::io::Result<Jobserver> {
    Jobserver::create(&session.scratch.make()?.join(format!("pool-{}", ProcessId::current())), jobs)
}

fn run_make(command: &mut Command, plan: JobserverPlan, jobserver: &Jobserver) -> Result<ExitStatus> {
    // make runs serially under `-j1`, however many tokens its jobserver has.
    makeflags::join(command, plan.jobs.max(2), &jobserver.auth(), plan.offer);
    if plan.runs_ahead {
        make::early_stop::mark(command);
    }
    if plan.is_lowered { lend_on_stalls(command, jobserver) } else { ending::replace_with(command) }
}

/// Runs a make whose `-j` has been lowered. The running recipes may be waiting for one that make has not
/// started, so make is lent one more token whenever they all stand still. The tokens are taken back once the
/// recipes make progress.
fn lend_on_stalls(command: &mut Command, jobserver: &Jobserver) -> Result<ExitStatus> {
    let (mut stall, mut lent) = (StallWatch::default(), 0);
    child::run(command, || {
        if stall.length() >= SHORT_STALL {
            // If a token was free already, make did not lack one, and that token is only put back.
            lent += 1 - jobserver.remove(1);
            if let Err(error) = jobserver.add(1) {
                log::debug!("make: cannot be lent a token: {error}");
            }
            stall = StallWatch::default();
        } else {
            lent -= jobserver.remove(lent);
        }
    })
}
