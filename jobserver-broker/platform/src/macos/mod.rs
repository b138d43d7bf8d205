//! The interface on macOS, where most facts come from `sysctl` and libproc.
//!
//! This code is compiled and linked for Apple silicon, and its calls were checked against the source of Apple's
//! kernel, but it has never run on a Mac. `figures.rs` and `unix/posix` are tested on Linux.

pub mod dialect;
mod figures;
mod limits;
pub mod process;
pub mod sys;
pub mod system;

pub use limits::{Limits, Monitor, Placement, service_that_stops_on_oom};

pub use crate::portable::watchlist::Watchlist;
pub use crate::portable::{access, gpu};
pub use crate::unix::means::{TreeSampler, input};
pub use crate::unix::{contain, events, exit, files, ipc, terminal, tokens};

/// What ramjob cannot do on this system, for `ramjob doctor`. Each entry is a subject and a sentence about it.
pub const LIMITATIONS: &[[&str; 2]] = &[
    [
        "kills",
        "macOS does not count its kills for memory, so one is told from other kills by the task's size",
    ],
    ["orphans", "a process whose parent has died is neither measured nor adopted"],
    [
        "variables",
        "macOS hides those of its protected programs, so RAMJOB_DISABLE may not keep one from adoption",
    ],
    ["input", "a pipe into `ramjob exec` is read ahead of the command, so the next reader misses that much"],
    ["GPUs", "none is read, so GPU tasks are scheduled as plain commands"],
];
