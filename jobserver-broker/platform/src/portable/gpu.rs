//! GPUs, on a system where ramjob cannot read any. GPU tasks are then scheduled as plain commands.

use std::env::consts::OS;
use std::ffi::{OsStr, OsString};
use std::io;

use crate::bytes::Bytes;
use crate::gpu::{Gpu, GpuVendor};
use crate::identity::ProcessId;

/// The variable that lists extra directories in which a process looks for shared libraries.
pub const LIBRARY_PATH: &str = if cfg!(windows) { "PATH" } else { "DYLD_LIBRARY_PATH" };

#[derive(Default)]
#[non_exhaustive]
pub struct GpuReader {}

impl GpuReader {
    /// Reads every GPU. `library_path` is the value of [`LIBRARY_PATH`] with which to look for a driver's library.
    /// The error is a sentence for the user about why there is no GPU.
    pub fn read(&mut self, _library_path: &OsString) -> Result<Vec<Gpu>, String> {
        Err(format!("ramjob reads GPUs only on Linux, and this is {OS}"))
    }
}

/// This type has no values, since there is no GPU whose memory could be moved.
pub enum GpuCheckpoint {}

impl GpuCheckpoint {
    pub fn begin(_: &OsStr, _: &Gpu, _: &[(ProcessId, Bytes)], _: impl FnOnce(String)) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub fn shows_opening(_: GpuVendor) -> bool {
    false
}

pub fn open_files(_: GpuVendor, _: ProcessId) -> u32 {
    0
}

pub fn lists_local_ids(_: GpuVendor) -> bool {
    false
}

pub fn loaded_libraries(_: ProcessId) -> String {
    String::new()
}
