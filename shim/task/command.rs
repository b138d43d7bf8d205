//! Running any command as one task, as `ramjob exec` does.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::iter;
use std::process::ExitStatus;

use anyhow::Result;
use jobserver_broker::model::{Route, Unit};
use platform::input::ReplayedInput;
use platform::process::ProcessId;

use super::grant::Request;
use super::{gpu, grant};
use crate::compilers::CompilerCall;
use crate::console::{ending, say};
use crate::context::naming;
use crate::context::{Session, nesting, search};
use crate::settings;
use crate::tools::time_limit;

const LONGEST_PIPELINE: usize = 32;

/// For want of which memory a command may be run again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    ForGpuMemory,
    /// It may also be killed for the host's.
    ForAnyMemory,
}

pub struct CommandOptions {
    pub retry: Retry,
    pub may_use_a_gpu: bool,
    /// Its caller's time limit runs on while it waits.
    pub is_timed: bool,
}

/// Whether what this process runs is to be no task: ramjob is switched off, or it is part of a task already.
pub fn is_left_alone() -> bool {
    settings::is_disabled() || nesting::is_inside_a_compile()
}

/// Whether this process reads what another task writes, in a shell's pipeline.
fn is_a_later_stage() -> bool {
    let earlier = iter::successors(ProcessId::current().earlier_stage(), |stage| stage.pid.earlier_stage());
    // The stages may form a ring.
    let mut processes = earlier.take(LONGEST_PIPELINE).flat_map(|stage| stage.with_descendants());
    processes.any(|process| search::runs_ramjob(process.pid))
}

/// Runs `words` as one task.
pub fn run(words: &[OsString], unit: Unit, options: CommandOptions) -> Result<ExitStatus> {
    // A first word that names no program may be a secret, as in `KEY=value make`, and must reach no log.
    if is_left_alone() || !naming::names_a_program(&words[0]) {
        return ending::replace_with(&mut search::command(words));
    }
    let cwd = settings::working_dir();
    let session = Session::current()?.at(ProcessId::of_parent(), &cwd, None);
    let may_use_a_gpu = options.may_use_a_gpu || session.settings.gpu_tasks;
    // A retry needs a copy of the output, and a terminal in between would not be the one that has the keys and the
    // job control. A GPU task's output is read in any case.
    let keeps_its_terminal = !may_use_a_gpu && (io::stdout().is_terminal() || io::stderr().is_terminal());
    if keeps_its_terminal && options.retry != Retry::Never {
        log::debug!("{}: runs only once, since it writes to a terminal", unit.source);
    }
    let replayed = (options.retry != Retry::Never && !keeps_its_terminal)
        .then(ReplayedInput::new)
        .transpose()
        .unwrap_or_else(|error| {
            say(format_args!(
                "{} runs only once, since its standard input cannot be replayed: {error}",
                unit.source
            ));
            None
        });
    let may_retry = replayed.is_some();
    let route = if may_retry && options.retry == Retry::ForAnyMemory { Route::Shim } else { Route::Once };
    let call = CompilerCall::of_any_program(search::runnable(&words[0]).into(), words[1..].to_vec(), &cwd);
    let mut request = Request::of_command(unit.in_package(session.package.as_deref()), route, replayed);
    request.task.traits = time_limit::traits_below(ProcessId::of_parent(), &session);
    request.task.traits.is_timed |= options.is_timed;
    request.task.traits.is_later_stage = is_a_later_stage();
    request.gpu = may_use_a_gpu.then(|| gpu::spec(&session.settings, may_retry));
    grant::obey(&session, &call, request)
}
