//! What the scheduler is told, and what it answers.

use std::time::Duration;

use crate::event::{Binding, Route};
use crate::quantity::{BuildId, Bytes, JobId};
use crate::recording::Record;
use crate::unit::Unit;

/// A job that wants to run.
#[derive(Clone, Debug)]
pub struct Request {
    pub build: BuildId,
    pub unit: Unit,
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    /// What history and the profile hold for this source and kind, the most trusted first.
    /// It includes near misses.
    pub known: Vec<Record>,
}

/// How many architectures nvcc may work on at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threads {
    Exactly(u32),
    /// The scheduler chooses, up to this many.
    UpTo(u32),
}

/// One look at a job's process tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The private resident memory of the whole tree.
    pub total: Bytes,
    /// The processes that have no children: one, unless the compiler runs threads.
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    /// Tells one run of a tool from the next.
    pub pid: i32,
    pub tool: String,
    pub arch: Option<String>,
    pub memory: Bytes,
}

/// A limit that some builds share. A job obeys every room that its build is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Room {
    pub builds: Vec<BuildId>,
    /// What these builds' jobs can hold together before the kernel steps in. The scheduler keeps
    /// its own headroom below this.
    pub memory: Bytes,
    /// How many of them may run at once, a thread counting as one.
    pub cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        job: JobId,
        threads: u32,
    },
    Pause(JobId),
    Resume(JobId),
    /// The job keeps its memory until [`super::Scheduler::requeue`] says that it is gone.
    Kill(JobId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub actions: Vec<Action>,
    /// How long the started jobs can safely go unsampled, and the scheduler unasked.
    pub next_look: Duration,
    /// For each room, what the scheduler plans to fill: its memory less the headroom.
    pub budgets: Vec<Bytes>,
    /// For each build with jobs, what keeps it from running wider. Never [`Binding::Ceiling`]:
    /// the scheduler sees a ceiling as cores.
    pub bindings: Vec<(BuildId, Binding)>,
}
