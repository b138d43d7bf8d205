//! Stopping promptly after a compile error, although many commands were started ahead of time.
//!
//! ninja starts nothing after a failure, but waits for the commands that it has started, and with
//! look-ahead most of those have not begun to compile. They withdraw: each removes its output and exits 0.
//! ninja then fails with the one real error, and builds the missing outputs the next time.

use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fmt, fs, thread};

use jobserver_broker::process::Process;

use crate::invocation::{Invocation, Work};
use crate::{exit, lineage};

/// The pid of a ninja that stops at the first failure, and none of whose commands can hide one.
pub const STOPS_AT_FAILURE: &str = "_RAMJOB_STOPS_AT_FAILURE";
/// Time for ninja to see the failure first, so that it starts no link on the missing outputs.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Withdrawn;

impl fmt::Display for Withdrawn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("not compiled, since the build has failed")
    }
}

impl std::error::Error for Withdrawn {}

/// That ninja, if this compile is one of its own commands.
pub fn ninja(invocation: &Invocation) -> Option<Process> {
    let pid: i32 = env::var(STOPS_AT_FAILURE).ok()?.parse().ok()?;
    lineage::commander().filter(|tool| tool.pid == pid && invocation.work != Work::Preprocess)
}

pub fn is_asked_by(tool: Process, invocation: &Invocation) -> bool {
    invocation.output.is_some() && ninja(invocation) == Some(tool)
}

pub fn leave(invocation: &Invocation) -> ExitStatus {
    thread::sleep(HEAD_START);
    let stale = invocation.output.iter().filter(|output| output.is_file());
    // An old output that stays would pass for up to date.
    exit::status(stale.map(fs::remove_file).any(|removal| removal.is_err()).into())
}
