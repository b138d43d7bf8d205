//! Ending soon after a compile error, although ninja has started many commands ahead of time.
//!
//! After a failure ninja starts nothing more, but waits for every command that it has started, and with
//! look-ahead most of those have not begun to compile. So they park: they leave the queue, and wait.
//! When nothing else is left, the ninja shim interrupts ninja, and exits as ninja would have. No command
//! reports a success that did not happen, so the next run builds what this one left out.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Instant;

use anyhow::Result;
use jobserver_broker::tuning::shim::FAILURE_PATIENCE;
use jobserver_broker::tuning::stall::LONG_STALL;
use platform::process::{Process, ProcessId};
use platform::{events, exit, files};
use serde::{Deserialize, Serialize};

use super::child::{self, StallWatch};
use crate::buildtool::{BuildTool, shell};
use crate::console::{count, say};
use crate::context::{Caller, Session, SharedList, callers, queries};
use crate::toolchain::CompilerCache;

/// The pid of the shim that watches a ninja.
const WATCHER: &str = "_RAMJOB_NINJA_WATCHER";

#[derive(Serialize, Deserialize)]
enum StopNote {
    Failed {
        ninja: Process,
        command: Process,
        status: i32,
    },
    Parked {
        command: ProcessId,
    },
    /// What still runs may be waiting for a parked command, so ninja must finish them all.
    CalledOff,
}

const NOTES: SharedList<StopNote> = SharedList::new("early-stop");

fn has_parked(said: &[StopNote], pid: ProcessId) -> bool {
    said.iter().any(|note| matches!(note, StopNote::Parked { command } if *command == pid))
}

/// Runs `command`, which is or runs the program `ninja`, and interrupts that ninja if it only waits for
/// parked commands.
pub fn run(command: &mut Command, session: &Session, ninja: &Path) -> Result<ExitStatus> {
    if !events::children_hear_interrupts() {
        return child::run(command, || ());
    }
    let inbox = session.scratch.inbox(ProcessId::current());
    let (mut stall, mut failure, mut is_over) = (StallWatch::default(), None, false);
    let status = child::run(command.env(WATCHER, ProcessId::current().to_string()), || {
        let said = if is_over { Vec::new() } else { NOTES.read(&inbox) };
        let last_failure = said.iter().rev().find_map(|note| match *note {
            StopNote::Failed { ninja, command, status } => Some((ninja, command, status)),
            _ => None,
        });
        let Some((ninja, failed, status)) = last_failure else { return };
        let is_parked = |pid: &ProcessId| has_parked(&said, *pid);
        // Once ninja has collected the failed command, it prints the error before it takes a signal.
        let commands = ninja.pid.children();
        if !commands.is_empty() && !commands.contains(&failed.pid) && commands.iter().all(is_parked) {
            say(format_args!(
                "a command failed, so ninja is interrupted rather than left to run the {} that it started ahead of time",
                count(commands.len(), "command")
            ));
            (failure, is_over) = (ninja.interrupt_ninja().then_some(status), true);
        } else if stall.length_apart_from(is_parked) >= LONG_STALL {
            log::debug!("ninja is left to finish, since what still runs may be waiting for a parked command");
            let _ = NOTES.add(&inbox, &StopNote::CalledOff);
            is_over = true;
        }
    })?;
    NOTES.take(&inbox);
    // From 1.13 on ninja exits with the status of the last command that failed, and before that with 1.
    let as_ninja_would =
        |failure: i32| if queries::is_at_least(session, ninja, [1, 13]) { failure } else { 1 };
    Ok(failure
        .filter(|_| status.code().is_some())
        .map_or(status, |failure| exit::with_number(as_ninja_would(failure))))
}

/// The command of a watched ninja that this process is part of, where that command fails if this process does.
pub struct NinjaCommand {
    pub ninja: Process,
    command: Process,
    watcher: Process,
}

impl NinjaCommand {
    pub fn current() -> Option<Self> {
        let watcher = env::var(WATCHER).ok()?.parse::<ProcessId>().ok()?.info()?.process;
        let (mut chain, mut command) = (callers::callers(), Process::current());
        let ninja = loop {
            let caller = chain.next()?;
            if BuildTool::of(&caller.name) == Some(BuildTool::Ninja) {
                break caller.process;
            }
            passes_failure_on(&caller).then_some(())?;
            command = caller.process;
        };
        // `cmake --build` may stand between the two.
        let mut above =
            chain.skip_while(|it| it.process != watcher && BuildTool::of(&it.name) == Some(BuildTool::Cmake));
        (above.next()?.process == watcher).then_some(Self { ninja, command, watcher })
    }

    pub fn report_failure(&self, session: &Session, status: i32) {
        let note = StopNote::Failed { ninja: self.ninja, command: self.command, status };
        let _ = NOTES.add(&session.scratch.inbox(self.watcher.pid), &note);
    }

    /// Nothing for a command in ninja's console pool, which an interrupted ninja does not end.
    pub fn park(self, session: &Session) -> Option<Parked> {
        self.command.pid.leads_a_group().then_some(())?;
        let inbox = session.scratch.inbox(self.watcher.pid);
        NOTES.add(&inbox, &StopNote::Parked { command: self.command.pid }).ok()?;
        Some(Parked { inbox, command: self.command.pid, watcher: self.watcher, since: Instant::now() })
    }
}

pub(super) fn passes_failure_on(caller: &Caller) -> bool {
    match &caller.process.pid.arguments()[..] {
        [program, flag, script] if program == files::SHELL && flag == "-c" => {
            script.to_str().and_then(shell::plain_parts).is_some()
        }
        [program, flag, script @ ..]
            if shell::is_cmd(files::name_of(program)) && shell::gives_a_command(flag) =>
        {
            script.iter().all(|text| shell::cmd_parts(&text.to_string_lossy()).is_some())
        }
        _ => CompilerCache::of(&caller.name) == Some(CompilerCache::Ccache) || caller.is_ramjob(),
    }
}

pub struct Parked {
    inbox: PathBuf,
    command: ProcessId,
    watcher: Process,
    since: Instant,
}

impl Parked {
    /// Whether no interruption is coming after all, so that the compile must run.
    pub fn is_called_off(&self) -> bool {
        let said = NOTES.read(&self.inbox);
        let is_confirmed = said.iter().any(|note| matches!(note, StopNote::Failed { .. }));
        // Some file systems lose one of two appends that are made at once.
        if is_confirmed && !has_parked(&said, self.command) {
            let _ = NOTES.add(&self.inbox, &StopNote::Parked { command: self.command });
        }
        said.iter().any(|note| matches!(note, StopNote::CalledOff))
            || !self.watcher.is_alive()
            || (!is_confirmed && self.since.elapsed() > FAILURE_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parked_command_whose_note_is_lost_writes_it_again() {
        let (dir, own) = (tempfile::tempdir().unwrap(), Process::current());
        NOTES.add(dir.path(), &StopNote::Failed { ninja: own, command: own, status: 1 }).unwrap();
        let parked =
            Parked { inbox: dir.path().into(), command: own.pid, watcher: own, since: Instant::now() };

        assert!(!parked.is_called_off() && !parked.is_called_off());
        let said = NOTES.read(dir.path());
        assert!(has_parked(&said, own.pid) && said.len() == 2);
    }
}
