//! One run of the real compiler, in a process group of its own.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::Result;
use jobserver_broker::output;
use jobserver_broker::sys::{self, Lifeline, Reaped};
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::capture::Capture;
use crate::exit;
use crate::invocation::Invocation;
use crate::spool::Spool;

pub struct Attempt {
    /// The compiler. It is not reaped until the group has had its last signal, so the number stays ours.
    group: Pid,
    lifeline: Lifeline,
    captures: Vec<Capture>,
    _spool: Option<Spool>,
    began: SystemTime,
    pub ended: Option<Reaped>,
}

impl Attempt {
    /// `input` is standard input, saved so that it can be replayed.
    pub fn start(invocation: &Invocation, input: Option<&File>, spool: Option<Spool>) -> Result<Self> {
        let mut command = invocation.command();
        super::mark_inside(&mut command).process_group(0);
        if let Some(mut input) = input {
            input.rewind()?;
            command.stdin(input.try_clone()?);
        } else if io::stdin().is_terminal() {
            // Outside the terminal's own group, a read would stop it for good.
            command.stdin(Stdio::null());
        }
        let captures = Capture::attach(&mut command)?;
        let lifeline = Lifeline::new()?;
        command.envs(spool.iter().map(|spool| ("TMPDIR", spool.path())));
        // What outlives the compiler comes to us, so that we can tell when its memory is free.
        let _ = nix::sys::prctl::set_child_subreaper(true);

        let mut attempt = Self {
            group: Pid::this(),
            lifeline,
            captures,
            _spool: spool,
            began: SystemTime::now(),
            ended: None,
        };
        let child = command.spawn().map_err(|error| exit::cannot_run(&command, error))?;
        attempt.group = Pid::from_raw(child.id() as i32);
        attempt.lifeline.tie(attempt.group);
        Ok(attempt)
    }

    pub fn signal(&self, signal: Signal) {
        if self.ended.is_none() {
            let _ = killpg(self.group, signal);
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
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let failed = match self.ended.is_none().then(|| waitid(Id::Pid(self.group), peek)) {
            None | Some(Ok(WaitStatus::StillAlive)) => return false,
            Some(status) => !matches!(status, Ok(WaitStatus::Exited(_, 0))),
        };
        // A pause may have landed between the compiler's exit and now, on something that it left running.
        self.signal(if failed { Signal::SIGKILL } else { Signal::SIGCONT });
        self.lifeline.untie();
        self.ended = sys::try_reap(Some(self.group));
        while failed
            && matches!(waitid(Id::PGid(self.group), WaitPidFlag::WEXITED), Ok(_) | Err(Errno::EINTR))
        {
        }
        self.drain();
        self.ended.is_some()
    }

    /// Whether it died of a signal, or says with a shell's status that one of its steps did.
    pub fn died_of_a_signal(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| exit::number(ended.status) > 128)
    }

    /// Removes an output that may be half-written.
    pub fn discard_output(&self, invocation: &Invocation) {
        invocation.output.iter().for_each(|file| output::discard_if_written_since(file, self.began));
    }

    pub fn release(&mut self) {
        self.captures.iter_mut().for_each(Capture::release);
    }
}
