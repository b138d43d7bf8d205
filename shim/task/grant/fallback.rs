//! What a shim does when its task cannot run in the usual way.

use std::fs::File;
use std::io::ErrorKind;
use std::process::ExitStatus;

use anyhow::Result;
use jobserver_broker::brokering::CommandLimits;

use crate::compilers::{CompilerCall, Work};
use crate::console::{MissingProgram, say};
use crate::context::Session;
use crate::task::{core_wait, run_untouched};

/// Whether no other shim of the build has asked this about `topic`. So a warning is shown once, even with no broker.
pub fn is_first_to_warn(session: &Session, topic: &str) -> bool {
    let mark = session.scratch.path().join(format!("warned-of-{topic}"));
    !File::create_new(mark).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
}

/// Runs the bare command, since it cannot be started as a task. A task needs one process, some open files and on
/// Windows a job object more than the bare command does, so that may still work.
///
/// A compile still waits for a core, since its build tool may have started far more commands than it would have
/// without ramjob.
pub fn run_uncontained(session: &Session, call: &CompilerCall, error: &anyhow::Error) -> Result<ExitStatus> {
    log::debug!("a command runs as no task, since it cannot be started as one: {error:#}");
    // The bare command fails too if its program cannot be run, and then says so itself.
    let may_work = !error.is::<MissingProgram>() && platform::files::may_run(&call.compiler);
    if may_work && call.work != Work::Command {
        if is_first_to_warn(session, "containing") {
            say(format_args!(
                "a compile cannot be started under ramjob's control ({}), so such compiles only wait for a core; \
                 `ramjob doctor --self-test` shows more",
                error.root_cause()
            ));
        }
        let width = session.build.width();
        core_wait::wait_for_a_core(session, CommandLimits { cores: width, siblings: width }, "");
    }
    run_untouched(call)
}
