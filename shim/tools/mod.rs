//! How wide each build tool is to run. A tool's module reads its call, and returns a [`Plan`], or the reason why the
//! tool runs as it was called. `run` carries a plan out.

mod call;
pub mod listing;
mod look_ahead;
pub mod make;
pub mod ninja;

use std::fmt;

use jobserver_broker::brokering::StepLimits;

pub use self::call::{BuildCall, CalledTool, WayIn};
use crate::buildtool::JobserverOffer;

pub enum Plan {
    /// The tool gets this `-j`.
    Jobs(u32),
    /// ninja gets this `-j`, which is more than may run at once, since its commands wait for their turns.
    RunAhead {
        jobs: u32,
        /// The hook holds each command that is no compile to these limits. `None` without the hook, where the list of
        /// commands has shown that few are such.
        steps: Option<StepLimits>,
        stops_at_a_failure: bool,
    },
    /// make draws this many recipes at once from a jobserver of ramjob's.
    Jobserver {
        jobs: u32,
        /// Who may use it, if nobody asked for one.
        offer: Option<JobserverOffer>,
        /// Most of the recipes will be waiting in their shims.
        runs_ahead: bool,
        /// make was asked for more. Its recipes may then be waiting for one that it has not started.
        is_lowered: bool,
    },
}

/// Why a build tool runs as it was called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Declined {
    Serial,
    SharesAJobserver,
    NarrowerThanTheBuild,
    WithinTheCeiling,
    StartsAnother,
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Serial => "it is serial, and nobody asked for more",
            Self::SharesAJobserver => "it takes its width from the jobserver that it has inherited",
            Self::NarrowerThanTheBuild => "its -j is narrower than the build may be",
            Self::WithinTheCeiling => "its width is within the ceiling",
            Self::StartsAnother => "it only starts the real tool, which gets a shim of its own",
        })
    }
}
