//! Reading a build from its event log, and the figures and advice that follow from it.

pub mod advice;
mod binding;
pub mod bottleneck;
mod build;
mod build_set;
mod critical_path;
mod followed;
mod gate;
mod gpu;
mod graph;
pub mod lanes;
pub mod log;
mod machine;
pub mod measurements;
mod outlook;
pub mod packages;
mod part;
mod task;
pub mod totals;
mod usage;

pub use self::binding::{BINDINGS, binding_name};
pub use self::build::{BuildStatus, LoggedBuild};
pub use self::build_set::{BuildSet, SetMember};
pub use self::critical_path::{CriticalPath, PathBasis, PathEntry, Waits};
pub use self::followed::FollowedLog;
pub use self::gate::{GATE_FAILED, GateResult, Thresholds, Verdict};
pub use self::gpu::LoggedGpu;
pub use self::lanes::LaneAttempt;
pub use self::log::LogReader;
pub use self::outlook::Outlook;
pub use self::part::{BuildPart, MOST_SHARDS};
pub use self::task::{LoggedState, LoggedTask, TimeSpan};
pub use self::totals::Totals;
pub use self::usage::{Usage, UsageSample};
