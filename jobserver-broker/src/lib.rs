//! The scheduler and the broker behind `ramjob`. The Rust API may change in any release.
//!
//! Each module imports only those before it in this list:
//!
//! 1. [`model`]: what a task, a step and a scope are, and the events of a build.
//! 2. [`tuning`]: every tuned number, with its reason.
//! 3. [`scheduling`]: decides which tasks run. Start there to learn the policy.
//! 4. [`simulation`]: drives that scheduler over recorded builds.
//! 5. [`store`]: history, profiles and event logs on disk.
//! 6. [`brokering`]: the process that drives the scheduler for real builds, and its clients.

pub mod brokering;
pub mod model;
pub mod scheduling;
pub mod simulation;
pub mod store;
pub mod tuning;
