//! Facts about the machine and the user, and how many more processes and open files they allow.

use std::ffi::{CStr, OsString};

use nix::unistd::{SysconfVar, getuid, sysconf};

use super::sys::{self, PidFilter};
pub use crate::unix::system::*;

/// Always empty: macOS has no PID namespaces.
pub fn process_namespace() -> OsString {
    OsString::new()
}

/// The system's name and version, for a bug report.
pub fn description() -> String {
    let [version, kernel] =
        [c"kern.osproductversion", c"kern.osrelease"].map(|name| sys::sysctl_text(name).unwrap_or_default());
    let is_translated = sys::sysctl::<u32>(c"sysctl.proc_translated") == Some(1);
    format!("macOS {version}, Darwin {kernel}{}", if is_translated { ", under Rosetta" } else { "" })
}

/// The processor's model and features, on which `-march=native` depends. Only Intel's processors list their
/// features.
pub fn processor() -> String {
    let names = [c"machdep.cpu.brand_string", c"machdep.cpu.features", c"machdep.cpu.leaf7_features"];
    names.into_iter().filter_map(sys::sysctl_text).collect()
}

/// Names the calling thread, for debuggers and crash reports. `ps` shows only a process's arguments.
pub fn set_process_name(name: &CStr) {
    sys::set_thread_name(name);
}

/// Does nothing, since the allocator gives freed memory back by itself.
pub fn release_freed_memory() {}

/// How many more processes can be started under `ulimit -u`, which on macOS does not count threads.
pub fn spare_processes() -> u64 {
    let limit = sysconf(SysconfVar::CHILD_MAX).ok().flatten().map_or(PLENTY, |most| PLENTY.min(most as u64));
    limit.saturating_sub(sys::pids(PidFilter::RealUser, getuid().as_raw()).len() as u64)
}
