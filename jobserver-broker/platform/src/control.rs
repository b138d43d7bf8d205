//! What can be done to a process from outside.

use std::process::ExitStatus;

use crate::bytes::Bytes;
use crate::identity::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Stops it at once. It keeps its memory, and cannot refuse.
    Pause,
    Resume,
    Kill,
    /// Asks it to stop itself, as Ctrl-Z does.
    Suspend,
    End(EndRequest),
}

/// The ways to ask a process to end. Build tools tell them apart, so ramjob passes on the one that it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndRequest {
    /// Ctrl-C.
    Interrupt,
    Terminate,
    /// The terminal has closed.
    Hangup,
    Quit,
}

/// A request to suspend or to end, which this process has been sent.
pub struct Notice {
    pub request: Control,
    /// It comes from a key on the terminal, so the processes around this one have had it too.
    pub from_terminal: bool,
}

/// How a contained command has ended.
#[derive(Clone, Copy)]
pub struct Finished {
    pub status: ExitStatus,
    /// The peak memory of the largest single process, as the kernel counted it.
    pub largest: Bytes,
}

/// The processes of a command that stand still while the rest of it runs.
#[derive(Default)]
pub struct PausedSteps(pub(crate) Vec<Process>);

impl PausedSteps {
    /// Holds those of `members` whose ids in a sample are `steps`, and lets the ones held before go on. An id
    /// that is no member's is ignored, so no other process is ever signalled.
    pub fn replace(&mut self, members: impl Iterator<Item = Process>, steps: &[u32]) {
        let named = members.filter(|member| steps.contains(&(member.pid.0 as u32))).collect();
        let before = std::mem::replace(&mut self.0, named);
        self.0.iter().filter(|it| !before.contains(it)).for_each(|it| _ = it.control(Control::Pause));
        self.resume_others(before.into_iter());
    }

    pub fn processes(&self) -> &[Process] {
        &self.0
    }

    pub fn resume_others(&self, members: impl Iterator<Item = Process>) {
        members.filter(|it| !self.0.contains(it)).for_each(|it| _ = it.control(Control::Resume));
    }
}
