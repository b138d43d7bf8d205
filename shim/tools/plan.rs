//! The plan that a build tool's folder makes, and that `run::execute` carries out.

use std::path::PathBuf;
use std::process::Command;

use jobserver_broker::brokering::CommandLimits;

use super::ninja::reroute::Rerouted;
use crate::context::{JobserverOffer, makeflags};

pub struct Plan {
    /// The real tool, with its final arguments.
    pub command: Command,
    /// How ramjob changes the tool's width, or why it does not.
    pub width: Result<Width, Declined>,
    /// The copy of a ninja manifest that the command reads in place of the real one, if there is a copy.
    pub rerouted: Option<Rerouted>,
}

impl Plan {
    pub fn new(command: Command, width: Result<Width, Declined>) -> Self {
        Self { command, width, rerouted: None }
    }

    /// Hides from the command a jobserver that ramjob has offered to a make further up, unless the plan uses
    /// a jobserver.
    pub fn withholding_offer(mut self) -> Self {
        if !matches!(self.width, Err(Declined::SharesAJobserver) | Ok(Width::Jobserver { .. })) {
            makeflags::withhold_offer(&mut self.command);
        }
        self
    }
}

/// How ramjob has set a build tool's width.
pub enum Width {
    /// The command runs this many jobs at once.
    Jobs(u32),
    /// ninja may start more commands than can run at once, and each waits for its turn.
    RunAhead {
        /// The `-j` that ninja is given.
        jobs: u32,
        /// The ninja that the command is, or that the command starts.
        ninja: PathBuf,
        /// The limits within which the hook holds each command that is no compile. `None` without the hook,
        /// where the list of commands has shown that nearly all are compiles.
        limits: Option<CommandLimits>,
        /// `false` if ninja was given `-k`, or if its arguments are unknown.
        stops_at_a_failure: bool,
    },
    /// make's own `-j` is removed, and make takes its tokens from a jobserver of ramjob's.
    Jobserver {
        plan: JobserverPlan,
        /// What to run if no jobserver can be made.
        fallback: Box<Command>,
    },
}

#[derive(Clone, Copy)]
pub struct JobserverPlan {
    /// How many recipes make may run at once.
    pub jobs: u32,
    /// Which makes may use the jobserver. `None` if make would have had a jobserver without ramjob too.
    pub offer: Option<JobserverOffer>,
    /// `jobs` includes look-ahead, so most of the recipes will be waiting in their shims.
    pub runs_ahead: bool,
    /// make was asked for more than `jobs`. A running recipe may then be waiting for one that make has not
    /// started.
    pub is_lowered: bool,
}

/// Why a build tool keeps the width that it was called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error("it is serial, and nobody asked for more")]
    Serial,
    #[error("it takes its width from the jobserver that it has inherited")]
    SharesAJobserver,
    #[error("its -j is below the build's width")]
    NarrowerThanTheBuild,
    #[error("it is a sub-make that has asked for no limit")]
    SubMakeWithoutLimit,
    #[error("its width is within the ceiling")]
    WithinTheCeiling,
    #[error("nothing proves that its commands would wait for a grant")]
    NotInControl,
    #[error("it only starts the real build tool, which gets a shim of its own")]
    StartsAnother,
    #[error("history does not show that its tests could time out for lack of memory")]
    TestsFit,
}
