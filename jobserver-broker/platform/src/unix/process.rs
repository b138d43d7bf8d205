//! What POSIX can tell of a process, and do to it.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getsid};

use super::events::{EventSource, signal_for};
use super::means;
use crate::control::Control;
use crate::identity::{Process, ProcessId};
use crate::os::dialect;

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

    /// Whether its parent can end it and its descendants at one stroke, as ninja does with its commands.
    pub fn leads_a_group(self) -> bool {
        getpgid(Some(self.raw())) == Ok(self.raw())
    }

    /// Whether it has left this process's session, as a daemon such as sccache's server does.
    pub fn is_detached(self) -> bool {
        getsid(Some(self.raw())) != getsid(None)
    }

    pub(crate) fn raw(self) -> Pid {
        Pid::from_raw(self.0)
    }
}

impl Process {
    /// Returns whether the process was there. A later process with the same id is never affected.
    pub fn control(self, control: Control) -> bool {
        self.signal(signal_for(control))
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
