//! The files and pipes that a process has open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::access::Endpoint;
use crate::identity::ProcessId;

/// A process's standard input.
pub fn input_of(process: ProcessId) -> Option<Endpoint> {
    behind(format!("/proc/{}/fd/0", process.0).as_ref())
}

/// All that a process has open for writing.
pub fn outputs_of(process: ProcessId) -> Vec<Endpoint> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.0)).into_iter().flatten().flatten();
    // The mode of a descriptor's link shows how it was opened.
    let writable =
        descriptors.filter(|link| link.metadata().is_ok_and(|facts| facts.mode() & libc::S_IWUSR != 0));
    writable.filter_map(|link| behind(&link.path())).collect()
}

/// The process that a thread belongs to.
pub fn owner_of(thread: ProcessId) -> ProcessId {
    let status = fs::read_to_string(format!("/proc/{}/status", thread.0)).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok()).map_or(thread, ProcessId)
}

fn behind(descriptor: &Path) -> Option<Endpoint> {
    let target = fs::read_link(descriptor).ok()?;
    if target.is_absolute() {
        return Some(Endpoint::File(target));
    }
    target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok().map(Endpoint::Pipe)
}
