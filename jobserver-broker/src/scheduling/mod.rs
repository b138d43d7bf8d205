//! Decides which tasks start, pause or are killed.
//!
//! A heavy compile is at its peak only briefly: the recorded CUDA files average a third of their peak. A
//! fixed `-j` must allow for all peaks at once. The scheduler instead forecasts each task's memory over time,
//! and runs tasks so that their peaks fall at different moments. It has three lines of defence:
//!
//! | line | when | cost | rules in |
//! |---|---|---|---|
//! | admit | A task starts when its forecast fits beside the others'. | none | `policy/admission.rs` |
//! | pause | A task gets SIGSTOP when the rest of its step no longer fits. | idle memory | `policy/pacing.rs` |
//! | kill | Paused tasks fill the memory, or another program has taken it. | lost work | `policy/pacing.rs` |
//!
//! - **Headroom.** Tasks can have the limit, less what other programs use. Forecasts may fill 95% of that,
//!   which is the *budget*. Tasks are paused before they could pass 97.5%, and are killed at 99%.
//! - **Forecasts** follow the task's history or profile, else the most similar task, else the task's own rise
//!   so far. They are corrected as the task runs (`forecast/`, `task/guidance.rs`).
//! - **Order.** The task with the longest remaining chain goes first (`chains/`), and in a flat list the long and
//!   heavy ones, so that the build does not end on one. Small tasks fill the gaps, and no task starves
//!   (`policy/queue.rs`).
//! - **Turns.** Builds that run at once get equal shares of the cores and the memory, unless `nice` lowers
//!   one's share (`policy/turns.rs`).
//! - **Progress.** Some task always runs, and a task that is alone may take all the memory. A killed task is
//!   retried, in the end alone and on one thread (`scheduler/retries.rs`). When the running tasks stall, a
//!   held or paused one is let go (`policy/stall.rs`).
//! - **Special cases.** Each GPU architecture of a compile is scheduled by itself (`scheduler/lanes.rs`), and
//!   a kill of its cicc or ptxas costs only that step (`scheduler/step_shims.rs`).
//!   Tasks that cannot be killed take turns at growing (`policy/claims.rs`). Tasks that cannot be paused
//!   count at their peaks (`policy/unwatched.rs`). GPU memory is claimed in advance (`gpu/`).
//!
//! The caller [submits](Scheduler::submit) tasks, reports each [`Observation`] and each exit, and obeys each
//! [`Decision`]. The scheduler reads no clock, file or socket, so the broker, the simulator and the tests all
//! drive the same code. Its numbers are in [`crate::tuning`].

mod chains;
mod decision;
mod explanation;
mod forecast;
mod gpu;
mod policy;
mod reaction;
mod scheduler;
mod task;

pub use self::chains::ChainTracker;
pub use self::decision::{Action, Decision, GpuOrder, Recordings, ShimOrder, StepPause};
pub use self::explanation::Explanation;
pub use self::scheduler::{Observation, Scheduler};
