//! Safe wrappers for the Windows API.
//!
//! The *usual conditions* of a call are that its handles are open, which their types ensure, and that its pointers
//! refer to values that outlive the call. A `SAFETY` comment says what more a call needs, if anything.
#![allow(unsafe_code)]

pub mod console;
pub mod daemon;
pub mod file;
pub mod job;
pub mod machine;
pub mod pipe;
pub mod process;
pub mod security;
pub mod sync;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::core::BOOL;

/// Text as the system takes it: UTF-16, with a zero at its end.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes ownership of the handle that a call has just returned, or returns that call's error.
fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    check((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: the handle is new, so nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn has_code(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

fn size<T>() -> u32 {
    size_of::<T>() as u32
}
