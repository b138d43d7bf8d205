//! Runs a build tool as its [`Plan`] says.

use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::tuning::stall::SHORT_STALL;
use platform::files::name_of;
use platform::process::ProcessId;
use platform::tokens::Jobserver;

use crate::buildtool::makeflags;
use crate::console::ending;
use crate::context::Session;
use crate::exec::{StallWatch, child, early_stop, make_stop};
use crate::tools::{Declined, Plan};

/// What a command for the tool has for a `-j`.
#[derive(Clone, Copy)]
pub enum JobsFlag {
    AsGiven,
    Removed,
    Replaced(u32),
}

pub struct ToolRun<'a> {
    pub session: &'a Session,
    /// The ninja or make that the command is, or runs.
    pub program: &'a Path,
    pub command: &'a dyn Fn(JobsFlag) -> Command,
    /// The shim has something to do after the tool, and so cannot become it.
    pub must_return: bool,
}

impl ToolRun<'_> {
    pub fn execute(&self, plan: Result<Plan, Declined>) -> Result<ExitStatus> {
        let name = name_of(&self.program);
        let without_offer = |flag| {
            let mut command = (self.command)(flag);
            makeflags::withhold_offer(&mut command);
            command
        };
        match plan {
            Err(reason) => {
                log::debug!("{name}: runs as it was called, since {reason}");
                let shares = reason == Declined::SharesAJobserver;
                self.finish(if shares {
                    (self.command)(JobsFlag::AsGiven)
                } else {
                    without_offer(JobsFlag::AsGiven)
                })
            }
            Ok(Plan::Jobs(jobs)) => {
                log::debug!("{name}: gets -j{jobs}");
                self.finish(without_offer(JobsFlag::Replaced(jobs)))
            }
            Ok(Plan::RunAhead { jobs, steps, stops_at_a_failure }) => {
                let width = self.session.build.width();
                log::debug!("{name}: may start {} commands beyond the {width} that can run", jobs - width);
                let mut command = without_offer(JobsFlag::Replaced(jobs));
                if let Some(limits) = steps {
                    platform::hook::hold_steps(&mut command, &serde_json::to_string(&limits)?);
                }
                early_stop::run(&mut command, self.session, self.program, stops_at_a_failure)
            }
            Ok(Plan::Jobserver { jobs, offer, runs_ahead, is_lowered }) => {
                let pool = match self.new_pool(jobs) {
                    Ok(pool) => pool,
                    Err(error) => {
                        log::debug!("{name}: gets no jobserver, since none can be made: {error}");
                        let flag = if is_lowered { JobsFlag::Replaced(jobs) } else { JobsFlag::AsGiven };
                        return self.finish(without_offer(flag));
                    }
                };
                log::debug!("{name}: runs {jobs} recipes at once, from a jobserver of ramjob's");
                let mut command = (self.command)(JobsFlag::Removed);
                // make takes `-j1` for serial, whatever its jobserver holds.
                makeflags::join(&mut command, jobs.max(2), &pool.auth(), offer);
                if runs_ahead {
                    make_stop::mark(&mut command);
                }
                if is_lowered { lend_on_stalls(&mut command, &pool) } else { self.finish(command) }
            }
        }
    }

    fn finish(&self, mut command: Command) -> Result<ExitStatus> {
        if self.must_return { child::run(&mut command, || ()) } else { ending::replace_with(&mut command) }
    }

    /// make gets the pool as descriptors and not by name, since it then hides it from ordinary recipes.
    fn new_pool(&self, jobs: u32) -> std::io::Result<Jobserver> {
        Jobserver::create(&self.session.scratch.make()?.join(format!("pool-{}", ProcessId::current())), jobs)
    }
}

/// Runs a make whose `-j` has been lowered. Its recipes may be waiting for one that is held back, so another is let
/// go whenever they all stand still.
fn lend_on_stalls(command: &mut Command, pool: &Jobserver) -> Result<ExitStatus> {
    let (mut stall, mut lent) = (StallWatch::default(), 0);
    child::run(command, || {
        if stall.length() >= SHORT_STALL {
            // If a token was free, it is only put back.
            lent += 1 - pool.remove(1);
            let _ = pool.add(1);
            stall = StallWatch::default();
        } else {
            lent -= pool.remove(lent);
        }
    })
}
