//! The interface on 64-bit Windows 10 and later. Job objects contain the process trees. There is no OOM killer:
//! when memory runs out, an allocation fails.
//!
//! This code is tested under Wine, with a stand-in for cl. It has never run on Windows itself.

pub mod contain;
pub mod events;
pub mod exit;
mod fence;
pub mod files;
pub mod ipc;
mod lifeline;
mod limits;
pub mod msvc;
mod page_files;
pub mod process;
mod sccache;
mod sys;
pub mod system;
pub mod terminal;
pub mod text;
pub mod tokens;

pub use limits::{Limits, Monitor, Placement, service_that_stops_on_oom};

pub use crate::portable::sampler::TreeSampler;
pub use crate::portable::watchlist::Watchlist;
pub use crate::portable::{access, gpu, input};

/// What ramjob cannot do on this system, for `ramjob doctor`. Each entry is a subject and a sentence about it.
pub const LIMITATIONS: &[[&str; 2]] = &[
    ["containers", "The memory limit of a container or a job object is not read. Set RAMJOB_BUDGET there"],
    ["MSBuild", "It runs compilers by their paths, so they can be paused, but not retried. Prefer ninja"],
    ["--gpu", "GPU memory is not read, so GPU tasks are not kept apart"],
    ["conda", "The script of a conda recipe is not entered, so its compiles are only adopted"],
];
