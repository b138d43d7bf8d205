//! Ending a build soon after a command has failed, although its tool has started many commands ahead of time.
//!
//! After a failure, ninja and make start no more commands, but wait for all that they have started. Under look-ahead
//! most of those are still in the broker's queue, and would not have run at all without ramjob. So the failed task
//! tells the broker which tool is stopping, and the broker sends `Withdraw` to every client that waits.
//!
//! This module is all that a task knows of that. Each tool's own rules are in the `early_stop` of its folder.

pub(super) mod failure_path;
pub(super) mod parking;

use jobserver_broker::brokering::StoppingTool;
use platform::process::Process;

pub use self::parking::{ParkStatus, ParkedCommand};
use super::make;
/// The build tool above this process, for a task that must notice the tool's death. Only ninja needs such a watch.
pub use super::ninja::early_stop::NinjaAbove as ToolAbove;
use super::ninja::early_stop::NinjaCommand;
use crate::context::Session;

/// How a command that has not begun gets out of the way of a stopping build.
pub enum Withdrawal {
    /// The process ends now, as if it had been terminated.
    EndNow,
    /// The process leaves the queue, and waits for its build tool to be ended.
    Park(Box<dyn ParkedCommand>),
}

/// The build tool that runs ahead, and that stops if this process fails.
pub fn tool_stopped_by_failure() -> Option<Process> {
    NinjaCommand::current().map(|command| command.ninja).or_else(make::early_stop::stopping_make)
}

/// What this process does on the news that a tool is `stopping`. `None` means that its command must run all the same,
/// as when the tool is not this process's own.
pub fn withdraw(session: &Session, stopping: StoppingTool, may_park: bool) -> Option<Withdrawal> {
    if make::early_stop::stopping_make() == Some(stopping.tool) {
        make::early_stop::explain_once(session, stopping.tool);
        Some(Withdrawal::EndNow)
    } else if may_park {
        NinjaCommand::park(session, stopping).map(Withdrawal::Park)
    } else {
        None
    }
}
