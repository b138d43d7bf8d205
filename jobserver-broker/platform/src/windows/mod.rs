//! The interface on Windows, where job objects hold process trees and nothing is killed for memory.

pub mod contain;
pub mod events;
pub mod exit;
pub mod files;
pub mod ipc;
mod limits;
pub mod msvc;
pub mod process;
mod sys;
pub mod system;
pub mod terminal;
pub mod text;
pub mod tokens;

pub use limits::{LimitId, Limits, Monitor, Placement, service_that_stops_on_oom};

pub use crate::portable::sampler::TreeSampler;
pub use crate::portable::{gpu, input};

/// What ramjob cannot do on this system: a subject, and a sentence about it.
pub const LIMITATIONS: &[[&str; 2]] = &[
    ["containers", "The memory limit of a container or a job object is not read. Set RAMJOB_BUDGET there"],
    ["MSBuild", "It runs compilers by their paths, so they can be paused, but not retried. Prefer ninja"],
    ["--gpu", "GPU memory is not read, so GPU tasks are not kept apart"],
    ["conda", "The script of a conda recipe is not entered, so its compiles are only adopted"],
];
