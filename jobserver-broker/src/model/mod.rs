//! The types that all other layers share.

mod ceiling;
mod chain;
mod cost;
pub mod digest;
mod event;
mod gpu;
pub mod gpu_compile;
mod gpu_switches;
mod graph;
mod mechanism;
mod membership;
mod quantity;
mod raw_path;
mod recording;
mod request;
mod scope;
mod step;
mod task;
mod unit;

pub use platform::memory::{Bytes, Limit, LimitOrigin, Vitals};
pub use platform::process::Attention;

pub use self::ceiling::{Ceiling, CeilingOrigin};
pub use self::chain::{CommandChain, Timing, Timings};
pub use self::cost::{Cost, EarlierCost};
pub use self::event::{Bypass, Event, GpuSample, LOG_VERSION, LogEntry, LogHeader};
pub use self::gpu::{GpuLimits, GpuRequest, GpuScope, GpuUse};
pub use self::gpu_switches::FrameworkSwitches;
pub use self::graph::{BuildGraph, CommandKey, GraphNode};
pub use self::mechanism::Mechanism;
pub use self::membership::{Membership, Nice};
pub use self::quantity::{BuildId, Millis};
pub use self::raw_path::RawPath;
pub use self::recording::{Phase, Record, Recording};
pub use self::request::{TaskRequest, TaskTraits, Threads};
pub use self::scope::{Binding, Capacity, GroupId, Scope};
pub use self::step::{Idleness, Sample, ShimmedStep, StepOrder, StepSample, StepState};
pub use self::task::{Killer, Outcome, Route, TaskId, TaskState};
pub(crate) use self::unit::{StoredKind, StoredUnit};
pub use self::unit::{Unit, UnitKind};
