//! One process, as /proc shows it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::sys;

/// A pid and a start time, which together are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    started: u64,
}

/// What `/proc/PID/stat` says of a living process.
pub struct Status {
    pub process: Process,
    pub name: String,
    pub parent: i32,
}

impl Status {
    pub fn of(pid: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The name may hold spaces and brackets of its own.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        let parent = fields.next()?.parse().ok()?;
        let started = fields.nth(17)?.parse().ok()?;
        Some(Self { process: Process { pid, started }, name: name.to_owned(), parent })
    }
}

impl Process {
    pub fn current() -> Self {
        let pid = Pid::this().as_raw();
        Status::of(pid).map_or(Self { pid, started: 0 }, |status| status.process)
    }

    pub fn is_alive(self) -> bool {
        Status::of(self.pid).is_some_and(|status| status.process == self)
    }

    /// Signals this process, and never a later one with its pid.
    pub fn signal(self, signal: Signal) -> bool {
        let pid = Pid::from_raw(self.pid);
        let handle = sys::pidfd_open(pid);
        self.is_alive()
            && handle.map_or_else(|_| kill(pid, signal).is_ok(), |fd| sys::pidfd_signal(&fd, signal))
    }

    /// Signals this process and then its descendants, each before its children are listed, so that a
    /// stopped parent cannot add one behind the list.
    pub fn signal_tree(self, signal: Signal) {
        if self.signal(signal) {
            self.children().for_each(|child| child.process.signal_tree(signal));
        }
    }

    /// Parents come before their children.
    pub fn descendants(self) -> Vec<Process> {
        self.children()
            .flat_map(|child| [child.process].into_iter().chain(child.process.descendants()))
            .collect()
    }

    pub fn children(self) -> impl Iterator<Item = Status> {
        children_of(self.pid).into_iter().filter_map(Status::of).filter(move |child| child.parent == self.pid)
    }

    /// Tells this process from every other since the machine started.
    pub fn number(self) -> u64 {
        self.started << 22 | self.pid as u64
    }
}

/// The pid of every process that can be seen.
pub fn all() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A process, its parent, and so on.
pub fn lineage(pid: i32) -> impl Iterator<Item = Status> {
    std::iter::successors(Status::of(pid), |status| Status::of(status.parent))
}

pub fn arguments_of(pid: i32) -> Vec<OsString> {
    strings(pid, "cmdline")
}

/// The value that a variable had when the process started.
pub fn initial_variable(pid: i32, name: &str) -> Option<String> {
    let value = |entry: &OsString| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    strings(pid, "environ").iter().find_map(value)
}

/// Where `/proc/PID/cwd` or `/proc/PID/exe` leads.
pub fn link_of(pid: i32, link: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/{link}")).ok()
}

fn strings(pid: i32, file: &str) -> Vec<OsString> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let Some(joined) = bytes.strip_suffix(&[0]) else { return Vec::new() };
    joined.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect()
}

/// The children of all of a process's threads.
pub fn children_of(pid: i32) -> Vec<i32> {
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else { return Vec::new() };
    let lists: Vec<_> =
        threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    if lists.is_empty() && !kernel_lists_children() {
        return all().filter(|&other| Status::of(other).is_some_and(|status| status.parent == pid)).collect();
    }
    lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse).collect()
}

/// Kernels built without CONFIG_PROC_CHILDREN need a scan of every process instead.
fn kernel_lists_children() -> bool {
    fs::exists("/proc/thread-self/children").unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_reused_pid_is_never_signalled() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let real = Status::of(child.id() as i32).unwrap().process;
        let earlier_owner = Process { started: real.started - 1, ..real };

        assert!(!earlier_owner.signal(Signal::SIGKILL));
        assert!(real.is_alive());
        assert!(real.signal(Signal::SIGKILL));
        assert!(!child.wait().unwrap().success());
    }
}
