//! One process, as /proc shows it.
//!
//! A process may exit between any two reads, and some of another user's files are closed to us. Both are routine.
//! So `read`, `stat`, `read_link` and `list` give `None` or an empty list, and log nothing.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{SysconfVar, sysconf};

use super::files;
use super::kernel_file::{KernelFile, field, read_whole};
use super::stat::{self, ProcStat};
use crate::identity::{Process, ProcessId, ProcessInfo, WorkDone};
use crate::unix::means;
pub use crate::unix::process::ExitWatch;

impl ProcessId {
    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// `None` once the process has exited, even if it is still a zombie.
    pub fn info(self) -> Option<ProcessInfo> {
        self.kernel_info().map(means::named)
    }

    /// Like [`Self::info`], but always with the kernel's own name for the process.
    pub(crate) fn kernel_info(self) -> Option<ProcessInfo> {
        let stat = self.stat().filter(|stat| !stat.has_state(&["Z", "X"]))?;
        let (parent, started) = (Self(stat.number(stat::PARENT)? as i32), stat.number(stat::START_TIME)?);
        Some(ProcessInfo { process: Process { pid: self, started }, name: stat.name, parent })
    }

    /// The children of all of the process's threads, other than ramjob's witness of signals.
    pub fn children(self) -> Vec<Self> {
        let mut children = self.listed_children();
        if !children.is_empty() && self.runs_this_program() {
            children.retain(|child| !child.is_witness());
        }
        children
    }

    fn listed_children(self) -> Vec<Self> {
        let Ok(threads) = fs::read_dir(self.file("task")) else { return Vec::new() };
        let lists: Vec<_> = threads
            .flatten()
            .flat_map(|thread| read_whole(&thread.path().join("children")))
            .flat_map(String::from_utf8)
            .collect();
        // A kernel built without CONFIG_PROC_CHILDREN has no `children` files, so every process is asked for its
        // parent.
        if lists.is_empty() && !Path::new("/proc/thread-self/children").exists() {
            return Self::all()
                .filter(|other| other.info().is_some_and(|info| info.parent == self))
                .collect();
        }
        lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse).collect()
    }

    pub fn arguments(self) -> Vec<OsString> {
        self.strings("cmdline")
    }

    pub(crate) fn environment(self) -> Vec<OsString> {
        self.strings("environ")
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        self.read_link("cwd")
    }

    /// The binary that the process runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        self.read_link("exe")
    }

    pub fn runs_this_program(self) -> bool {
        files::is_this_program(&self.file("exe"))
    }

    /// Whether the process has a socket open, other than as a standard stream.
    pub fn has_connection(self) -> bool {
        self.list("fd").any(|entry| {
            !["0", "1", "2"].iter().any(|standard| entry.file_name() == *standard)
                && fs::read_link(entry.path()).is_ok_and(|file| file.to_string_lossy().starts_with("socket:"))
        })
    }

    pub fn work_done(self) -> Option<WorkDone> {
        let (stat, io) = (self.stat()?, self.read("io").unwrap_or_default());
        let ticks = stat::CPU_TICKS.filter_map(|place| stat.number(place)).sum();
        Some(WorkDone {
            cpu_time: Duration::from_secs(ticks) / sysconf(SysconfVar::CLK_TCK).ok()?? as u32,
            bytes_read_or_written: ["rchar", "wchar"].into_iter().filter_map(|name| field(&io, name)).sum(),
            is_runnable: stat.has_state(&["R", "D"]),
        })
    }

    /// Whether a signal has stopped the process.
    pub fn is_stopped(self) -> bool {
        self.stat().is_some_and(|stat| stat.has_state(&["T"]))
    }

    /// Whether `signal` has been sent to the process, which has yet to act on it.
    pub(crate) fn has_pending(self, signal: Signal) -> bool {
        let status = self.read("status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
    }

    pub(crate) fn threads(self) -> Vec<Self> {
        self.list("task").filter_map(|thread| thread.file_name().to_str()?.parse().ok()).collect()
    }

    /// How many threads the process has, and how many of them are running or ready to run.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        let stats = self
            .list("task")
            .filter_map(|thread| KernelFile::open(thread.path().join("stat")).read(ProcStat::parse));
        stats.fold((0, 0), |(all, busy), stat| (all + 1, busy + u32::from(stat.has_state(&["R"]))))
    }

    pub(crate) fn file(self, name: &str) -> PathBuf {
        format!("/proc/{self}/{name}").into()
    }

    /// The first 8 KiB of `/proc/PID/NAME`. `None` if the process has gone, or the file is closed to this user.
    pub(super) fn read(self, name: &str) -> Option<String> {
        KernelFile::open(self.file(name)).read(|text| Some(text.to_owned()))
    }

    pub(super) fn stat(self) -> Option<ProcStat> {
        KernelFile::open(self.file("stat")).read(ProcStat::parse)
    }

    /// The target of the link `/proc/PID/NAME`. `None` if the process has gone, or belongs to another user.
    pub(super) fn read_link(self, name: &str) -> Option<PathBuf> {
        fs::read_link(self.file(name)).ok()
    }

    /// The entries of the directory `/proc/PID/NAME`. Empty if the process has gone, or belongs to another user.
    pub(super) fn list(self, name: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
        fs::read_dir(self.file(name)).into_iter().flatten().flatten()
    }

    /// The strings in `/proc/PID/NAME`, each of which ends in a NUL.
    fn strings(self, name: &str) -> Vec<OsString> {
        let bytes = read_whole(&self.file(name)).unwrap_or_default();
        let Some(joined) = bytes.strip_suffix(&[0]) else { return Vec::new() };
        joined.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect()
    }
}
