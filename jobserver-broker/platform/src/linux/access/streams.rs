//! The files and pipes that a process has open.

use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use crate::file_access::Endpoint;
use crate::identity::ProcessId;
use crate::linux::kernel_file::field;

/// The file or pipe on a process's standard input.
pub fn input_of(process: ProcessId) -> Option<Endpoint> {
    endpoint_at(process, libc::STDIN_FILENO)
}

/// Every file and pipe that a process has open for writing.
pub fn outputs_of(process: ProcessId) -> Vec<Endpoint> {
    // The mode of a descriptor's link in /proc shows how the descriptor was opened.
    let writable =
        process.list("fd").filter(|link| link.metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0));
    writable.filter_map(|link| endpoint_at(process, link.file_name().to_str()?.parse().ok()?)).collect()
}

/// The process that a thread belongs to. If the thread has gone, its own id is returned.
pub fn owner_of(thread: ProcessId) -> ProcessId {
    let group = thread.read("status").and_then(|status| field(&status, "Tgid"));
    group.map_or(thread, |pid| ProcessId(pid as i32))
}

/// The file or pipe that a process has open as `fd`. `None` for a socket, a closed descriptor and the like.
pub fn endpoint_at(process: ProcessId, fd: RawFd) -> Option<Endpoint> {
    let target = process.read_link(&format!("fd/{fd}"))?;
    if target.is_absolute() {
        return Some(Endpoint::File(target));
    }
    target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok().map(Endpoint::Pipe)
}
