//! The part that one of ninja's commands plays in stopping early: reporting its own failure, or parking after
//! another's.

use std::path::PathBuf;
use std::time::Instant;

use jobserver_broker::brokering::StoppingTool;
use jobserver_broker::tuning::shim::FAILURE_PATIENCE;
use platform::process::{Process, ProcessId};

use super::notes::{NOTES, StopNote, has_failed, has_parked};
use super::{is_ninja, only_starts};
use crate::context::{Session, callers};
use crate::tools::early_stop::failure_path::{NoEarlyStop, StoppableTool, passes_failure_on};
use crate::tools::early_stop::parking::{ParkStatus, ParkedCommand};

/// The command of a watched ninja that this process is part of, and that is sure to fail if this process fails.
pub struct NinjaCommand {
    pub ninja: Process,
    /// ninja's child: this process, or a shell or a launcher above it.
    command: Process,
    /// The shim that watches the ninja.
    watcher: Process,
}

impl NinjaCommand {
    pub fn current() -> Option<Self> {
        Self::below(StoppableTool::Ninja.marked_by()?).inspect_err(NoEarlyStop::log).ok()
    }

    fn below(watcher: ProcessId) -> Result<Self, NoEarlyStop> {
        let watcher = watcher.info().ok_or(NoEarlyStop::ToolNotAbove)?.process;
        let (mut callers, mut command) = (callers::callers(), Process::current());
        let ninja = loop {
            let caller = callers.next().ok_or(NoEarlyStop::ToolNotAbove)?;
            if is_ninja(&caller.name) {
                break caller.process;
            }
            if !passes_failure_on(&caller) {
                return Err(NoEarlyStop::FailureMayBeIgnored(caller.name));
            }
            command = caller.process;
        };
        // The nearest ninja is the watched one if only its starters stand between it and the watcher.
        let mut below = ninja;
        for above in callers.take_while(|above| above.process != watcher) {
            if !only_starts(&above.name, above.process.pid, below.pid) {
                return Err(NoEarlyStop::OtherNinja);
            }
            below = above.process;
        }
        if below.pid.info().is_none_or(|info| info.parent != watcher.pid) {
            return Err(NoEarlyStop::OtherNinja);
        }
        Ok(Self { ninja, command, watcher })
    }

    /// Tells the watcher that the command is about to exit with `status`.
    pub fn report_failure(&self, session: &Session, status: i32) {
        let note = StopNote::Failed { ninja: self.ninja, command: self.command, status };
        if let Err(error) = NOTES.add(&session.scratch.inbox(self.watcher.pid), &note) {
            NoEarlyStop::CannotWriteNote(error).log();
        }
    }

    /// Parks this process's command, if its ninja is the tool that is `stopping`.
    pub fn park(session: &Session, stopping: StoppingTool) -> Option<Box<dyn ParkedCommand>> {
        let own = Self::current().filter(|own| own.ninja == stopping.tool)?;
        let parked = Parked { inbox: session.scratch.inbox(own.watcher.pid), own, since: Instant::now() };
        parked.announce(stopping).inspect_err(NoEarlyStop::log).ok()?;
        Some(Box::new(parked))
    }
}

struct Parked {
    own: NinjaCommand,
    /// The watcher's inbox.
    inbox: PathBuf,
    since: Instant,
}

impl Parked {
    /// Tells the watcher that the command has parked, and of a failure that only the broker has seen.
    fn announce(&self, stopping: StoppingTool) -> Result<(), NoEarlyStop> {
        if let Some((command, status)) = stopping.failure
            && !has_failed(&NOTES.read(&self.inbox))
        {
            NOTES.add(&self.inbox, &StopNote::Failed { ninja: self.own.ninja, command, status })?;
        }
        Ok(NOTES.add(&self.inbox, &StopNote::Parked { command: self.own.command.pid })?)
    }
}

impl ParkedCommand for Parked {
    fn status(&self) -> ParkStatus {
        let NinjaCommand { ninja, command, watcher } = self.own;
        let notes = NOTES.read(&self.inbox);
        let is_failure_confirmed = has_failed(&notes);
        // Some file systems lose one of two appends that are made at once. If this one fails, the next poll repeats it.
        if is_failure_confirmed && !has_parked(&notes, command.pid) {
            let _ = NOTES.add(&self.inbox, &StopNote::Parked { command: command.pid });
        }
        let is_called_off = notes.iter().any(|note| matches!(note, StopNote::CalledOff))
            || !watcher.is_alive()
            || (!is_failure_confirmed && self.since.elapsed() > FAILURE_PATIENCE);
        // ninja is looked at last. The watcher exits just after it has killed ninja, which must not call the stop off.
        if !ninja.is_alive() {
            ParkStatus::ToolHasEnded
        } else if is_called_off {
            ParkStatus::CalledOff
        } else {
            ParkStatus::Pending
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parked_command_whose_note_is_lost_writes_it_again() {
        let (dir, process) = (tempfile::tempdir().unwrap(), Process::current());
        NOTES.add(dir.path(), &StopNote::Failed { ninja: process, command: process, status: 1 }).unwrap();
        let own = NinjaCommand { ninja: process, command: process, watcher: process };
        let parked = Parked { own, inbox: dir.path().into(), since: Instant::now() };

        assert!(parked.status() == ParkStatus::Pending && parked.status() == ParkStatus::Pending);
        let notes = NOTES.read(dir.path());
        assert!(has_parked(&notes, process.pid) && notes.len() == 2);
    }
}
