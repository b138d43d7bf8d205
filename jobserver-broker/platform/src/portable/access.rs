//! Stubs for the systems that cannot show which files a process uses. `linux/access` documents each function.

use std::io;
use std::path::Path;
use std::process::Command;

use crate::file_access::{Access, Endpoint, Permission};
use crate::identity::ProcessId;

pub fn input_of(_: ProcessId) -> Option<Endpoint> {
    None
}

pub fn outputs_of(_: ProcessId) -> Vec<Endpoint> {
    Vec::new()
}

pub fn owner_of(thread: ProcessId) -> ProcessId {
    thread
}

pub fn watch(_: Command, _: impl FnMut(&Access<'_>) -> Permission + Send + 'static) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux shows which files a build uses"))
}

pub fn stand_by(_: impl FnOnce() -> bool) {}

pub fn loses_privileges(_: &Path) -> bool {
    false
}

pub fn is_kernel_file(_: &Path) -> bool {
    false
}

pub fn is_system_file(_: &Path) -> bool {
    false
}
