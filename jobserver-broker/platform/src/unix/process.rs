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
use super::{means, sys};
use crate::control::Control;
use crate::identity::{Process, ProcessId};
use crate::os::dialect;

/// Programs that stop themselves when their child stops. They are observers, as [`crate::pause`] defines those.
const FOLLOW_THEIR_CHILD: [&str; 4] = ["su", "runuser", "sudo", "unshare"];
/// `script` also stops itself when its child stops, but must not be paused in advance. It relies on SIGCHLD alone.
/// While it is stopped with one SIGCHLD pending, the SIGCHLD for its child's exit would be lost.
const FOLLOWS_BY_SIGNAL: &str = "script";
/// A shell with job control observes its child's stops. Job control shows in the child's having another process
/// group.
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "tcsh"];
/// The longest wait for a SIGSTOP to take effect. That happens when the process next runs, which on a busy machine
/// is not at once.
const STOP_TIMEOUT: Duration = Duration::from_millis(100);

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

    /// The process's priority as `nice` shows it.
    pub fn nice(self) -> Option<i32> {
        sys::nice(self.raw())
    }

    /// The value that an environment variable had when the process started.
    pub fn initial_variable(self, name: &str) -> Option<String> {
        value_in(&self.environment(), name)
    }

    /// Whether the process is in another session than the caller, as a daemon such as sccache's server is.
    pub fn is_detached(self) -> bool {
        getsid(Some(self.raw())) != getsid(None)
    }

    /// The stage that feeds this process in a shell's pipeline. `None` if there is none, and always on macOS.
    pub fn earlier_stage(self) -> Option<Process> {
        let pipe = dialect::pipe_at(self, libc::STDIN_FILENO)?;
        let shell = self.info()?.parent.info()?.process;
        let has = |process: Process, fd| dialect::pipe_at(process.pid, fd) == Some(pipe);
        // A pipe that the shell reads too comes from outside the pipeline.
        if has(shell, libc::STDIN_FILENO) {
            return None;
        }
        let mut stages = shell.children().map(|info| info.process);
        stages.find(|stage| stage.with_descendants().any(|process| has(process, libc::STDOUT_FILENO)))
    }

    pub(crate) fn runs_a_shell(self) -> bool {
        self.program().is_some_and(|file| SHELLS.contains(&crate::paths::name_of(&file)))
    }

    pub(crate) fn raw(self) -> Pid {
        Pid::from_raw(self.0)
    }
}

/// The value of the variable `name` in a list of `NAME=VALUE`.
pub(crate) fn value_in(variables: &[OsString], name: &str) -> Option<String> {
    let value = |entry: &OsString| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    variables.iter().find_map(value)
}

impl Process {
    /// Sends the signal for `control`, and returns `false` if the process has gone. A later process with the same
    /// id is never signalled.
    pub fn control(self, control: Control) -> bool {
        // A debugger would report SIGSTOP or SIGCONT, and halt its program. The debugger is paused as an observer,
        // and its program goes on when the debugger is resumed.
        if matches!(control, Control::Pause | Control::Resume) && dialect::debugger_of(self).is_some() {
            if control == Control::Pause && self.is_alive() {
                dialect::stop_under_debugger(self);
            }
            return true;
        }
        self.signal(signal_for(control))
    }

    /// The observer of this process: the debugger or the parent that would notice a SIGSTOP of it, and react.
    pub(crate) fn stop_observer(self) -> Option<Self> {
        dialect::debugger_of(self).or_else(|| {
            let parent = self.pid.kernel_info()?.parent.kernel_info()?;
            let (pid, name) = (parent.process.pid, parent.name.as_str());
            if name == FOLLOWS_BY_SIGNAL {
                return parent.process.stop_observer();
            }
            let has_job_control =
                getpgid(Some(pid.raw())) != getpgid(Some(self.pid.raw())) && pid.runs_a_shell();
            (has_job_control || FOLLOW_THEIR_CHILD.contains(&name)).then_some(parent.process)
        })
    }

    pub(crate) fn await_stop(self) {
        let began = Instant::now();
        while !self.pid.is_stopped() && self.is_alive() && began.elapsed() < STOP_TIMEOUT {
            thread::sleep(Duration::from_micros(200));
        }
    }

    pub(crate) fn signal(self, signal: Signal) -> bool {
        means::signal(self, signal)
    }
}

/// Notices the exit of a process that is not a child of this one.
pub struct ExitWatch {
    process: Process,
    handle: Option<OwnedFd>,
}

impl ExitWatch {
    pub fn new(process: Process) -> Self {
        Self { process, handle: dialect::exit_handle(process) }
    }

    /// An event source that is ready once the process has ended. `None` where the kernel gives no handle for a
    /// process, as Linux before 5.3. The caller must then poll [`Self::has_exited`].
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.handle.as_ref().map(|handle| EventSource::readable(handle.as_fd()))
    }

    pub fn has_exited(&self) -> bool {
        self.source().map_or_else(|| !self.process.is_alive(), EventSource::is_ready)
    }

    /// The process's exit status. `None` if only its parent can see that: always on macOS, and before Linux 6.15
    /// once the parent has reaped it.
    pub fn status(&self) -> Option<ExitStatus> {
        dialect::wait_status(self.process, self.handle.as_ref()).map(ExitStatus::from_raw)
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
