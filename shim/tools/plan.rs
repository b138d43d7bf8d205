//! What a build tool's module decides, and `run::execute` carries out.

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
    /// The copy of a ninja manifest that the command reads in place of the real one.
    pub rerouted: Option<Rerouted>,
}

impl Plan {
    pub fn new(command: Command, width: Result<Width, Declined>) -> Self {
        Self { command, width, rerouted: None }
    }

    /// Hides a jobserver that ramjob made for a make further up, unless this tool is meant to share it.
    pub fn withholding_offer(mut self) -> Self {
        if !matches!(self.width, Err(Declined::SharesAJobserver) | Ok(Width::Jobserver { .. })) {
            makeflags::withhold_offer(&mut self.command);
        }
        self
    }
}

pub enum Width {
    /// The command has this `-j`.
    Jobs(u32),
    /// ninja has this `-j`, which is more than may run at once, since its commands wait for their turns.
    RunAhead {
        jobs: u32,
        /// The ninja that the command is, or runs.
        ninja: PathBuf,
        /// The hook holds each command that is no compile to these limits. `None` without the hook, where the list of
        /// commands has shown that nearly all are compiles.
        limits: Option<CommandLimits>,
        stops_at_a_failure: bool,
    },
    /// make has no `-j`, and draws its tokens from a jobserver of ramjob's.
    Jobserver {
        pool: PoolPlan,
        /// What to run if no jobserver can be made.
        fallback: Box<Command>,
    },
}

#[derive(Clone, Copy)]
pub struct PoolPlan {
    /// How many recipes make may run at once.
    pub jobs: u32,
    /// Who may use the jobserver, if nobody asked for one.
    pub offer: Option<JobserverOffer>,
    /// Most of the recipes will be waiting in their shims.
    pub runs_ahead: bool,
    /// make was asked for more. Its recipes may then be waiting for one that it has not started.
    pub is_lowered: bool,
}

/// Why a build tool keeps the width that it was called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error("it is serial, and nobody asked for more")]
    Serial,
    #[error("it takes its width from the jobserver that it has inherited")]
    SharesAJobserver,
    #[error("its -j is narrower than the build may be")]
    NarrowerThanTheBuild,
    #[error("its width is within the ceiling")]
    WithinTheCeiling,
    #[error("it only starts the real build tool, which gets a shim of its own")]
    StartsAnother,
    #[error("history does not show that its tests could time out for lack of memory")]
    TestsFit,
    #[error("each of its tests waits for GPU memory by itself")]
    TestsAreGpuTasks,
}
