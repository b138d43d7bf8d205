//! Pausing, resuming and ending processes, in terms that are the same on every system.

use std::process::ExitStatus;
use std::time::Duration;

use crate::bytes::Bytes;
use crate::identity::Process;

/// An action on a process. On Unix each is a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// SIGSTOP. The process stops at once and cannot refuse. Its memory is not freed.
    Pause,
    Resume,
    Kill,
    /// SIGTSTP, as from Ctrl-Z. The process is asked to stop itself.
    Suspend,
    End(EndRequest),
}

/// The ways to ask a process to end. Build tools react differently to each, so ramjob passes on the one that it
/// got.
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
    /// The request comes from the terminal, as for Ctrl-C. The terminal has then sent it to the whole foreground
    /// group, so it need not be passed on to children in that group.
    pub from_terminal: bool,
}

/// How a contained command has ended.
#[derive(Clone, Copy)]
pub struct Finished {
    pub status: ExitStatus,
    /// The peak memory of the largest single process, as the kernel counted it.
    pub largest: Bytes,
    /// The processor time of all of its processes.
    pub cpu: Duration,
}

/// The steps of a command, such as one `cicc` below nvcc, that are paused while the rest of the command runs.
#[derive(Default)]
pub struct PausedSteps(pub(crate) Vec<Process>);

impl PausedSteps {
    /// Pauses those of `members` whose ids are in `steps`, and resumes any other step that was paused before. The
    /// ids are those of [`crate::memory::Leaf`]. An id that is not a member's is ignored, so a process outside the
    /// command is never signalled.
    pub fn replace(&mut self, members: impl Iterator<Item = Process>, steps: &[u32]) {
        let named = members.filter(|member| steps.contains(&(member.pid.0 as u32))).collect();
        let before = std::mem::replace(&mut self.0, named);
        self.0.iter().filter(|step| !before.contains(step)).for_each(|step| _ = step.control(Control::Pause));
        self.resume_others(before.into_iter());
    }

    pub fn processes(&self) -> &[Process] {
        &self.0
    }

    /// Resumes all of `members` except the paused steps.
    pub fn resume_others(&self, members: impl Iterator<Item = Process>) {
        members
            .filter(|member| !self.0.contains(member))
            .for_each(|member| _ = member.control(Control::Resume));
    }
}
