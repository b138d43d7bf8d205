//! Everything that ramjob asks of an operating system.
//!
//! The public modules are the interface. `linux/`, `macos/` and `windows/` each implement it, and the one for the
//! target is imported here as `os`. `unix/` has what Linux and macOS share, and `portable/` has fallbacks that need
//! little from any system. No raw process id, signal or descriptor crosses the interface, so the code above this
//! crate is the same on every system. Only the modules named `sys` contain `unsafe` code.
//!
//! A query about another process returns `None`, or an empty list, if that process has gone or belongs to another
//! user. That is routine, and is not logged. A failure that makes ramjob do without a feature goes to the debug
//! log.

mod bytes;
pub mod command_line;
mod control;
pub mod conventions;
mod file_access;
mod gpu;
mod gpu_process;
pub mod hook;
mod identity;
mod kept_input;
mod limit;
mod paths;
mod pause;
#[cfg(any(not(target_os = "linux"), feature = "posix", test))]
mod portable;
mod stream;
#[cfg(unix)]
mod unix;
#[path = "variables/sys.rs"]
pub mod variables;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
use macos as os;
#[cfg(all(target_os = "linux", test))]
#[path = "macos/figures.rs"]
mod macos_figures;
#[cfg(windows)]
mod windows;
#[cfg(all(target_os = "linux", test))]
#[path = "windows/page_files.rs"]
mod windows_page_files;
#[cfg(windows)]
use windows as os;
#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("ramjob runs only on Linux, macOS and Windows");

pub use os::{LIMITATIONS, contain, exit, input, ipc, system, terminal, tokens};

/// Seeing which files a tree of processes reads and changes, just before each access. Only Linux can do this.
pub mod access {
    pub use crate::file_access::{Access, AccessKind, AccessedPath, Endpoint, Permission};
    pub use crate::os::access::{
        input_of, is_kernel_file, is_system_file, loses_privileges, outputs_of, owner_of, stand_by, watch,
    };
}

/// The ramjob that accompanies a process that opens a GPU, and its line to the hook there. Only Linux has those.
pub mod companion {
    pub use crate::gpu_process::{
        COMMAND, DeviceOpening, GpuDir, LimitKeeper, ProcessOrder, ProcessRequest, limit_keeper,
    };
    #[cfg(target_os = "linux")]
    pub use crate::linux::companion::*;
    #[cfg(not(target_os = "linux"))]
    pub use crate::portable::companion::*;
}

/// Waiting for several things at once, and the clock that times the waits.
pub mod events {
    pub use crate::os::Watchlist;
    pub use crate::os::events::*;
}

/// The names, owners and permissions of files, and links to them.
pub mod files {
    #[cfg(windows)]
    pub use std::env::current_exe as own_program;

    pub use crate::os::files::*;
    pub use crate::paths::*;
}

/// Memory limits, and how much memory processes use.
pub mod memory {
    pub use crate::bytes::{BadSize, Bytes};
    pub use crate::identity::Leaf;
    pub use crate::limit::{Limit, LimitId, LimitOrigin, LimitReading, Vitals};
    pub use crate::os::{Limits, Monitor, Placement, TreeSampler, service_that_stops_on_oom};

    /// Whether the system gives figures both for its memory and for this process's.
    pub fn can_be_measured() -> bool {
        crate::identity::ProcessId::current().memory() > Bytes::ZERO
            && Limits::own().read().any(|reading| reading.limit.size > Bytes::ZERO)
    }
}

/// GPUs, their memory, and the processes that use them.
pub mod gpus {
    pub use crate::gpu::{Gpu, GpuFilter, GpuVendor};
    pub use crate::os::gpu::{
        GpuCheckpoint, GpuReader, LIBRARY_PATH, lists_local_ids, loaded_libraries, open_files, shows_opening,
    };
}

/// Microsoft's compiler. Only Windows has it, so elsewhere these functions do nothing.
pub mod msvc {
    #[cfg(windows)]
    pub use crate::os::msvc::{disable_node_reuse, installed, start_debug_server};

    #[cfg(unix)]
    pub fn disable_node_reuse(_command: &mut std::process::Command) {}

    #[cfg(unix)]
    pub fn installed() -> Option<std::path::PathBuf> {
        None
    }

    #[cfg(unix)]
    pub fn start_debug_server(_compiler: &std::path::Path) {}
}

/// Looking at other processes, and pausing or ending them.
pub mod process {
    pub use crate::control::{Control, EndRequest};
    pub use crate::identity::{Attention, Process, ProcessId, ProcessInfo, WorkDone};
    pub use crate::os::process::ExitWatch;
    pub use crate::pause::PausedProcesses;
}

/// Command-line words and paths as bytes, since they need not be UTF-8.
pub mod text {
    #[cfg(unix)]
    pub use std::os::unix::ffi::{OsStrExt, OsStringExt};

    #[cfg(windows)]
    pub use crate::os::text::{OsStrExt, OsStringExt};
}
