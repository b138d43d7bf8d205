//! Chooses what runs, from the forecasts.
//!
//! Each decision opens `accounts` for the scopes, with a `timeline` of the memory ahead and the `trend` of
//! the free memory. `stall` lets a task go if no task makes progress. `pacing` then settles which started
//! tasks go on, `admission` which waiting ones start, in the order of the `queue`, and `sampling` when to
//! sample again. `claims` adds the rule for tasks that cannot be killed, and `unwatched` for those that
//! cannot be paused. `shedding` kills steps that have little to lose when memory is nearly full.
//!
//! Where several builds run, `turns` chooses whose task is tried next.
//!
//! `tests/scheduler/properties.rs` checks these properties, on random builds and random events:
//!
//! - Some task always runs. No more run than there are cores, apart from tasks that never wait for a core.
//! - A task that is alone is never paused or killed, unless the scheduler gave it threads or another broker
//!   goes first.
//! - A build that works at `-j1` finishes.

mod accounts;
mod admission;
mod claims;
mod pacing;
mod queue;
pub mod sampling;
mod shedding;
pub mod stall;
mod timeline;
mod trend;
mod turns;
mod unwatched;

pub use self::accounts::Accounts;
pub use self::admission::Admission;
pub use self::pacing::Pacing;
pub use self::queue::line_up;
pub use self::trend::TrendTracker;
pub use self::turns::Turns;
pub use self::unwatched::ServedTasks;
