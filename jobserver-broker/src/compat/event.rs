//! The log's events as they were released, with the origins of limits as text.

pub use platform::compat::memory::Limit;
use serde::{Deserialize, Serialize};

use super::quantity::{BuildId, Bytes, JobId, Millis};
use super::unit::Unit;
pub use crate::model::{Binding, Bypass, Killer, LOG_VERSION, Outcome, Route, Vitals};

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
