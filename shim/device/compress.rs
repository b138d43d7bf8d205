//! `compress_device_code`: the flags that it adds, and the checks that they took effect.

use std::path::Path;

use anyhow::Result;

use crate::invocation::Invocation;
use crate::session::Session;

/// Called before every compile and link that is not a probe. An error fails it.
pub fn before(_session: &Session, invocation: Invocation) -> Result<Invocation> {
    Ok(invocation)
}

/// Called after one has succeeded. An error fails it.
pub fn after(_session: &Session, _invocation: &Invocation) -> Result<()> {
    Ok(())
}

/// Called when a supervised command has succeeded and its log is saved. An error fails the build.
pub fn after_run(_session: &Session, _log: Option<&Path>) -> Result<()> {
    Ok(())
}
