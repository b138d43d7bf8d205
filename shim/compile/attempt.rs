//! One run of the real compiler, in a process group of its own.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::Result;
use jobserver_broker::output;
use jobserver_broker::sys::{self, Reaped};
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};

use super::capture::Capture;
use super::killed;
use super::processes::Processes;
use crate::exit;
use crate::invocation::Invocation;
use crate::spool::Spool;

pub struct Attempt {
    processes: Processes,
    captures: Vec<Capture>,
    spool: Option<Spool>,
    began: SystemTime,
    pub ended: Option<Reaped>,
}

impl Attempt {
    /// `input` is standard input, saved so that it can be replayed. Output is held back if the attempt
    /// `may_be_discarded`.
    pub fn start(
        invocation: &Invocation,
        input: Option<&File>,
        spool: Option<Spool>,
        may_be_discarded: bool,
    ) -> Result<Self> {
        let mut command = invocation.command();
        super::mark_inside(&mut command).process_group(0);
        if let Some(mut input) = input {
            input.rewind()?;
            command.stdin(input.try_clone()?);
        } else if io::stdin().is_terminal() {
            // Outside the terminal's own group, a read would stop it for good.
            command.stdin(Stdio::null());
        }
        let captures = if may_be_discarded { Capture::attach(&mut command)? } else { Vec::new() };
        command.envs(spool.iter().map(|spool| ("TMPDIR", spool.path())));
        let began = SystemTime::now();
        let spawn =
            || command.spawn().map(|child| child.id()).map_err(|error| exit::cannot_run(&command, error));
        Ok(Self { processes: Processes::start(spawn)?, captures, spool, began, ended: None })
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.ended.is_none() {
            self.processes.signal(signal);
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.captures.iter().filter_map(Capture::fd)
    }

    pub fn drain(&mut self) {
        self.captures.iter_mut().for_each(Capture::drain);
    }

    /// Collects the compiler if it has exited, and says whether that happened just now.
    pub fn collect(&mut self) -> bool {
        let (compiler, peek) =
            (self.processes.group, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT);
        let failed = match self.ended.is_none().then(|| waitid(Id::Pid(compiler), peek)) {
            None | Some(Ok(WaitStatus::StillAlive)) => return false,
            Some(status) => !matches!(status, Ok(WaitStatus::Exited(_, 0))),
        };
        // A pause may have landed between the compiler's exit and now, on something that it left running.
        self.signal(if failed { Signal::SIGKILL } else { Signal::SIGCONT });
        self.processes.untie();
        self.ended = sys::try_reap(Some(compiler));
        if failed {
            self.processes.await_the_killed();
        }
        if !self.processes.new_children().is_empty() {
            self.spool.iter_mut().for_each(Spool::keep_if_in_use);
        }
        self.drain();
        self.ended.is_some()
    }

    /// Whether it died of a signal, or says with a shell's status that one of its steps did.
    pub fn died_of_a_signal(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| exit::number(ended.status) > 128)
    }

    /// Whether it has ended as a compiler does when somebody kills it, or one of its steps.
    pub fn looks_killed(&self) -> bool {
        let last_words = || self.captures.last().map(Capture::last_words).unwrap_or_default();
        self.ended
            .as_ref()
            .is_some_and(|ended| !ended.status.success() && killed::shows(ended.status, &last_words()))
    }

    /// Removes an output that may be half-written.
    pub fn discard_output(&self, invocation: &Invocation) {
        invocation.output.iter().for_each(|file| output::discard_if_written_since(file, self.began));
    }

    /// Passes the output on. Failing to is an error, unless it was only messages: a compiler that cannot
    /// print a warning goes on too.
    pub fn release(&mut self, invocation: &Invocation) -> io::Result<()> {
        let carries_results = |capture: &Capture, is_alone: bool| {
            capture.is_stdout || (is_alone && invocation.output.is_none())
        };
        let is_alone = self.captures.len() == 1;
        let mut outcome = Ok(());
        for capture in &mut self.captures {
            let written = capture.release();
            if carries_results(capture, is_alone) {
                outcome = written;
            }
        }
        outcome
    }
}
