//! Ending soon after a compile error, although make has started many recipes ahead of time.
//!
//! make waits for every recipe that it has started, and then exits with 2 however many of them failed. So the
//! compiles that have not begun end as if they had been terminated, and the next run builds them.

use std::env;
use std::fs::File;
use std::process::{Command, ExitStatus};

use platform::exit;
use platform::process::{EndRequest, Process, ProcessId};

use crate::console::say;
use crate::context::{BuildTool, Makeflags, Session, callers};
use crate::tools::cmake::makefiles;
use crate::tools::ninja::early_stop::passes_failure_on;

/// The pid of a make, or of the `cmake --build` above it, that may start recipes ahead of time.
const TOP: &str = "_RAMJOB_MAKE_AHEAD";

/// Marks `command`, which this process is about to become, as such a make.
pub fn mark(command: &mut Command) {
    command.env(TOP, ProcessId::current().to_string());
}

/// That make, if it fails and stops when this process fails.
pub fn stopping_make() -> Option<Process> {
    let top = env::var(TOP).ok()?.parse::<ProcessId>().ok()?;
    (!Makeflags::inherited().outlasts_errors()).then_some(())?;
    for caller in callers::callers() {
        let passes_it_on = match BuildTool::of(&caller.name) {
            _ if caller.process.pid == top => return Some(caller.process),
            Some(BuildTool::Make) if caller.process.pid.info()?.parent == top => true,
            // A hand-written makefile may ignore a failure.
            Some(_) => makefiles::is_inner_step(&caller.process.pid.arguments()),
            None => passes_failure_on(&caller),
        };
        passes_it_on.then_some(())?;
    }
    None
}

/// The status of a compile that gives way to another's failure. The first to do so says why.
pub fn give_way(session: &Session, make: Process) -> ExitStatus {
    let mark = session.scratch.make().map(|dir| dir.join(format!("stopped-{}", make.number())));
    if mark.and_then(File::create_new).is_ok() {
        say("a command failed, so the compiles that make started ahead of time are terminated");
    }
    exit::on_request(EndRequest::Terminate)
}
