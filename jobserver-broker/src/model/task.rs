//! A task: one command of a build tool, such as a compile or a link, through all of its attempts.

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::quantity::Millis;
use super::recording::Record;
use super::scope::GroupId;
use super::unit::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub u64);

/// A task that wants to run.
#[derive(Clone, Debug)]
pub struct TaskRequest {
    pub group: GroupId,
    pub unit: Unit,
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    /// What history and the profile hold for this source, with any flags, the most trusted first.
    pub known: Vec<Record>,
}

/// What a task's client knows, or can do, beyond what its route says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskTraits {
    /// It has a *lean* form, which trades time for memory and makes the same output.
    pub can_be_lean: bool,
    /// It is a test, or has a time limit of its own.
    pub is_timed: bool,
    /// The shortest limit that is known to run on while it is held.
    pub time_limit: Option<Millis>,
    /// Another task has started it, and holds its memory until this one ends.
    pub is_awaited: bool,
    /// It reads what another task writes, in a pipeline. The first stage has the core for all of them.
    pub is_later_stage: bool,
    /// It has left its build's session, and so outlives a build that is cancelled.
    pub is_detached: bool,
    /// What the heavy process that has started it holds, and is likely to keep until it ends.
    pub held_above: Bytes,
}

/// How many steps a task may run at once. For nvcc, that is `--threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threads {
    Exactly(u32),
    /// The scheduler chooses, up to this many.
    UpTo(u32),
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
