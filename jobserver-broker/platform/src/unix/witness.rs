//! Telling a signal that was sent to this process alone from one that was sent to its whole process group.
//!
//! The first must be passed on to the command. The second has reached the command already, and a repeat would
//! interrupt its clean-up: Python leaves a `finally` block, and make dies before it has deleted a half-written target.
//! A signal does not say who else has got it. So a *witness*, an idle `cat` with the signals blocked, runs beside the
//! command, and the kernel lists what is pending for it. Only Linux shows that list.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{Pid, getpgid};

use super::events::{END_REQUESTS, signal_for};
use crate::control::{Control, Notice};
use crate::identity::{Process, ProcessId};

/// A variable that only a witness has.
const MARK: &str = "_RAMJOB_WITNESS";
/// `timeout` signals its child, and then the group. Two like signals within this time are one request.
const REPEAT_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Witness {
    /// `None` if there is no witness. Every request that is not from the terminal is then passed on.
    cat: Option<(Child, Process)>,
    /// The requests that the witness has shown, and when. A signal stays pending, so each is evidence only once.
    shown: Vec<(Control, Instant)>,
}

impl Witness {
    /// Must be called just before the command is started, and be followed by [`Self::begin`].
    pub fn start() -> Self {
        Self { cat: cfg!(target_os = "linux").then(spawn_cat).flatten(), shown: Vec::new() }
    }

    /// Discards the evidence of signals that may have come before the command existed.
    pub fn begin(&mut self) {
        if END_REQUESTS.into_iter().any(|request| self.has_received(Control::End(request))) {
            self.end();
        }
    }

    /// Whether `command` has been sent the signal of `notice` too.
    pub fn has_reached(&mut self, command: Pid, notice: &Notice) -> bool {
        let is_for_the_group = matches!(notice.request, Control::End(_)) && self.shows(notice.request);
        (is_for_the_group || notice.from_terminal) && getpgid(Some(command)) == getpgid(None)
    }

    fn shows(&mut self, request: Control) -> bool {
        if let Some((_, at)) = self.shown.iter().find(|(earlier, _)| *earlier == request) {
            return at.elapsed() < REPEAT_TIME;
        }
        // Linux signals a group's youngest process first, so the witness has had its signal by now.
        let is_pending = self.has_received(request);
        self.shown.extend(is_pending.then(|| (request, Instant::now())));
        is_pending
    }

    fn has_received(&self, request: Control) -> bool {
        self.cat.as_ref().is_some_and(|(_, process)| process.pid.has_received(request) && process.is_alive())
    }

    fn end(&mut self) {
        // A witness that was killed by another program may have been reaped with the orphans, and its id reused.
        if let Some((mut child, _)) = self.cat.take().filter(|(_, process)| process.control(Control::Kill)) {
            let _ = child.wait();
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(target_os = "linux")]
impl ProcessId {
    /// A witness is no part of any command, so lists of children and samples of memory leave it out.
    pub(crate) fn is_witness(self) -> bool {
        self.initial_variable(MARK).is_some()
    }
}

/// The `cat` reads a pipe from this process, and so exits if this process is killed.
fn spawn_cat() -> Option<(Child, Process)> {
    let requests: SigSet = END_REQUESTS.map(Control::End).map(signal_for).into_iter().collect();
    let mask = requests.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
    let mut command = Command::new("/bin/cat");
    command.env_clear().env(MARK, "1");
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let _ = mask.thread_set_mask();
    let child =
        spawned.inspect_err(|error| log::debug!("a signal to the group may come twice: {error}")).ok()?;
    let process = ProcessId::from(child.id()).info()?.process;
    Some((child, process))
}
