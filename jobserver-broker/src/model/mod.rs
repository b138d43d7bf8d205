//! The things that every other layer speaks of.

mod ceiling;
pub mod digest;
mod event;
mod gpu;
pub(crate) mod gpu_compile;
mod quantity;
mod raw_path;
mod recording;
mod scope;
mod step;
mod task;
mod unit;

pub use platform::memory::{Bytes, Limit, LimitOrigin, Vitals};

pub use self::ceiling::{Ceiling, CeilingOrigin};
pub use self::event::{Bypass, Event, GpuSample, LOG_VERSION, LogEntry, LogHeader};
pub use self::gpu::{GpuLimits, GpuRequest, GpuScope, GpuUse};
pub use self::quantity::{BuildId, Millis};
pub use self::raw_path::RawPath;
pub use self::recording::{Phase, Record, Recording};
pub use self::scope::{Binding, Capacity, GroupId, Scope};
pub use self::step::{Idleness, Sample, StepSample};
pub use self::task::{Killer, Outcome, Route, TaskId, TaskRequest, TaskTraits, Threads};
pub(crate) use self::unit::{StoredKind, StoredUnit};
pub use self::unit::{Unit, UnitKind};
