//! The interface on Linux, where most facts are files in /proc and /sys.

pub mod access;
mod attention;
mod cgroup;
pub mod companion;
pub mod dialect;
#[cfg(not(any(feature = "posix", test)))]
pub mod extensions;
pub mod gpu;
mod kernel_file;
mod limits;
mod meter;
mod monitor;
pub mod process;
mod slurm;
mod stat;
pub mod sys;
pub mod system;
mod systemd;
mod watchlist;

pub use cgroup::Placement;
pub use limits::Limits;
pub use monitor::Monitor;
pub use systemd::service_that_stops_on_oom;
pub use watchlist::Watchlist;

pub use crate::unix::means::{TreeSampler, input};
pub use crate::unix::{contain, events, exit, files, ipc, terminal, tokens};

/// What ramjob cannot do on this system, for `ramjob doctor`. Each entry is a subject and a sentence about it.
pub const LIMITATIONS: &[[&str; 2]] = &[];
