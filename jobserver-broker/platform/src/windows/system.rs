//! Facts about the machine and the user. Only memory limits how many processes and open files there may be.

use std::ffi::{CStr, OsString};
use std::{env, io};

pub use super::sys::machine::host_name;
use super::sys::security;

/// With this many processes or open files to spare, the exact number does not matter.
const PLENTY: u64 = 50_000;

/// Tells this user from the machine's others.
pub fn user() -> String {
    // The whole of it is long, and paths must stay short. Every directory named for it is in the user's profile.
    security::user().rsplit('-').next().unwrap_or_default().to_owned()
}

/// Process ids mean the same throughout a host, containers included.
pub fn process_namespace() -> OsString {
    OsString::new()
}

/// The processor's family, model and stepping.
pub fn processor() -> String {
    env::var("PROCESSOR_IDENTIFIER").unwrap_or_default()
}

/// A process is always shown by its file's name.
pub fn set_process_name(_name: &CStr) {}

pub fn spare_processes() -> u64 {
    PLENTY
}

pub fn open_file_limit() -> u64 {
    PLENTY
}

pub fn raise_open_file_limit() -> io::Result<u64> {
    Ok(PLENTY)
}
