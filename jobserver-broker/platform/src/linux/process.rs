//! One process, as /proc shows it.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, getpgid, getsid, sysconf};

use super::events::{EventSource, signal_for};
use super::kernel_file::{KernelFile, field};
use super::{files, sampler, sys};
use crate::bytes::Bytes;
use crate::control::Control;
pub use crate::identity::{Process, ProcessId, ProcessInfo, WorkDone};

impl ProcessId {
    pub fn current() -> Self {
        Self(Pid::this().as_raw())
    }

    pub fn of_parent() -> Self {
        Self(Pid::parent().as_raw())
    }

    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Nothing once the process has ended, even if its parent has not collected it.
    pub fn info(self) -> Option<ProcessInfo> {
        let text = self.read("stat")?;
        // The name may hold spaces and brackets of its own.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        let (parent, started) = (fields.next()?.parse().ok()?, fields.nth(17)?.parse().ok()?);
        Some(ProcessInfo { process: Process { pid: self, started }, name: name.to_owned(), parent })
    }

    /// Whether any process has this id. It is much cheaper than [`Self::info`].
    pub fn exists(self) -> bool {
        kill(self.raw(), None).is_ok()
    }

    /// The children of all of its threads.
    pub fn children(self) -> Vec<Self> {
        let Ok(threads) = fs::read_dir(self.file("task")) else { return Vec::new() };
        let lists: Vec<_> =
            threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        // A kernel built without CONFIG_PROC_CHILDREN has no such lists.
        if lists.is_empty() && !Path::new("/proc/thread-self/children").exists() {
            return Self::all().filter(|other| other.info().is_some_and(|it| it.parent == self)).collect();
        }
        lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse).collect()
    }

    pub fn arguments(self) -> Vec<OsString> {
        self.strings("cmdline")
    }

    /// The value that an environment variable had when the process started.
    pub fn initial_variable(self, name: &str) -> Option<String> {
        let value =
            |entry: &OsString| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        self.strings("environ").iter().find_map(value)
    }

    /// Its private resident memory. What it still shares with the process that forked it counts too.
    pub fn memory(self) -> Bytes {
        sampler::private_memory(&KernelFile::open(self.file("statm"))).unwrap_or_default()
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        fs::read_link(self.file("cwd")).ok()
    }

    /// The binary that it runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(self.file("exe")).ok()
    }

    pub fn runs_this_program(self) -> bool {
        files::is_this_program(&self.file("exe"))
    }

    /// Whether its parent can end it and its descendants at one stroke, as ninja does with its commands.
    pub fn leads_a_group(self) -> bool {
        getpgid(Some(self.raw())) == Ok(self.raw())
    }

    /// Whether it has left this process's session, as a daemon such as sccache's server does.
    pub fn is_detached(self) -> bool {
        getsid(Some(self.raw())) != getsid(None)
    }

    /// Whether it has a socket open, other than as a standard stream.
    pub fn has_connection(self) -> bool {
        fs::read_dir(self.file("fd")).into_iter().flatten().flatten().any(|entry| {
            !["0", "1", "2"].iter().any(|standard| entry.file_name() == *standard)
                && fs::read_link(entry.path()).is_ok_and(|file| file.to_string_lossy().starts_with("socket:"))
        })
    }

    pub fn work_done(self) -> Option<WorkDone> {
        let (stat, io) = (self.read("stat")?, self.read("io").unwrap_or_default());
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let is_runnable = ["R", "D"].contains(&fields.next()?);
        let ticks = fields.skip(10).take(4).flat_map(str::parse::<u64>).sum();
        Some(WorkDone {
            cpu_time: Duration::from_secs(ticks) / sysconf(SysconfVar::CLK_TCK).ok()?? as u32,
            bytes_read_or_written: ["rchar", "wchar"].into_iter().filter_map(|name| field(&io, name)).sum(),
            is_runnable,
        })
    }

    pub(super) fn raw(self) -> Pid {
        Pid::from_raw(self.0)
    }

    pub(crate) fn file(self, name: &str) -> PathBuf {
        format!("/proc/{self}/{name}").into()
    }

    /// One of its short files.
    pub(super) fn read(self, name: &str) -> Option<String> {
        KernelFile::open(self.file(name)).read(|text| Some(text.to_owned()))
    }

    fn strings(self, name: &str) -> Vec<OsString> {
        let bytes = fs::read(self.file(name)).unwrap_or_default();
        let Some(joined) = bytes.strip_suffix(&[0]) else { return Vec::new() };
        joined.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect()
    }
}

impl Process {
    /// Returns whether the process was there. A later process with the same id is never affected.
    pub fn control(self, control: Control) -> bool {
        self.signal(signal_for(control))
    }

    pub(crate) fn signal(self, signal: Signal) -> bool {
        let handle = sys::pidfd_open(self.pid.raw());
        self.is_alive()
            && handle
                .map_or_else(|_| kill(self.pid.raw(), signal).is_ok(), |fd| sys::pidfd_signal(&fd, signal))
    }
}

/// Notices the end of a process that is not this one's child.
pub struct ExitWatch(Process, Option<OwnedFd>);

impl ExitWatch {
    pub fn new(process: Process) -> Self {
        Self(process, sys::pidfd_open(process.pid.raw()).ok())
    }

    /// Nothing on a kernel before 5.3, where the caller has to poll [`Self::has_exited`].
    pub fn source(&self) -> Option<EventSource<'_>> {
        self.1.as_ref().map(|pidfd| EventSource::readable(pidfd.as_fd()))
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
