//! The events of a build's log, which feeds the summary, the live view, the gate and the reports.
//!
//! A log is one [`Entry`] a line, as JSON, and starts with [`Event::Began`].

use serde::{Deserialize, Serialize};

use crate::quantity::{BuildId, Bytes, JobId, Millis};
use crate::unit::Unit;

pub const LOG_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Time since the build began.
    pub at: Millis,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Began(Header),
    /// The memory limit that binds the build, whenever it becomes another one.
    Limited(Limit),
    /// A build tool has listed this many more jobs that it will run.
    Expected {
        jobs: u32,
    },
    /// A job waits for its grant. `length` and `peak` are its history's, if it has any.
    Queued {
        job: JobId,
        unit: Unit,
        route: Route,
        length: Option<Millis>,
        peak: Option<Bytes>,
    },
    /// An attempt begins.
    Started {
        job: JobId,
        threads: u32,
    },
    Phase {
        job: JobId,
        tool: String,
        arch: Option<String>,
    },
    Paused {
        job: JobId,
    },
    Resumed {
        job: JobId,
    },
    /// An attempt was lost to memory, and the job waits again.
    Retried {
        job: JobId,
        killer: Killer,
        reached: Bytes,
    },
    Finished {
        job: JobId,
        outcome: Outcome,
        peak: Bytes,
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
    /// The most that each started job held since the last sample, and the most they held together.
    Sample {
        budget: Bytes,
        held: Bytes,
        jobs: Vec<(JobId, Bytes)>,
    },
    /// The state of the host or the container, whichever binds.
    Machine(Vitals),
    /// Something that the person should be told.
    Warning {
        text: String,
    },
    /// The command's exit status, if ramjob ran the command.
    Ended {
        status: Option<i32>,
    },
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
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

/// A limit on parallelism that a person typed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ceiling {
    pub jobs: u32,
    /// Where it was typed: `MAX_JOBS`, `-j` or `max_jobs in ramjob.toml`.
    pub origin: String,
}

/// A memory limit and where it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub size: Bytes,
    /// `the machine's memory`, `cgroup memory.max`, `--budget` and so on.
    pub origin: String,
}

/// How a job came to be known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Through a shim, which can pause, kill and retry it.
    #[default]
    Shim,
    /// Through a shim that cannot replay its input: it can be paused, but not killed.
    Once,
    /// Found among the build's processes, having bypassed every shim: it can be paused, but not killed.
    Adopted,
    /// Its work happens where it cannot be measured, as in sccache's daemon.
    Unwatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Killer {
    Ramjob,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bypass {
    CacheHit,
    OtherShard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    Memory,
    Cores,
    Ceiling,
    /// The build tool has nothing more to offer.
    #[default]
    Dependencies,
}

/// One reading of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    /// Swap in use, over what was in use when the build began.
    pub swap: Bytes,
    pub available: Bytes,
    /// The share of the last ten seconds in which some task waited for memory, in percent.
    pub pressure: Option<f32>,
}
