//! Works out why an attempt failed. A compiler's exit status is the same for an error and for a killed step,
//! so the kernel's count of OOM kills is consulted too.

use platform::conventions::REFUSES_ALLOCATIONS;
use platform::memory::{LimitReading, Limits};

use super::task::BrokerTask;
use crate::brokering::protocol::AttemptExit;
use crate::model::{Bytes, LimitOrigin, Outcome, Route, TaskState};
use crate::tuning::broker::{MOST_DISPLACEMENTS, SMALL_BESIDE_BUDGET, SMALL_BESIDE_LIMIT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("no sign of a kill, so it is the compiler's own error")]
    Error,
    #[error("ramjob killed the task to free memory")]
    Ramjob,
    #[error("an OOM kill, and the task was large enough to be the reason")]
    TooLarge,
    #[error("an OOM kill, for memory that other processes used")]
    Displaced,
    #[error("there was an OOM kill meanwhile, but no sign that this task was the victim")]
    Coincidence,
    #[error("another program, such as earlyoom, killed the task")]
    Outsider,
    #[error("an allocation failed")]
    Refused,
}

impl Cause {
    /// `most_budget` is the largest budget that the task's build has had.
    pub fn of(task: &BrokerTask, exit: &AttemptExit, limits: &Limits, most_budget: Bytes) -> Self {
        let (peak, limit) =
            (task.attempt.peak, limits.tightest().map_or(Bytes::ZERO, |reading| reading.limit.size));
        let kernel_killed = limits.oom_kills().zip(task.attempt.oom_kills).map(|(now, before)| now > before);
        let is_small = peak < limit.scaled(SMALL_BESIDE_LIMIT);
        match (kernel_killed == Some(true), exit.looks_killed) {
            _ if task.state == TaskState::Dying => Self::Ramjob,
            (false, false) => Self::Error,
            // An adopted task gets no second attempt that could settle the matter, so its own exit status is
            // believed.
            (true, false) if task.spec.route == Route::Adopted => Self::Error,
            _ if REFUSES_ALLOCATIONS => Self::Refused,
            (false, true) if kernel_killed.is_some() || is_small => Self::Outsider,
            (true, false) if is_small => Self::Coincidence,
            _ if is_small || peak < most_budget.min(limit).scaled(SMALL_BESIDE_BUDGET) => Self::Displaced,
            _ => Self::TooLarge,
        }
    }

    /// Whether the task is known to be the victim of an OOM kill.
    pub fn is_the_kernel(self) -> bool {
        matches!(self, Self::TooLarge | Self::Displaced)
    }

    /// How often a task that failed for this cause is tried again although it ran alone.
    pub fn retries_alone(self) -> u32 {
        match self {
            Self::Displaced => MOST_DISPLACEMENTS,
            Self::Coincidence => 1,
            Self::Error | Self::Ramjob | Self::TooLarge | Self::Outsider | Self::Refused => 0,
        }
    }

    /// How the task ends if it is not tried again.
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Error | Self::Coincidence | Self::Outsider => Outcome::Failed,
            Self::Ramjob | Self::TooLarge | Self::Displaced | Self::Refused => Outcome::OutOfMemory,
        }
    }
}

/// What to tell the user about a task that was killed for memory, and will not be retried.
pub fn out_of_memory_message(task: &BrokerTask, limits: &Limits) -> String {
    let step = match &task.attempt.step {
        Some((tool, Some(arch))) => format!(" in {tool} for {arch}"),
        Some((tool, None)) => format!(" in {tool}"),
        None => String::new(),
    };
    let (source, peak) = (&task.spec.unit.source, task.attempt.peak);
    let how = match task.spec.route {
        _ if task.is_lean => "even alone, and with settings that spare memory",
        Route::Shim | Route::Unwatched => "even alone",
        _ if task.spec.unit.is_command() => "and may run only once",
        Route::Once | Route::Adopted => "and its input cannot be replayed",
    };
    let end = if REFUSES_ALLOCATIONS { "an allocation failed" } else { "the kernel killed it" };
    let mut text = format!("{source} ran out of memory {how}: {end}{step} at {peak}.");
    if let Some(LimitReading { limit, used, .. }) = limits.tightest() {
        text += &format!(" The limit is {limit}, of which other programs use {used}. ");
        text += match limit.origin {
            LimitOrigin::Cgroup(_) => {
                "Raise that limit (docker run --memory, Kubernetes limits.memory, Slurm --mem) or allow swap."
            }
            LimitOrigin::Slurm(_) => "Ask Slurm for more with --mem.",
            _ if REFUSES_ALLOCATIONS => {
                "Close other programs, enlarge the page file, or use a machine with more memory."
            }
            LimitOrigin::Machine | LimitOrigin::Setting(_) => {
                "Close other programs, add swap, or use a machine with more memory."
            }
        };
    }
    if task.attempt.threads > 1 {
        text += " First try nvcc_threads = 1.";
    }
    if let Some(command) = task.spec.unit.why_command() {
        text += &format!(" To see what the memory goes to, run: {command}");
    }
    text
}
