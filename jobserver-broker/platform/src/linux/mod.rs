//! The interface on Linux, where most facts are files in /proc and /sys.

mod cgroup;
pub mod contain;
pub mod events;
pub mod exit;
pub mod files;
pub mod gpu;
pub mod input;
pub mod ipc;
mod kernel_file;
mod limits;
mod monitor;
pub mod process;
mod sampler;
mod slurm;
pub mod sys;
pub mod system;
mod systemd;
pub mod terminal;
pub mod tokens;

pub use cgroup::Placement;
pub use limits::{LimitId, Limits};
pub use monitor::Monitor;
pub use sampler::TreeSampler;
pub use systemd::service_that_stops_on_oom;

/// What ramjob cannot do on this system: a subject, and a sentence about it.
pub const LIMITATIONS: &[[&str; 2]] = &[];
