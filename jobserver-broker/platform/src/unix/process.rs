//! What POSIX can tell of a process, and do to it.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getsid};

use super::events::{EventSource, signal_for};
use super::means;
use crate::control::Control;
use crate::identity::{Process, ProcessId};
use crate::os::dialect;

/// These stop themselves when their child stops.
const FOLLOW_THEIR_CHILD: [&str; 4] = ["su", "runuser", "sudo", "unshare"];
/// This does so too, but must be left to. It goes by SIGCHLD alone, and while it is stopped with one of those pending,
/// the one for its child's end is lost.
const FOLLOWS_BY_SIGNAL: &str = "script";
/// These wait for a child's stop where they have job control, which shows in the child's having its own group.
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "tcsh"];
/// A stop takes effect when the process next runs, which on a busy machine is not at once.
const STOP_PATIENCE: Duration = Duration::from_millis(100);

impl ProcessId {
    pub fn current() -> Self {
        Self(Pid::this().as_raw())
    }

    pub fn of_parent() -> Self {
        Self(Pid::parent().as_raw())
    }

    /// Whether any process has this id. It is much cheaper than [`Self::info`].
    pub fn exists(self) -> bool {
        kill(self.raw(), None).is_ok()
    }

    /// The value that an environment variable had when the process started.
    pub fn initial_variable(self, name: &str) -> Option<String> {
        let value =
            |entry: &OsString| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        self.environment().iter().find_map(value)
    }

    /// Whether it has left this process's session, as a daemon such as sccache's server does.
    pub fn is_detached(self) -> bool {
        getsid(Some(self.raw())) != getsid(None)
    }

    /// The stage before this process in a shell's pipeline, where the system shows that.
    pub fn earlier_stage(self) -> Option<Process> {
        let pipe = dialect::pipe_at(self, libc::STDIN_FILENO)?;
        let shell = self.info()?.parent.info()?.process;
        let has = |process: Process, fd| dialect::pipe_at(process.pid, fd).as_ref() == Some(&pipe);
        if has(shell, libc::STDIN_FILENO) {
            return None;
        }
        let mut stages = shell.children().map(|info| info.process);
        stages.find(|stage| stage.with_descendants().any(|process| has(process, libc::STDOUT_FILENO)))
    }

    pub(crate) fn raw(self) -> Pid {
        Pid::from_raw(self.0)
    }
}

impl Process {
    /// Returns whether the process was there. A later process with the same id is never affected.
    pub fn control(self, control: Control) -> bool {
        // A debugger would report these two signals, and halt its program.
        if matches!(control, Control::Pause | Control::Resume) && dialect::debugger_of(self).is_some() {
            if control == Control::Pause && self.is_alive() {
                dialect::stop_under_debugger(self);
            }
            return true;
        }
        self.signal(signal_for(control))
    }

    /// The process that would notice a stop of this one, and act on it.
    pub(crate) fn stop_watcher(self) -> Option<Self> {
        dialect::debugger_of(self).or_else(|| {
            let parent = self.pid.record()?.parent.record()?;
            let (pid, name) = (parent.process.pid, parent.name.as_str());
            if name == FOLLOWS_BY_SIGNAL {
                return parent.process.stop_watcher();
            }
            let is_a_shell =
                || pid.program().is_some_and(|file| SHELLS.contains(&crate::paths::name_of(&file)));
            let has_job_control = getpgid(Some(pid.raw())) != getpgid(Some(self.pid.raw())) && is_a_shell();
            (has_job_control || FOLLOW_THEIR_CHILD.contains(&name)).then_some(parent.process)
        })
    }

    pub(crate) fn await_stop(self) {
        let began = Instant::now();
        while !self.pid.is_stopped() && self.is_alive() && began.elapsed() < STOP_PATIENCE {
            thread::sleep(Duration::from_micros(200));
        }
    }

    pub(crate) fn signal(self, signal: Signal) -> bool {
        means::signal(self, signal)
    }
}

/// Notices the end of a process that is not this one's child.
pub struct ExitWatch(Process, Option<OwnedFd>);

impl ExitWatch {
    pub fn new(process: Process) -> Self {
        Self(process, dialect::exit_handle(process))
    }

    /// Nothing where the kernel gives no handle, as Linux before 5.3. Then the caller has to poll [`Self::has_exited`].
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.1.as_ref().map(|handle| EventSource::readable(handle.as_fd()))
    }

    pub fn has_exited(&self) -> bool {
        self.source().map_or_else(|| !self.0.is_alive(), EventSource::is_ready)
    }

    /// How it has ended, if the system lets another process than its parent see that.
    pub fn status(&self) -> Option<ExitStatus> {
        dialect::wait_status(self.0, self.1.as_ref()).map(ExitStatus::from_raw)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_reused_pid_is_never_signalled() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let real = ProcessId(child.id() as i32).info().unwrap().process;
        let earlier_owner = Process { started: real.started - 1, ..real };

        assert!(!earlier_owner.control(Control::Kill));
        assert!(real.is_alive());
        assert!(real.control(Control::Kill));
        assert!(!child.wait().unwrap().success());
    }
}
