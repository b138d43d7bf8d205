//! A task: one command of a build tool, such as a compile or a link, through all of its attempts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// Queued, for its first attempt or for a retry.
    Waiting,
    Running,
    /// Stopped with SIGSTOP on the scheduler's order.
    Paused,
    /// The scheduler has ordered a kill, and the processes have not exited yet.
    Dying,
}

/// How a task came under ramjob's control, which decides whether it can be paused, killed and retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Through a shim, which can pause, kill and retry the task.
    #[default]
    Shim,
    /// Through a shim that must not run the task twice, as when its input cannot be replayed. The task can be
    /// paused, but not killed.
    Once,
    /// Found among the build's processes, with no shim in front. The task can be paused, but is never killed,
    /// since nobody could run it again.
    Adopted,
    /// The work happens in a server, such as sccache's. The task cannot be paused, and perhaps not even
    /// measured.
    Unwatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Killer {
    Ramjob,
    /// The kernel, or another program such as earlyoom.
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// The command failed with an error of its own.
    Failed,
    /// The task was killed for its memory, and is not retried again.
    OutOfMemory,
    /// The task's shim went away: the build was interrupted, suspended or killed.
    Abandoned,
    /// The task was adopted, and the system did not show its exit status.
    Unknown,
}
