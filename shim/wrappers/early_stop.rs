//! Ending soon after a compile error, although ninja has started many commands ahead of time.
//!
//! After a failure ninja starts nothing more, but waits for every command that it has started, and with
//! look-ahead most of those have not begun to compile. So they park: they leave the queue, and wait.
//! When nothing else is left, the ninja shim interrupts ninja, and exits as ninja would have. No command
//! reports a success that did not happen, so the next run builds what this one left out.

use std::env;
use std::path::Path;
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use jobserver_broker::process::{Process, Status, arguments_of, children_of, lineage};
use jobserver_broker::scheduler::LONG_STALL;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgid};
use serde::{Deserialize, Serialize};

use super::child::{self, Stall};
use crate::notes::Notes;
use crate::session::Session;
use crate::tool::Tool;
use crate::wording::count;
use crate::{exit, search, shell};

/// The pid of the shim that watches a ninja.
const WATCHER: &str = "_RAMJOB_NINJA_WATCHER";
/// A parked command goes back to the queue if no failure has reached ninja after this long.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Note {
    Failed {
        ninja: Process,
        command: Process,
        status: i32,
    },
    Parked {
        command: i32,
    },
    /// What still runs may be waiting for a parked command, so ninja must finish them all.
    CalledOff,
}

fn notes(session: &Session, watcher: i32) -> Notes<Note> {
    Notes::for_reader(session, "early-stop", watcher)
}

/// Runs `command`, which is or runs the program `ninja`, and interrupts that ninja if it only waits for
/// parked commands.
pub fn run(command: &mut Command, session: &Session, ninja: &Path) -> Result<ExitStatus> {
    // ninja would not hear the interruption.
    if SigSet::thread_get_mask().is_ok_and(|blocked| blocked.contains(Signal::SIGINT)) {
        return child::run(command, || ());
    }
    let notes = notes(session, process::id() as i32);
    let (mut stall, mut failure, mut is_over) = (Stall::default(), None, false);
    let status = child::run(command.env(WATCHER, process::id().to_string()), || {
        let said = if is_over { Vec::new() } else { notes.read() };
        let last_failure = said.iter().rev().find_map(|note| match *note {
            Note::Failed { ninja, command, status } => Some((ninja, command, status)),
            _ => None,
        });
        let Some((ninja, failed, status)) = last_failure else { return };
        let is_parked =
            |pid: &i32| said.iter().any(|note| matches!(note, Note::Parked { command } if command == pid));
        // Once ninja has collected the failed command, it prints the error before it takes a signal.
        let commands = children_of(ninja.pid);
        if !commands.is_empty() && !commands.contains(&failed.pid) && commands.iter().all(is_parked) {
            exit::say(format_args!(
                "a command failed, so ninja is interrupted rather than left to run the {} that it started ahead of time",
                count(commands.len(), "command")
            ));
            (failure, is_over) = (ninja.signal(Signal::SIGINT).then_some(status), true);
        } else if stall.length() >= LONG_STALL {
            notes.add(&Note::CalledOff);
            is_over = true;
        }
    })?;
    notes.take();
    // From 1.13 on ninja exits with the status of the last command that failed, and before that with 1.
    let as_ninja_would = |failure: i32| if session.is_at_least(ninja, [1, 13]) { failure as u8 } else { 1 };
    Ok(failure
        .filter(|_| status.code().is_some())
        .map_or(status, |failure| exit::status(as_ninja_would(failure))))
}

/// The command of a watched ninja that this process is part of, where that command fails if this process does.
pub struct NinjaCommand {
    pub ninja: Process,
    command: Process,
    watcher: Process,
}

impl NinjaCommand {
    pub fn current() -> Option<Self> {
        let watcher = Status::of(env::var(WATCHER).ok()?.parse().ok()?)?.process;
        let mut chain = lineage(process::id() as i32);
        let mut command = chain.next()?.process;
        let ninja = loop {
            let status = chain.next()?;
            if Tool::of(&status.name) == Some(Tool::Ninja) {
                break status.process;
            }
            passes_failure_on(&status).then_some(())?;
            command = status.process;
        };
        // `cmake --build` may stand between the two.
        let mut above = chain
            .skip_while(|status| status.process != watcher && Tool::of(&status.name) == Some(Tool::Cmake));
        (above.next()?.process == watcher).then_some(Self { ninja, command, watcher })
    }

    pub fn report_failure(&self, session: &Session, status: i32) {
        notes(session, self.watcher.pid).add(&Note::Failed {
            ninja: self.ninja,
            command: self.command,
            status,
        });
    }

    /// Nothing for a command in ninja's console pool, which an interrupted ninja does not end.
    pub fn park(self, session: &Session) -> Option<Parked> {
        let command = Pid::from_raw(self.command.pid);
        (getpgid(Some(command)) == Ok(command)).then_some(())?;
        let notes = notes(session, self.watcher.pid);
        notes.add(&Note::Parked { command: self.command.pid });
        Some(Parked { notes, watcher: self.watcher, since: Instant::now() })
    }
}

fn passes_failure_on(status: &Status) -> bool {
    match &arguments_of(status.process.pid)[..] {
        [program, flag, script] if program == "/bin/sh" && flag == "-c" => {
            script.to_str().and_then(shell::plain_steps).is_some()
        }
        _ => Tool::of(&status.name) == Some(Tool::Ccache) || search::runs_ramjob(status.process.pid),
    }
}

pub struct Parked {
    notes: Notes<Note>,
    watcher: Process,
    since: Instant,
}

impl Parked {
    /// Whether no interruption is coming after all, so that the compile must run.
    pub fn is_called_off(&self) -> bool {
        let said = self.notes.read();
        let is_confirmed = said.iter().any(|note| matches!(note, Note::Failed { .. }));
        said.iter().any(|note| matches!(note, Note::CalledOff))
            || !self.watcher.is_alive()
            || (!is_confirmed && self.since.elapsed() > CONFIRMATION_PATIENCE)
    }
}
