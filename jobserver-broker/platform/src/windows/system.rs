//! Facts about the machine and the user. Only memory limits how many processes and open files there may be.

use std::ffi::{CStr, OsString};
use std::{env, io};

pub use super::sys::machine::host_name;
use super::sys::{machine, security};

/// With this many processes or open files to spare, the exact number does not matter.
const PLENTY: u64 = 50_000;

/// A short id for this user, which no other user of the machine has.
pub fn user() -> String {
    // Only the last part of the SID is used, since paths must stay short. That is unique enough, because every
    // directory named after it is inside the user's own profile.
    security::user().rsplit('-').next().unwrap_or_default().to_owned()
}

/// Always empty: on Windows, process ids are the same throughout a host, even in containers.
pub fn process_namespace() -> OsString {
    OsString::new()
}

/// The cores that this process's children can use. They are spread over all processor groups, so all count, as
/// they do for ninja. The standard library counts only one group.
pub fn cores() -> u32 {
    machine::processors().max(1)
}

/// The system's name and version, for a bug report.
pub fn description() -> String {
    let [major, minor, build] = super::sys::machine::version();
    let is_wine = env::var_os("WINECONFIGDIR").is_some();
    format!("Windows {major}.{minor}.{build}{}", if is_wine { ", under Wine" } else { "" })
}

/// The processor's family, model and stepping.
pub fn processor() -> String {
    env::var("PROCESSOR_IDENTIFIER").unwrap_or_default()
}

/// Does nothing, since Windows always shows a process by the name of its file.
pub fn set_process_name(_name: &CStr) {}

/// Does nothing, since the allocator gives freed memory back by itself.
pub fn release_freed_memory() {}

pub fn spare_processes() -> u64 {
    PLENTY
}

pub fn open_file_limit() -> u64 {
    PLENTY
}

pub fn raise_open_file_limit() -> io::Result<u64> {
    Ok(PLENTY)
}
