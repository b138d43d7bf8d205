//! The scheduler, memory sensing and jobserver broker behind `ramjob`.
//!
//! The modules that decide are pure: they read no clock, file or socket. The broker, the planner
//! and the property tests all drive the same [`scheduler::Scheduler`].
#![cfg(target_os = "linux")]

// What things are.
pub mod digest;
pub mod event;
pub mod quantity;
pub mod raw_path;
pub mod recording;
pub mod unit;

// Deciding.
pub mod scheduler;
pub mod simulator;

// Storing.
pub mod history;
pub mod journal;
pub mod lock;
pub mod profile;
pub mod runtime;
pub mod state;

// Sensing.
pub mod activity;
pub mod budget;
pub mod cgroup;
mod gauge;
pub mod monitor;
pub mod process;
mod slurm;
pub mod sys;
pub mod systemd;
mod tree;

// Serving.
pub mod broker;
pub mod client;
pub mod output;
pub mod pool;
pub mod protocol;
