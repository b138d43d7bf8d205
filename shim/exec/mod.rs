//! Running a task: asking the broker for a grant, and obeying it until the task is over. Also running a build
//! tool, where a shim has to watch that.

mod attempt;
mod capture;
mod ccache;
pub mod child;
pub mod command;
pub mod early_stop;
pub mod gpu;
mod grant;
pub mod make_stop;
mod old_outputs;
mod shown;
pub mod step;
mod temp_dir;
pub mod time_limit;

use std::process::ExitStatus;

use anyhow::Result;

pub use self::ccache::CacheMiss;
pub use self::child::StallWatch;
pub use self::early_stop::NinjaCommand;
pub use self::grant::without_arguments;
use crate::console::ending;
use crate::context::{Session, nesting};
use crate::toolchain::CompilerCall;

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
