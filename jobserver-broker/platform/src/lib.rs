//! Everything that ramjob asks of an operating system.
//!
//! The modules below are the interface. Each system implements it in a folder of its own, which is chosen
//! here as `os`. No raw process id, signal or descriptor crosses the interface, so the code above it is the
//! same on every system.
#![cfg(target_os = "linux")]

mod bytes;
#[doc(hidden)]
pub mod compat;
mod control;
mod gpu;
mod limit;
mod linux;

use linux as os;
pub use os::{contain, events, exit, files, input, ipc, system, terminal, tokens};

/// Memory limits, and how much memory processes hold.
pub mod memory {
    pub use crate::bytes::{BadSize, Bytes};
    pub use crate::limit::{Limit, LimitOrigin, Vitals};
    pub use crate::os::{
        Leaf, LimitId, LimitReading, Limits, Monitor, Placement, TreeSampler, service_that_stops_on_oom,
    };
}

/// GPUs, their memory, and the processes that use them.
pub mod gpus {
    pub use crate::gpu::{Gpu, GpuFilter, GpuVendor};
    pub use crate::os::gpu::{
        GpuReader, LIBRARY_PATH, lists_local_ids, loaded_libraries, open_files, shows_opening,
    };
}

/// Looking at other processes, and pausing or ending them.
pub mod process {
    pub use crate::control::{Control, EndRequest};
    pub use crate::os::process::{ExitWatch, Process, ProcessId, ProcessInfo, WorkDone};
}

/// Command-line words and paths as bytes, since they need not be UTF-8.
pub mod text {
    pub use std::os::unix::ffi::{OsStrExt, OsStringExt};
}
