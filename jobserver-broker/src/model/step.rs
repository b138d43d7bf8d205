//! A step: one process that does a task's work, such as cc1plus, cicc or ptxas.

use std::time::Duration;

use super::Bytes;

/// One look at a task's processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The memory of all of them, the driver included.
    pub total: Bytes,
    /// None between two steps, and several where they run side by side.
    pub steps: Vec<StepSample>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepSample {
    /// Tells one run of a tool from the next.
    pub id: u32,
    pub tool: String,
    pub arch: Option<String>,
    pub memory: Bytes,
}

/// For how long a running task has made no progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Idleness {
    pub time: Duration,
    /// For how much of that time it has used no CPU or I/O at all.
    pub still: Duration,
    /// For how long its memory has stood still, however busy it is, and for how long it has reached no new peak.
    pub steady: Duration,
    pub since_peak: Duration,
    /// It has a connection open, so a server such as distcc's may be doing its work.
    pub has_connection: bool,
}
