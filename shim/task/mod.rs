//! Running a task: asking the broker for a grant, and obeying it until the task is over.

mod attempt;
mod capture;
mod ccache;
pub mod command;
pub mod core_wait;
pub mod gpu;
mod grant;
mod shown;
mod temp_dir;

use std::process::ExitStatus;

use anyhow::Result;

pub use self::ccache::CacheMiss;
pub use self::grant::without_arguments;
use crate::compilers::CompilerCall;
use crate::console::ending;
use crate::context::{Session, nesting};

/// Runs a compile or a link under the scheduler, through the build's own ccache if it has one.
pub fn run(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    if ccache::is_in_front(call) {
        ccache::look_up(session, call)
    } else {
        ccache::run_unaided(session, call)
    }
}

/// Becomes the real compiler.
pub fn run_untouched(call: &CompilerCall) -> Result<ExitStatus> {
    ending::replace_with(nesting::mark_inside(&mut call.command()))
}

/// Whether this process has left its build's session, as by `setsid`, and so outlives a build that is cancelled.
fn is_detached(session: &Session) -> bool {
    session.supervisor.is_some_and(|supervisor| supervisor.pid.is_detached() && supervisor.is_alive())
}
