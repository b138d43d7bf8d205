//! Ending soon after a compile error, although ninja has started many commands ahead of time.
//!
//! After a failure ninja starts nothing more, but waits for every command that it has started, and with
//! look-ahead most of those have not begun to compile. So they park: they leave the queue, and wait.
//! When nothing else is left, the ninja shim kills ninja, and ends as ninja would have. An interrupted ninja would
//! delete the outputs of all those commands, and if they failed it would bury the real error under theirs. It has
//! saved its logs after each command, so the next run builds what this one left out.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Instant;
use std::{env, fs};

use anyhow::Result;
use jobserver_broker::brokering::{StoppingTool, ToBroker};
use jobserver_broker::tuning::shim::FAILURE_PATIENCE;
use jobserver_broker::tuning::stall::LONG_STALL;
use platform::process::{Control, ExitWatch, Process, ProcessId, WorkDone};
use platform::terminal::Stream;
use platform::{exit, files};
use serde::{Deserialize, Serialize};

use super::old_outputs::OldOutputs;
use crate::compilers::CompilerCache;
use crate::console::count;
use crate::context::{BuildTool, Caller, Session, SharedList, callers, queries};
use crate::shell;
use crate::tools::child;
use crate::tools::child::StallWatch;

/// The pid of the shim that watches a ninja.
const WATCHER: &str = "_RAMJOB_NINJA_WATCHER";
/// ninja removes this file as it ends.
const LOCK_FILE: &str = ".ninja_lock";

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

fn has_failed(said: &[StopNote]) -> bool {
    said.iter().any(|note| matches!(note, StopNote::Failed { .. }))
}

fn has_parked(said: &[StopNote], pid: ProcessId) -> bool {
    said.iter().any(|note| matches!(note, StopNote::Parked { command } if *command == pid))
}

/// Runs `command`, which is or runs the program `ninja` with look-ahead. If that `stops_at_a_failure`, it is ended once it
/// only waits for parked commands.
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
        command.env(WATCHER, ProcessId::current().to_string());
    }
    let status = child::run(command, || watch.tick())?;
    NOTES.take(&inbox);
    if child::was_interrupted() {
        watch.old_outputs.restore();
    }
    let WatchState::Ended(failure) = watch.state else { return Ok(status) };
    let _ = Stream::Stdout.write_all(b"ninja: build stopped: subcommand failed.\n");
    // From 1.13 on ninja exits with the status of the last command that failed, and before that with 1.
    Ok(exit::with_number(if queries::is_at_least(session, ninja, [1, 13]) { failure } else { 1 }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WatchState {
    Watching,
    LeftToFinish,
    /// With the status of the last command that failed.
    Ended(i32),
}

struct NinjaWatch<'a> {
    session: &'a Session,
    inbox: &'a Path,
    /// ninja's commands at the last look.
    commands: HashMap<Process, ExitWatch>,
    old_outputs: OldOutputs,
    stall: StallWatch,
    /// What ninja had done at the last look, if it only waited for parked commands then.
    work: Option<WorkDone>,
    state: WatchState,
}

impl NinjaWatch<'_> {
    fn tick(&mut self) {
        self.look_at_commands();
        if self.state != WatchState::Watching {
            return;
        }
        let said = NOTES.read(self.inbox);
        let last_failure = said.iter().rev().find_map(|note| match *note {
            StopNote::Failed { ninja, command, status } => Some((ninja, command, status)),
            _ => None,
        });
        let Some((ninja, failed, status)) = last_failure else { return };
        let (commands, is_parked) = (ninja.pid.children(), |pid: &ProcessId| has_parked(&said, *pid));
        let only_waits =
            !commands.is_empty() && !commands.contains(&failed.pid) && commands.iter().all(is_parked);
        // Once it has collected its last command, it has still to print that one's output and to log it.
        let work =
            ninja.pid.work_done().filter(|work| only_waits && !work.is_runnable && !Stream::Stdout.is_full());
        if std::mem::replace(&mut self.work, work).is_some_and(|before| Some(before) == work) {
            log::debug!(
                "ninja is ended, since {} that it started ahead of time need not run",
                count(commands.len(), "command")
            );
            let lock = ninja.pid.working_dir().map(|dir| dir.join(LOCK_FILE));
            if ninja.control(Control::Kill) {
                lock.iter().for_each(|file| _ = fs::remove_file(file));
                self.state = WatchState::Ended(status);
            }
        } else if !only_waits && self.stall.length_apart_from(is_parked) >= LONG_STALL {
            log::debug!("ninja is left to finish, since what still runs may be waiting for a parked command");
            let _ = NOTES.add(self.inbox, &StopNote::CalledOff);
            self.state = WatchState::LeftToFinish;
        }
    }

    /// A compile's shim reports its own failure, and the broker that of a command which has waited for a core. This
    /// finds the rest, such as a `cp` after a compile, where the system shows their statuses.
    fn look_at_commands(&mut self) {
        if !child::was_interrupted() {
            self.old_outputs.let_go_of_ended();
        }
        let Some(ninja) = watched_ninja() else { return };
        for (command, exit) in self.commands.extract_if(|_, exit| exit.has_exited()) {
            self.old_outputs.note_end(command);
            let has_failed = |&code: &i32| code != 0 && self.state == WatchState::Watching;
            let Some(status) = exit.status().map(exit::number).filter(has_failed) else { continue };
            let _ = NOTES.add(self.inbox, &StopNote::Failed { ninja, command, status });
            let stopping = ToBroker::Stopping(self.session.build.clone(), ninja);
            let _ = self.session.address.connect().and_then(|wire| wire.send(&stopping));
        }
        let known: Vec<_> = self.commands.keys().map(|command| command.pid).collect();
        let new =
            ninja.pid.children().into_iter().filter(|pid| !known.contains(pid)).filter_map(ProcessId::info);
        // Until it has called exec, a command has ninja's name and arguments.
        let new = new.filter(|it| !is_ninja(&it.name));
        self.commands.extend(new.map(|it| (it.process, ExitWatch::new(it.process))));
        self.commands.keys().for_each(|&command| self.old_outputs.hold(command));
    }
}

