//! Running any command as one task, as `ramjob exec` does.
//!
//! The command has its input, output, terminal, signals, TMPDIR and exit status as it would without ramjob, and what it
//! leaves running lives on. All that it starts is part of the one task.
//!
//! A command that may be retried reads the same input in each attempt, and output that an earlier attempt has shown is
//! skipped. It runs only once if it writes to a terminal, or if its input is a socket or too long to keep.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitStatus;

use anyhow::Result;
use jobserver_broker::model::{Route, Unit};
use platform::input::ReplayedInput;
use platform::process::ProcessId;

use super::request::{Request, is_a_later_stage};
use super::{gpu, grant};
use crate::compilers::CompilerCall;
use crate::console::{ending, say};
use crate::context::naming;
use crate::context::{Session, nesting, search};
use crate::settings;
use crate::tools::time_limit;

pub struct CommandOptions {
    /// The command may run again after it has run out of memory, on the host or on a GPU. The scheduler itself may
    /// then kill the command to free the host's memory.
    pub may_retry: bool,
    pub may_use_a_gpu: bool,
}

/// Whether commands run unscheduled here, because ramjob is switched off or this process is already part of a task.
pub fn is_left_alone() -> bool {
    settings::is_disabled() || nesting::is_inside_a_compile()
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
    // A retry needs the output to be captured. A pseudo-terminal of ramjob's would have neither the keyboard nor job
    // control, so a command at a terminal keeps that terminal instead. A GPU task's output is captured in any case.
    let keeps_its_terminal = !may_use_a_gpu && (io::stdout().is_terminal() || io::stderr().is_terminal());
    if keeps_its_terminal && options.may_retry {
        log::debug!("{}: runs only once, since it writes to a terminal", unit.source);
    }
    let mut replayed = None;
    if options.may_retry && !keeps_its_terminal {
        match ReplayedInput::new() {
            Ok(input) => replayed = Some(input),
            Err(error) => {
                let name = &unit.source;
                say(format_args!(
                    "{name} runs only once, since its standard input cannot be replayed: {error}"
                ));
            }
        }
    }
    let may_retry = replayed.is_some();
    let route = if may_retry { Route::Shim } else { Route::Once };
    let call = CompilerCall::of_any_program(search::runnable(&words[0]).into(), words[1..].to_vec(), &cwd);
    let mut request = Request::of_command(unit.in_package(session.package.as_deref()), route, replayed);
    request.task.traits = time_limit::traits_below(ProcessId::of_parent(), &session);
    request.task.traits.is_later_stage = is_a_later_stage();
    request.task.gpu = may_use_a_gpu.then(|| gpu::spec(&session.settings, may_retry));
    grant::obey(&session, &call, request)
}
