//! Ending soon after a compile error, although ninja has started many commands ahead of time.
//!
//! After a failure ninja starts no more commands, but waits for every command that it has started. With look-ahead,
//! most of those have not begun to compile. So they *park*: they leave the broker's queue, and wait. ninja's shim is
//! the *watcher*. When only parked commands are left, the watcher kills ninja, and ends with the message and the status
//! that ninja would have given.
//!
//! The gentler ways do harm. An interrupted ninja would delete the old outputs of all the parked commands, and if those
//! commands failed instead, ninja would bury the real error under theirs. SIGKILL is safe because ninja saves its logs
//! after each command, so the next run builds what this one left out.

mod above;
mod command;
mod notes;

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::brokering::ToBroker;
use jobserver_broker::tuning::stall::LONG_STALL;
use platform::exit;
use platform::process::{Control, ExitWatch, Process, ProcessId, WorkDone};
use platform::terminal::Stream;

pub use self::above::NinjaAbove;
pub use self::command::NinjaCommand;
use self::notes::{NOTES, StopNote, has_parked};
use super::old_outputs::OldOutputs;
use crate::console::count;
use crate::context::{BuildTool, Session, queries};
use crate::tools::child::{self, StallWatch};
use crate::tools::early_stop::failure_path::StoppableTool;

/// ninja removes this file when it ends, so the watcher does that for a ninja that it has killed.
const LOCK_FILE: &str = ".ninja_lock";

