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

/// How ramjob got hold of a task, which decides what it can do with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Through a shim, which can pause, kill and retry it.
    #[default]
    Shim,
    /// Through a shim that cannot replay its input: it can be paused, but not killed.
    Once,
    /// Found among the build's processes, having bypassed every shim: it can be paused, but not replayed.
    Adopted,
    /// Its work happens in a server, such as sccache's: it cannot be paused, and may be out of sight.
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
    /// The compiler's own error.
    Failed,
    /// The kernel killed it, and there is no further retry.
    OutOfMemory,
    /// Its shim went away: the build was interrupted, suspended or killed.
    Abandoned,
    /// It was adopted, and the system did not show how it ended.
    Unknown,
}
