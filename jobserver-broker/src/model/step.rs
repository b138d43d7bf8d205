//! A step: one process that does a task's work, such as cc1plus, cicc or ptxas.

use std::time::Duration;

use super::Bytes;

/// One reading of the memory of a task's processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The memory of all the processes, the compiler's driver included.
    pub total: Bytes,
    /// Empty between two steps. Has several entries while steps run side by side.
    pub steps: Vec<StepSample>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepSample {
    /// Tells one run of a tool from the next. The broker uses the process id.
    pub id: u32,
    pub tool: String,
    pub arch: Option<String>,
    pub memory: Bytes,
}

/// For how long a running task has made no progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Idleness {
    /// The time since the task last kept a processor busy or changed its memory. Polling does not count as
    /// progress.
    pub time: Duration,
    /// The time since the task last used any CPU or did any I/O.
    pub still: Duration,
    /// The time since the task's memory last changed, however busy the task is.
    pub steady: Duration,
    /// The time since the task's memory last reached a new peak.
    pub since_peak: Duration,
    /// The task has a connection open, so a server such as distcc's may be doing its work.
    pub has_connection: bool,
}
