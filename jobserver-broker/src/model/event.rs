//! The event log. Each build writes one, and the summary, the live view, the gate and the reports all read
//! it.
//!
//! # Format, version 1
//!
//! A log has one JSON object on each line: a [`LogEntry`]. `at` is the milliseconds since the build began,
//! `event` is the name of an [`Event`] in snake case, and the event's fields follow. Sizes are in bytes. The
//! format calls a task a `job`, and a step a `phase`. `unit/stored.rs` gives the spelling of a unit.
//!
//! ```text
//! {"at":1520,"event":"started","job":7,"threads":1}
//! ```
//!
//! Readers refuse a file whose first line is not a `began` of version 1. They ignore events and fields that
//! they do not know, so either can be added without a new version. They skip and count lines that are damaged
//! or longer than 1 MiB, and report on the rest. `tests/reports/log-v1.jsonl` is the fixture, and
//! [`crate::store::event_log`] says where the files are.

use std::time::SystemTime;

use platform::process::Process;
use serde::{Deserialize, Serialize};

use super::ceiling::Ceiling;
use super::cost::{Cost, EarlierCost};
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
    /// The first line. A later one means that a new broker has taken over, and that the unfinished tasks come
    /// back under new ids.
    Began(LogHeader),
    /// The tightest memory limit on the build, at the start and whenever it changes.
    Limited(Limit),
    /// The build's command is about to start in `dir`. An object file there that is older than `since` comes
    /// from an earlier build.
    Tree {
        dir: RawPath,
        since: SystemTime,
    },
    /// The build has no supervisor to say when it is over, so its log stays open for a while after each task.
    /// `anchor` is the build tool or the shell above its compiles.
    Unsupervised {
        anchor: Process,
    },
    /// The build is shard `index` of `count`, counted from 1.
    Shard {
        index: u32,
        count: u32,
    },
    /// The build is the assembly of shards.
    Assembly,
    /// A build tool that gives no graph may have begun this many commands at once.
    Slots {
        jobs: u32,
    },
    /// A build tool has listed this many more tasks that it will run.
    Expected {
        jobs: u32,
    },
    /// A task waits to start. `length` and `peak` come from the task's history, and are `None` without one.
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
    /// An attempt was killed or ran out of memory, having `reached` this size, and the task waits again.
    /// Running out of GPU memory is logged as a kill by `ramjob`.
    Retried {
        job: TaskId,
        killer: Killer,
        reached: Bytes,
    },
    /// One step was killed and runs again, while the rest of the attempt goes on.
    StepRetried {
        job: TaskId,
        tool: String,
        arch: Option<String>,
        killer: Killer,
    },
    /// A compile's or a link's attempt has succeeded or run out of memory, at this cost.
    Counted {
        job: TaskId,
        cost: Cost,
        /// The attempt ran with settings that trade time for memory.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_lean: bool,
        /// `None` if history does not have the file's last build.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        earlier: Option<EarlierCost>,
    },
    /// History has kept the attempt that has just ended. `peak` is the figure that reports and profiles give for it,
    /// and `tool` and `arch` name the step that reached it.
    Recorded {
        job: TaskId,
        peak: Bytes,
        tool: String,
        arch: Option<String>,
    },
    /// A build tool's command that is no task has just succeeded. `output` is the name of the file that it makes.
    CommandRan {
        job: TaskId,
        output: String,
        length: Millis,
    },
    /// A task or another command that has just ended is in the build tool's graph with this number. Of the chains
    /// that it had to wait for, the longest ended in `after`.
    InGraph {
        job: TaskId,
        graph: u64,
        after: Option<TaskId>,
    },
    /// The task is over, and will not be retried. `peak` is the most that its last attempt used, on all its threads.
    Finished {
        job: TaskId,
        outcome: Outcome,
        peak: Bytes,
    },
    /// There have been this many more OOM kills in the build's cgroup, or on its machine if it has no cgroup.
    KernelKills {
        count: u64,
    },
    /// The task is known to be the victim of one of those OOM kills.
    Victim {
        job: TaskId,
    },
    /// A compile that did not have to run, and so never reached the scheduler.
    Bypassed {
        source: String,
        why: Bypass,
    },
    /// What keeps the build from running wider from now on.
    Bound {
        by: Binding,
    },
    /// The highest memory use since the last sample: of all tasks together in `held`, and of each started
    /// task in `jobs`.
    Sample {
        budget: Bytes,
        held: Bytes,
        jobs: Vec<(TaskId, Bytes)>,
    },
    /// A reading of swap, available memory and memory pressure, on the host or in the container.
    Machine(Vitals),
    /// The figures of one GPU that the build's tasks have used. It is logged whenever they change.
    Gpu(GpuSample),
    /// The task has begun or ceased to wait for GPU memory.
    GpuWait {
        job: TaskId,
        waits: bool,
    },
    /// An attempt on a GPU has ended. `peak` is `None` where a container hid each process's memory.
    GpuUsed {
        job: TaskId,
        gpu: String,
        peak: Option<Bytes>,
        ran_out: bool,
        /// The attempt has opened the device, even if no reading has shown its memory.
        #[serde(default)]
        opened: bool,
    },
    /// Something to tell the user.
    Warning {
        text: String,
    },
    /// A hand-written makefile ran serially, because make was given no `-j`.
    SerialMake,
    /// The build is over. `status` is the command's exit status, or `None` if ramjob did not run the command.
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
    /// How many cores the build may use.
    pub cores: u32,
    pub ceiling: Option<Ceiling>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSample {
    /// The GPU's UUID.
    pub gpu: String,
    /// The name to show, such as `GPU 0 (NVIDIA H200)`.
    pub name: String,
    pub total: Bytes,
    pub free: Bytes,
    pub budget: Bytes,
    /// The memory that each of the build's tasks uses on this GPU.
    pub jobs: Vec<(TaskId, Bytes)>,
}

/// Why a compile did not have to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bypass {
    CacheHit,
    OtherShard,
}
