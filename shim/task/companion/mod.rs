//! Under `--gpu`, any process that opens a GPU is a task. Its *companion* is a ramjob in the background, which is the
//! broker's client for that process. No companion is a parent, and a process that uses no GPU has none.
//!
//! The exec hook starts the companion, and holds the process in its call of `open`. It also asks before the process
//! exits, and runs the program again if the companion says so. A process that has no hook is found by the
//! supervisor, and is held by a pause.
//!
//! A process is retried only if it can be given the same input again. A pool's worker cannot, and neither can a
//! process that has started other GPU tasks, whose errors it may only be repeating.

mod clocks;
mod output;
mod process;
mod serving;

use std::ffi::OsString;

use platform::companion::{self, COMMAND};
use platform::process::{Process, ProcessId};

pub use self::serving::serve;
use crate::context::{Session, variables};
use crate::settings;

/// The flag of [`COMMAND`] that makes ramjob the companion itself.
const SERVE: &str = "--serve";
/// The flag of [`COMMAND`] for a process that has the device open already, and no hook to hold it.
const UNHOOKED: &str = "--unhooked";

/// By these variables, torchrun and MPI tell each of a job's processes how many there are.
const JOB_SIZES: [&str; 3] = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];
/// The name of the pytest plugin, as it stands in pytest's arguments or variables.
const PYTEST_PLUGIN: &str = "ramjob_pytest";

/// Why a process that opens a GPU is no task.
#[derive(Debug, thiserror::Error)]
enum NoCompanion {
    #[error("ramjob is switched off for it")]
    Disabled,
    #[error("it is part of a task")]
    InsideATask,
    #[error("the tests of its pytest are tasks")]
    InsidePytest,
    #[error("it is one of a job's several processes, which wait for each other")]
    OneOfSeveral,
    #[error("its companion cannot be started: {0}")]
    CannotStart(#[from] std::io::Error),
}

/// Gives the process that has called ramjob a companion, on behalf of the hook in that process.
pub fn start_for_hook(pid: ProcessId) {
    if let Some((session, info)) = Session::supervised().zip(pid.info()) {
        start(&session, info.process, true);
    }
}

/// Gives `process` a companion, unless it is to be left alone.
pub fn start(session: &Session, process: Process, is_hooked: bool) {
    let (pid, number) = (process.pid, process.pid.to_string());
    let args: Vec<_> =
        [COMMAND, &number, SERVE].into_iter().chain((!is_hooked).then_some(UNHOOKED)).collect();
    let start = || {
        let encoded = session.encoded().map_err(std::io::Error::other)?;
        Ok(companion::start(
            &session.scratch.gpu_dir(),
            pid,
            &args,
            (variables::SESSION, &encoded),
            is_hooked,
        )?)
    };
    if let Err(reason) = check(session, pid).and_then(|()| start()) {
        log::debug!("process {pid} opens a GPU as no task, since {reason}");
    }
}

fn check(session: &Session, pid: ProcessId) -> Result<(), NoCompanion> {
    let variable = |name| pid.initial_variable(name);
    let names_the_plugin = |word: &OsString| word.to_string_lossy().trim_start_matches("-p") == PYTEST_PLUGIN;
    let mut callers = pid.ancestry().take_while(|above| Some(above.process) != session.supervisor);
    if variable(settings::DISABLE).is_some_and(|value| settings::disables(&value)) {
        Err(NoCompanion::Disabled)
    } else if variable(variables::INSIDE).is_some() {
        Err(NoCompanion::InsideATask)
    } else if JOB_SIZES
        .into_iter()
        .filter_map(variable)
        .any(|size| size.parse().is_ok_and(|size: u32| size > 1))
    {
        Err(NoCompanion::OneOfSeveral)
    } else if callers.any(|above| above.process.pid.arguments().iter().any(names_the_plugin)) {
        Err(NoCompanion::InsidePytest)
    } else {
        Ok(())
    }
}
