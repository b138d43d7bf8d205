//! What the scheduler answers, and its reasons.

use std::fmt;
use std::time::Duration;

use super::task::TaskState;
use crate::model::{Binding, Bytes, GroupId, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        task: TaskId,
        threads: u32,
    },
    Pause(TaskId),
    Resume(TaskId),
    /// The task's memory counts until [`super::Scheduler::requeue`] says that it is gone.
    Kill(TaskId),
}

impl Action {
    pub fn task(self) -> TaskId {
        let (Self::Start { task, .. } | Self::Pause(task) | Self::Resume(task) | Self::Kill(task)) = self;
        task
    }
}

/// The steps of a task that must stand still, even while the task runs. Those of an earlier order go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub task: TaskId,
    pub steps: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub actions: Vec<Action>,
    /// How soon the started tasks must be sampled, and the scheduler asked again.
    pub next_sample: Duration,
    /// For each scope, the memory that the scheduler plans to let its tasks fill.
    pub budgets: Vec<Bytes>,
    /// For each group with tasks, what keeps more from running. The scheduler sees a ceiling as cores.
    pub bindings: Vec<(GroupId, Binding)>,
}

/// Why a task is in its present state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Fits,
    OthersAreStalled,
    Stalled,
    MayAdvance,
    NothingElseRuns,

    NoCore,
    NoMemory,
    NoGpuMemory,
    GrowsTooFast,
    AwaitsArrivals,
    BehindOverdue,
    BehindLanes,
    BehindLoneTask,
    BehindUnkillable,
    BehindUnwatched,

    Overflow,
    Yielding,
    TooManyThreads,
    Deadlock,
}

impl Reason {
    pub fn lets_run(self) -> bool {
        matches!(
            self,
            Self::Fits | Self::OthersAreStalled | Self::Stalled | Self::MayAdvance | Self::NothingElseRuns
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
            Self::NoCore => "no core is free for it",
            Self::NoMemory => "its forecast does not fit beside the other tasks",
            Self::NoGpuMemory => "no GPU has been found to have room for it",
            Self::GrowsTooFast => "it could use up the headroom before a pause took effect",
            Self::AwaitsArrivals => "more tasks are arriving, and one of them may need its cores",
            Self::BehindOverdue => "memory is being kept for tasks that are paused or have waited long",
            Self::BehindLanes => "enough architectures of started compiles are waiting already",
            Self::BehindLoneTask => "a task that was killed before is running alone",
            Self::BehindUnkillable => {
                "it cannot be retried, and another task of that kind may need the memory to finish"
            }
            Self::BehindUnwatched => "it cannot be paused, and more such tasks might not fit",
            Self::Overflow => "memory is about to run out, and it has the least work to lose",
            Self::Yielding => "another program goes first, and needs the memory",
            Self::TooManyThreads => "the threads that it was given do not fit",
            Self::Deadlock => "no task can go on, and it has the least work to lose",
        }
    }
}

/// A task's state in words, with the reason and the figures behind it.
pub struct Explanation {
    pub task: TaskId,
    /// The architecture that is meant, where the task has a lane for each.
    pub(super) lane: Option<String>,
    pub(super) state: TaskState,
    pub(super) reason: Reason,
    pub(super) held: Bytes,
    /// The peak of its guide, and where that comes from.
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
        self.lane.iter().try_for_each(|arch| write!(out, "{arch} "))?;
        write!(out, "{verb}: {}. It holds {}, and ", self.reason.text(), self.held)?;
        match self.guide {
            Some((peak, source)) => write!(out, "{source} peaked at {peak}"),
            None => write!(out, "nothing is known of its peak"),
        }
    }
}
