//! A step: one process that does a task's work, such as cc1plus, cicc or ptxas.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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

/// A step that has a shim of its own, between the step and its compiler. The compiler sees only the step's last run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShimmedStep {
    /// Stays the same through all runs of the step. The broker uses the process id of the step's shim.
    pub id: u32,
    pub tool: String,
    pub arch: Option<String>,
    pub state: StepState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepState {
    /// The step has no process, and waits for [`StepOrder::Start`].
    Held,
    /// The step has a process, which may be paused.
    Started,
    /// The kernel or another program has killed the step, and its compiler does not know that yet.
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepOrder {
    Start,
    /// Kill the step if it still runs, discard its output, and hold it again.
    Retry,
    /// No more orders come. A held step starts, and the compiler sees a kill as it would without ramjob.
    Release,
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