/// The ninja below this process, once it runs commands. Starters and `cmake --build` may stand between the two.
fn watched_ninja() -> Option<Process> {
    let mut parent = Process::current().pid.children().first()?.info()?;
    loop {
        let children = parent.process.pid.children();
        let only = children.first().filter(|_| children.len() == 1).and_then(|pid| pid.info());
        match only.filter(|child| starts(&parent.name, parent.process.pid, child.process.pid)) {
            Some(child) => parent = child,
            // A lone child may be a ninja that is still being started.
            None => return (children.len() > 1 && is_ninja(&parent.name)).then_some(parent.process),
        }
    }
}

fn is_ninja(name: &str) -> bool {
    BuildTool::of(name) == Some(BuildTool::Ninja) || name == "samu"
}

/// Whether the process `parent`, called `name`, only starts the build tool `child` and waits for it.
fn starts(name: &str, parent: ProcessId, child: ProcessId) -> bool {
    let passes_its_arguments_on = |own: &[OsString]| own.len() > 1 && parent.arguments().ends_with(&own[1..]);
    BuildTool::of(name) == Some(BuildTool::Cmake) || passes_its_arguments_on(&child.arguments())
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
            if is_ninja(&caller.name) {
                break caller.process;
            }
            passes_failure_on(&caller).then_some(())?;
            command = caller.process;
        };
        let mut below = ninja;
        for above in chain.take_while(|above| above.process != watcher) {
            starts(&above.name, above.process.pid, below.pid).then_some(())?;
            below = above.process;
        }
        (below.pid.info()?.parent == watcher.pid).then_some(Self { ninja, command, watcher })
    }

    pub fn report_failure(&self, session: &Session, status: i32) {
        let note = StopNote::Failed { ninja: self.ninja, command: self.command, status };
        let _ = NOTES.add(&session.scratch.inbox(self.watcher.pid), &note);
    }

    /// Parks this process's command, if its ninja is the tool that is `stopping`.
    pub fn park(session: &Session, stopping: StoppingTool) -> Option<Parked> {
        let Self { ninja, command, watcher } = Self::current().filter(|own| own.ninja == stopping.tool)?;
        let inbox = session.scratch.inbox(watcher.pid);
        if let Some((failed, status)) = stopping.failure.filter(|_| !has_failed(&NOTES.read(&inbox))) {
            NOTES.add(&inbox, &StopNote::Failed { ninja, command: failed, status }).ok()?;
        }
        NOTES.add(&inbox, &StopNote::Parked { command: command.pid }).ok()?;
        Some(Parked { inbox, command: command.pid, ninja, watcher, since: Instant::now() })
    }
}

pub fn passes_failure_on(caller: &Caller) -> bool {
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
    ninja: Process,
    watcher: Process,
    since: Instant,
}

impl Parked {
    /// Whether ninja has ended, so that the command must not run.
    pub fn is_over(&self) -> bool {
        !self.ninja.is_alive()
    }

    /// Whether ninja will not be ended after all, so that the compile must run.
    pub fn is_called_off(&self) -> bool {
        let said = NOTES.read(&self.inbox);
        let is_confirmed = has_failed(&said);
        // Some file systems lose one of two appends that are made at once.
        if is_confirmed && !has_parked(&said, self.command) {
            let _ = NOTES.add(&self.inbox, &StopNote::Parked { command: self.command });
        }
        said.iter().any(|note| matches!(note, StopNote::CalledOff))
            || !(self.watcher.is_alive() || self.is_over())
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
        let parked = Parked {
            inbox: dir.path().into(),
            command: own.pid,
            ninja: own,
            watcher: own,
            since: Instant::now(),
        };

        assert!(!parked.is_called_off() && !parked.is_called_off());
        let said = NOTES.read(dir.path());
        assert!(has_parked(&said, own.pid) && said.len() == 2);
    }
}