/// Runs `command`, which is or runs the program `ninja` with look-ahead. If that ninja `stops_at_a_failure`, it is
/// killed once it waits only for parked commands.
pub fn run(
    command: &mut Command,
    session: &Session,
    ninja: &Path,
    stops_at_a_failure: bool,
) -> Result<ExitStatus> {
    let inbox = session.scratch.inbox(ProcessId::current());
    let mut watch = NinjaWatch {
        session,
        inbox: &inbox,
        commands: HashMap::new(),
        stall: StallWatch::default(),
        work: None,
        old_outputs: OldOutputs::default(),
        state: if stops_at_a_failure { WatchState::Watching } else { WatchState::LeftToFinish },
    };
    if stops_at_a_failure {
        StoppableTool::Ninja.mark(command);
    }
    let status = child::run(command, || watch.tick())?;
    NOTES.take(&inbox);
    if child::was_interrupted() {
        watch.old_outputs.restore();
    }
    let WatchState::Killed { last_failure } = watch.state else { return Ok(status) };
    // ninja itself would not mind a closed stdout either.
    let _ = Stream::Stdout.write_all(b"ninja: build stopped: subcommand failed.\n");
    // From 1.13 on, ninja exits with the status of the last command that failed. Earlier versions exit with 1.
    Ok(exit::with_number(if queries::is_at_least(session, ninja, [1, 13]) { last_failure } else { 1 }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WatchState {
    Watching,
    /// ninja will not be killed: it has `-k`, or the stop has been called off.
    LeftToFinish,
    /// The watcher has killed ninja. `last_failure` is the exit status of the last command that failed.
    Killed {
        last_failure: i32,
    },
}

struct NinjaWatch<'a> {
    session: &'a Session,
    inbox: &'a Path,
    /// ninja's commands at the last tick.
    commands: HashMap<Process, ExitWatch>,
    old_outputs: OldOutputs,
    stall: StallWatch,
    /// ninja's processor time and I/O at the last tick. `None` unless ninja was idle then, with only parked commands.
    work: Option<WorkDone>,
    state: WatchState,
}

impl NinjaWatch<'_> {
    fn tick(&mut self) {
        self.look_at_commands();
        if self.state != WatchState::Watching {
            return;
        }
        let notes = NOTES.read(self.inbox);
        let last_failure = notes.iter().rev().find_map(|note| match *note {
            StopNote::Failed { ninja, command, status } => Some((ninja, command, status)),
            _ => None,
        });
        let Some((ninja, failed, status)) = last_failure else { return };
        let (commands, is_parked) = (ninja.pid.children(), |pid: &ProcessId| has_parked(&notes, *pid));
        let only_waits =
            !commands.is_empty() && !commands.contains(&failed.pid) && commands.iter().all(is_parked);
        // After ninja has reaped its last running command, it still has to print and to log that command. So ninja is
        // killed only when it has done nothing from one tick to the next, and is not blocked on a full stdout.
        let work =
            ninja.pid.work_done().filter(|work| only_waits && !work.is_runnable && !Stream::Stdout.is_full());
        let is_idle = work.is_some() && work == self.work;
        self.work = work;
        if is_idle {
            let unstarted = count(commands.len(), "command");
            log::debug!("ninja is ended, since {unstarted} that it started ahead of time need not run");
            self.kill(ninja, status);
        } else if !only_waits && self.stall.length_apart_from(is_parked) >= LONG_STALL {
            log::debug!("ninja is left to finish, since what still runs may be waiting for a parked command");
            self.add_note(&StopNote::CalledOff);
            self.state = WatchState::LeftToFinish;
        }
    }

    fn kill(&mut self, ninja: Process, last_failure: i32) {
        let dir = ninja.pid.working_dir();
        if ninja.control(Control::Kill) {
            if let Some(dir) = dir {
                // Older ninjas make no lock file.
                let _ = fs::remove_file(dir.join(LOCK_FILE));
            }
            self.state = WatchState::Killed { last_failure };
        }
    }

    fn add_note(&self, note: &StopNote) {
        if let Err(error) = NOTES.add(self.inbox, note) {
            log::debug!("ninja's shim cannot leave a note about stopping early: {error:#}");
        }
    }

    /// Keeps track of ninja's commands, for their old outputs and for their failures.
    ///
    /// A compile's shim reports its own failure, and the broker reports the failure of a command that has waited for a
    /// core. This finds the other failures, such as that of a `cp` after a compile, on systems that show the exit
    /// status of another process's child.
    fn look_at_commands(&mut self) {
        if !child::was_interrupted() {
            self.old_outputs.close_ended();
        }
        let Some(ninja) = watched_ninja() else { return };
        let ended: Vec<_> = self.commands.extract_if(|_, watch| watch.has_exited()).collect();
        for (command, watch) in ended {
            self.old_outputs.note_end(command);
            if let Some(status) = watch.status().map(exit::number)
                && status != 0
                && self.state == WatchState::Watching
            {
                self.add_note(&StopNote::Failed { ninja, command, status });
                self.tell_broker_of_stop(ninja);
            }
        }
        let known: Vec<_> = self.commands.keys().map(|command| command.pid).collect();
        let new =
            ninja.pid.children().into_iter().filter(|pid| !known.contains(pid)).filter_map(ProcessId::info);
        // Until a new command has called exec, it has ninja's name and arguments.
        let new = new.filter(|child| !is_ninja(&child.name));
        self.commands.extend(new.map(|child| (child.process, ExitWatch::new(child.process))));
        for &command in self.commands.keys() {
            self.old_outputs.keep_open(command);
        }
    }

    fn tell_broker_of_stop(&self, ninja: Process) {
        let stopping = ToBroker::Stopping(self.session.build.clone(), ninja);
        if let Err(error) = self.session.address.connect().and_then(|wire| wire.send(&stopping)) {
            log::debug!("the broker cannot be told that ninja is stopping: {error}");
        }
    }
}

/// The ninja below this process, once it runs several commands. Starters and `cmake --build` may stand between this
/// process and the ninja.
fn watched_ninja() -> Option<Process> {
    let mut parent = ProcessId::current().children().first()?.info()?;
    loop {
        let children = parent.process.pid.children();
        let only = children.first().filter(|_| children.len() == 1).and_then(|pid| pid.info());
        match only.filter(|child| only_starts(&parent.name, parent.process.pid, child.process.pid)) {
            Some(child) => parent = child,
            // A starter has ninja's name too, and its lone child may be the real ninja before its exec.
            None => return (children.len() > 1 && is_ninja(&parent.name)).then_some(parent.process),
        }
    }
}

fn is_ninja(name: &str) -> bool {
    BuildTool::of(name) == Some(BuildTool::Ninja)
}

/// Whether the process `parent`, which is called `name`, only starts the build tool `child` and waits for it. That is
/// so for cmake, and for a *starter*: a wrapper, such as pip's `ninja` script, that passes its own arguments on.
fn only_starts(name: &str, parent: ProcessId, child: ProcessId) -> bool {
    if BuildTool::of(name) == Some(BuildTool::Cmake) {
        return true;
    }
    let arguments = child.arguments();
    arguments.len() > 1 && parent.arguments().ends_with(&arguments[1..])
}
