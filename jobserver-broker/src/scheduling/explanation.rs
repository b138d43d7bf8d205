//! Why a task runs, waits, is paused or is killed, as the debug log shows it.

use std::fmt;

use crate::model::{Bytes, TaskId, TaskState};

/// Why a task is in its present state. The three groups let a task run, keep it waiting or paused, and kill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Fits,
    OthersAreStalled,
    Stalled,
    MayAdvance,
    NothingElseRuns,
    EndsAJam,

    NoCore,
    NoMemory,
    NoGpuMemory,
    GrowsTooFast,
    AwaitsArrivals,
    BehindChain,
    BehindOverdue,
    BehindOtherBuild,
    BehindLanes,
    BehindLoneTask,
    BehindUnkillable,
    BehindUnwatched,

    Overflow,
    KilledByOthers,
    Yielding,
    TooManyThreads,
    Deadlock,
    Jam,
}

impl Reason {
    pub fn lets_run(self) -> bool {
        matches!(
            self,
            Self::Fits
                | Self::OthersAreStalled
                | Self::Stalled
                | Self::MayAdvance
                | Self::NothingElseRuns
                | Self::EndsAJam
        )
    }

    fn text(self) -> &'static str {
        match self {
            Self::Fits => "it has a core, and it is alone or its forecast fits",
            Self::OthersAreStalled => "every started task has stalled, and may be waiting for it",
            Self::Stalled => "it has stalled, so pausing it would gain nothing",
            Self::MayAdvance => {
                "its peak does not fit yet, but the others do not need the memory on the way there"
            }
            Self::NothingElseRuns => "nothing else can run, so it gets the headroom",
            Self::EndsAJam => "paused tasks use most of the memory, so the largest gets the headroom",
            Self::NoCore => "no core is free for it",
            Self::NoMemory => "its forecast does not fit beside the other tasks",
            Self::NoGpuMemory => "no GPU has been found to have room for it",
            Self::GrowsTooFast => "it could use up the headroom before a pause took effect",
            Self::AwaitsArrivals => "more tasks are arriving, and one of them may need its cores",
            Self::BehindChain => "its core is kept for a command with a longer chain",
            Self::BehindOverdue => "memory is being kept for tasks that are paused or have waited long",
            Self::BehindOtherBuild => "it is another build's turn, and room is being made for that build",
            Self::BehindLanes => "enough architectures of started compiles are waiting already",
            Self::BehindLoneTask => "a task that was killed before is running alone",
            Self::BehindUnkillable => {
                "it cannot be retried, and another task of that kind may need the memory to finish"
            }
            Self::BehindUnwatched => "it cannot be paused, and more such tasks might not fit",
            Self::KilledByOthers => "the kernel or another program has killed its step",
            Self::Overflow => "memory is about to run out, and it has the least work to lose",
            Self::Yielding => "another program goes first, and needs the memory",
            Self::TooManyThreads => "the threads that it was given do not fit",
            Self::Jam => "paused tasks use most of the memory, and it has the least work to lose",
            Self::Deadlock => "no task can go on, and it has the least work to lose",
        }
    }
}

/// A task's state in words, with the reason and the figures behind it.
pub struct Explanation {
    pub task: TaskId,
    /// The architecture that this explanation is about. `None` unless the task is split into lanes.
    pub(super) lane: Option<String>,
    pub(super) state: TaskState,
    pub(super) reason: Reason,
    pub(super) used: Bytes,
    /// The peak of the task's guide, and a phrase that says where the guide comes from.
    pub(super) guide: Option<(Bytes, &'static str)>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.state {
            TaskState::Waiting => "waits",
            TaskState::Running => "runs",
            TaskState::Paused => "is paused",
            TaskState::Dying => "is killed",
        };
        if let Some(arch) = &self.lane {
            write!(out, "{arch} ")?;
        }
        write!(out, "{verb}: {}. It uses {}, and ", self.reason.text(), self.used)?;
        match self.guide {
            Some((peak, source)) => write!(out, "{source} peaked at {peak}"),
            None => write!(out, "nothing is known of its peak"),
        }
    }
}
