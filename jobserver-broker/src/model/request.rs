//! All that the scheduler is told about a task before the task runs.

use serde::{Deserialize, Serialize};

use super::chain::CommandChain;
use super::gpu::GpuRequest;
use super::quantity::Millis;
use super::recording::Record;
use super::scope::GroupId;
use super::task::Route;
use super::unit::Unit;
use super::{Attention, Bytes};

#[derive(Clone, Debug)]
pub struct TaskRequest {
    pub group: GroupId,
    pub unit: Unit,
    /// In bytes. A record with another size is of an edited file, and is trusted less.
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    pub traits: TaskTraits,
    /// The caller can pause single steps of the task. The task then gets all the threads that it can use, and
    /// the scheduler decides which of its architectures run.
    pub can_pause_steps: bool,
    /// `None` for a task that uses no GPU.
    pub gpu: Option<GpuRequest>,
    /// The records of this source in history and in the profile, with any flags, the most trusted first.
    pub known: Vec<Record>,
    /// `None` if the build's graph is unknown, or lacks the task.
    pub chain: Option<CommandChain>,
}

impl TaskRequest {
    /// A task that comes through a shim and runs on one thread, with no history and no GPU.
    pub fn new(group: GroupId, unit: Unit) -> Self {
        Self {
            group,
            unit,
            source_size: 0,
            route: Route::Shim,
            threads: Threads::Exactly(1),
            traits: TaskTraits::default(),
            can_pause_steps: false,
            gpu: None,
            known: Vec::new(),
            chain: None,
        }
    }
}

/// Facts about a task, beyond its [`Route`], that change how it may be scheduled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskTraits {
    /// The client can run the task *lean*: with settings that trade time for memory, and give the same output.
    pub can_be_lean: bool,
    /// The task is a test, or has a time limit of its own. Such a task never waits for a core.
    pub is_timed: bool,
    /// The shortest time limit that is known to keep running while the task is held or paused.
    pub time_limit: Option<Millis>,
    /// Another task has started this one, and keeps its own memory until this one ends.
    pub is_awaited: bool,
    /// The task reads another task's output through a pipe. A pipeline counts as one core, its first stage's.
    pub is_later_stage: bool,
    /// The task has left its build's session, and so outlives a build that is cancelled.
    pub is_detached: bool,
    /// The memory of the heavy process that started the task. That parent is likely to keep it until the task ends.
    pub parent_memory: Bytes,
    /// Whether a person seems to be using the task. The broker finds that out.
    pub attention: Attention,
}

/// How many steps a task may run at once. For nvcc, that is `--threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threads {
    Exactly(u32),
    /// The scheduler chooses, up to this many.
    UpTo(u32),
}
