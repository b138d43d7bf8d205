//! One run of the real compiler, in a process group of its own.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::Result;
use jobserver_broker::sys::{self, Lifeline, Reaped};
use jobserver_broker::{output, runtime};
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::capture::Capture;
use crate::exit;
use crate::invocation::Invocation;

pub struct Attempt {
    /// The compiler. It is not reaped until the group has had its last signal, so the number stays ours.
    group: Pid,
    lifeline: Lifeline,
    captures: Vec<Capture>,
    /// A killed nvcc leaves its intermediate files behind, and on a tmpfs they are memory.
    temp_dir: Option<PathBuf>,
    began: SystemTime,
    pub ended: Option<Reaped>,
}

impl Attempt {
    /// `input` is standard input, saved so that it can be replayed. The attempt gets a directory of its
    /// own in `temp_parent`.
    pub fn start(invocation: &Invocation, input: Option<&File>, temp_parent: Option<&Path>) -> Result<Self> {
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
        let name = || runtime::scratch_name(Pid::this().as_raw(), RandomState::new().hash_one(()) >> 32);
        let temp_dir = temp_parent
            .map(|parent| parent.join(name()))
            .filter(|dir| DirBuilder::new().mode(0o700).create(dir).is_ok());
        command.envs(temp_dir.iter().map(|dir| ("TMPDIR", dir)));
        // What outlives the compiler comes to us, so that we can tell when its memory is free.
        let _ = nix::sys::prctl::set_child_subreaper(true);

        let mut attempt =
            Self { group: Pid::this(), lifeline, captures, temp_dir, began: SystemTime::now(), ended: None };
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

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(dir) = &self.temp_dir {
            let _ = fs::remove_dir(dir).or_else(|_| fs::remove_dir_all(dir));
        }
    }
}
