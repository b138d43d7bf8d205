//! Where sharding meets `ramjob run` and the compiler shim.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;

use crate::environment::Variables;
use crate::invocation::Invocation;
use crate::session::Session;

/// Called before `run` starts its command. Returns more variables for it, or nothing to skip it and exit 0.
pub fn before_run(_session: &Session, _command: &[OsString]) -> Result<Option<Variables>> {
    Ok(Some(Variables::new()))
}

/// Called when the command has ended, and the log and the history are saved. Returns `run`'s status.
pub fn after_run(_session: &Session, _log: Option<&Path>, status: ExitStatus) -> Result<ExitStatus> {
    Ok(status)
}

/// Wraps every compile and link that is not a probe. `proceed` is the ordinary way: the build's own cache,
/// then a grant. Its errors must be returned as they are.
pub fn compile(
    _session: &Session,
    invocation: &Invocation,
    proceed: impl Fn(&Invocation) -> Result<ExitStatus>,
) -> Result<ExitStatus> {
    proceed(invocation)
}
