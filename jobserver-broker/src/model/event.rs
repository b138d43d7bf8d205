//! The events of a build's log, which feeds the summary, the live view, the gate and the reports.
//!
//! A log is one [`LogEntry`] a line, as JSON, and starts with [`Event::Began`]. The format calls a task a `job`.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ceiling::Ceiling;
use super::quantity::{BuildId, Millis};
use super::scope::Binding;
use super::task::{Killer, Outcome, Route, TaskId};
use super::unit::Unit;
use super::{Bytes, Limit, RawPath, Vitals};

pub const LOG_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// Time since the build began.
    pub at: Millis,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Began(LogHeader),
    /// The tightest memory limit on the build, at the start and whenever it changes.
    Limited(Limit),
    /// The command is about to start in `dir`. An object there that is older than `since` is an earlier build's.
    Tree {
        dir: RawPath,
        since: SystemTime,
    },
    /// A build tool has listed this many more tasks that it will run.
    Expected {
        jobs: u32,
    },
    /// A task waits for its grant. `length` and `peak` are its history's, if it has any.
    Queued {
        job: TaskId,
        unit: Unit,
        route: Route,
        length: Option<Millis>,
        peak: Option<Bytes>,
    },
    /// An attempt begins.
    Started {
        job: TaskId,
        threads: u32,
    },
    /// The task has begun another step.
    Phase {
        job: TaskId,
        tool: String,
        arch: Option<String>,
    },
    Paused {
        job: TaskId,
    },
    Resumed {
        job: TaskId,
    },
    /// An attempt was lost to memory, and the task waits again.
    Retried {
        job: TaskId,
        killer: Killer,
        reached: Bytes,
    },
    Finished {
        job: TaskId,
        outcome: Outcome,
        peak: Bytes,
    },
    /// The kernel has killed this many more processes for memory, in the build's cgroup or else on its machine.
    KernelKills {
        count: u64,
    },
    /// The task is known to have been the victim of such a kill.
    Victim {
        job: TaskId,
    },
    /// A compile that never reached the scheduler.
    Bypassed {
        source: String,
        why: Bypass,
    },
    /// What keeps the build from running wider from now on.
    Bound {
        by: Binding,
    },
    /// The most that each started task held since the last sample, and the most they held together.
    Sample {
        budget: Bytes,
        held: Bytes,
        jobs: Vec<(TaskId, Bytes)>,
    },
    Machine(Vitals),
    /// One GPU that the build's tasks have used, whenever its figures change.
    Gpu(GpuSample),
    /// The task has begun or ceased to wait for GPU memory.
    GpuWait {
        job: TaskId,
        waits: bool,
    },
    /// An attempt on a GPU has ended. Its `peak` is nothing where a container hid it.
    GpuUsed {
        job: TaskId,
        gpu: String,
        peak: Option<Bytes>,
        ran_out: bool,
    },
    /// Something that the person should be told.
    Warning {
        text: String,
    },
    /// A hand-written makefile ran serially, since nobody asked for more.
    SerialMake,
    /// The command's exit status, if ramjob ran the command.
    Ended {
        status: Option<i32>,
    },
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogHeader {
    pub version: u32,
    pub build: BuildId,
    /// `--label`, or else the name of the project's directory.
    pub label: String,
    /// Seconds since 1970.
    pub unix_time: u64,
    /// The cores to use.
    pub cores: u32,
    pub ceiling: Option<Ceiling>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSample {
    /// Its UUID, and what people call it.
    pub gpu: String,
    pub name: String,
    pub total: Bytes,
    pub free: Bytes,
    pub budget: Bytes,
    /// What each of the build's tasks holds on it.
    pub jobs: Vec<(TaskId, Bytes)>,
}

/// Why a compile did not have to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bypass {
    CacheHit,
    OtherShard,
}
