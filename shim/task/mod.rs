//! Running a task: asking the broker for a grant, and obeying the broker until the task is over.
//!
//! [`client`] is the one state machine that decides what a task does next, and [`connection`] is its line to the
//! broker. Five kinds of user drive that machine, and each knows how to start, pause or kill its own kind of work:
//!
//! | work | driven by |
//! |---|---|
//! | A child process: a compiler, or the command of `ramjob exec` | [`grant`] |
//! | One test in a pytest worker | [`gpu::worker`] |
//! | A process that opens a GPU | [`companion`] |
//! | A build tool's command that only needs a core | [`core_wait`] |
//! | A process that no shim has started | `run/adoption` |

mod attempt;
mod capture;
mod ccache;
pub mod client;
pub mod command;
pub mod companion;
pub mod connection;
pub mod core_wait;
pub mod gpu;
mod grant;
mod request;
mod shown;
pub mod steps;
mod stopwatch;
mod temp_dir;

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;

pub use self::ccache::CacheMiss;
pub use self::request::without_arguments;
use crate::compilers::CompilerCall;
use crate::console::ending;
use crate::context::{Session, nesting};

/// How often a shim polls for a change that sends it no event, such as the release of a lock.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Runs a compile or a link under the scheduler, through the build's own ccache if the build uses one.
pub fn run(session: &Session, call: &CompilerCall) -> Result<ExitStatus> {
    if ccache::is_in_front(call) {
        ccache::look_up(session, call)
    } else {
        ccache::run_without_prefix(session, call)
    }
}

/// Replaces this process with the real compiler, which then runs unscheduled.
pub fn run_untouched(call: &CompilerCall) -> Result<ExitStatus> {
    ending::replace_with(nesting::mark_inside(&mut call.command()))
}

/// Whether this process has left its build's POSIX session, as by `setsid`. Such a process outlives a cancelled build.
fn is_detached(session: &Session) -> bool {
    session.supervisor.is_some_and(|supervisor| supervisor.pid.is_detached() && supervisor.is_alive())
}
