//! Ending soon after a compile error, although make has started many recipes ahead of time.
//!
//! make waits for every recipe that it has started, and then exits with 2 however many of them failed. So the compiles
//! that have not begun end as if they had been terminated. make prints a line for each, and its next run builds them.
//! With `-k` or `-i` they all run.

use std::fs::File;
use std::process::Command;

use platform::process::{Process, ProcessId};

use crate::console::say;
use crate::context::{BuildTool, Makeflags, Session, callers};
use crate::tools::cmake::makefiles;
use crate::tools::early_stop::failure_path::{NoEarlyStop, StoppableTool, passes_failure_on};

/// Marks `command`, which this process is about to become or to run, as a make that starts recipes ahead of time.
pub fn mark(command: &mut Command) {
    StoppableTool::Make.mark(command);
}

/// The process that has called [`mark`], if its make is sure to fail and stop when this process fails.
pub fn stopping_make() -> Option<Process> {
    follow_failure_to(StoppableTool::Make.marked_by()?).inspect_err(NoEarlyStop::log).ok()
}

fn follow_failure_to(top: ProcessId) -> Result<Process, NoEarlyStop> {
    if Makeflags::inherited().outlasts_errors() {
        return Err(NoEarlyStop::MakeKeepsGoing);
    }
    for caller in callers::callers() {
        let pid = caller.process.pid;
        let fails_too = match BuildTool::of(&caller.name) {
            _ if pid == top => return Ok(caller.process),
            Some(BuildTool::Make) if pid.info().ok_or(NoEarlyStop::ToolNotAbove)?.parent == top => true,
            // Only CMake's own makefiles are known. A hand-written one may ignore a failure.
            Some(_) => makefiles::is_inner_command(&pid.arguments()),
            None => passes_failure_on(&caller),
        };
        if !fails_too {
            return Err(NoEarlyStop::FailureMayBeIgnored(caller.name));
        }
    }
    Err(NoEarlyStop::ToolNotAbove)
}

/// Tells the user why compiles are being terminated. Of all the processes that call this for one make, only the first
/// prints the message.
pub fn explain_once(session: &Session, make: Process) {
    let marker = session.scratch.make().map(|dir| dir.join(format!("stopped-{}", make.number())));
    if marker.and_then(File::create_new).is_ok() {
        say("a command failed, so the compiles that make started ahead of time are terminated");
    }
}
