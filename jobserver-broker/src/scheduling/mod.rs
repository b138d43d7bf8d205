//! Decides which tasks start, pause or are killed. It reads no clock, file or socket: events go in, and
//! actions come out.
//!
//! `forecast` predicts each task's memory over time. `policy` adds those forecasts up for each scope, and
//! chooses what runs. `gpu` does both for the memory of GPUs. [`Scheduler`] holds the tasks, and is the way in.

mod decision;
mod explanation;
mod forecast;
mod gpu;
mod policy;
mod reaction;
mod scheduler;
mod task;

pub use self::decision::{Action, Decision, GpuOrder, Recordings, StepPause};
pub use self::explanation::Explanation;
pub use self::scheduler::{Observation, Scheduler};
