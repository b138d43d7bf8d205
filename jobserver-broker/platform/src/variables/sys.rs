//! Changing this process's own environment. That is sound only while it has one thread, so callers do it early.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{OsStr, OsString};

/// Removes a variable, and returns its value.
pub fn take(name: &str) -> Option<OsString> {
    // SAFETY: callers run at the start of `main`, while the process has one thread.
    env::var_os(name).inspect(|_| unsafe { env::remove_var(name) })
}

pub fn set(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: callers run before the process has started a second thread.
    unsafe { env::set_var(name, value) };
}
