//! One process, as /proc shows it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

use super::files;
use super::kernel_file::{KernelFile, field};
pub use crate::identity::{Process, ProcessId, ProcessInfo, WorkDone};
use crate::unix::means;
pub use crate::unix::process::ExitWatch;

impl ProcessId {
    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Nothing once the process has ended, even if its parent has not collected it.
    pub fn info(self) -> Option<ProcessInfo> {
        self.record().map(means::named)
    }

    /// The same, with the name that the kernel has for it.
    pub(crate) fn record(self) -> Option<ProcessInfo> {
        let text = self.read("stat")?;
        // The name may hold spaces and brackets of its own.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        let (parent, started) = (fields.next()?.parse().ok()?, fields.nth(17)?.parse().ok()?);
        Some(ProcessInfo { process: Process { pid: self, started }, name: name.to_owned(), parent })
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

    pub(crate) fn environment(self) -> Vec<OsString> {
        self.strings("environ")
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

    /// Whether a signal has stopped it.
    pub(crate) fn is_stopped(self) -> bool {
        self.read("stat").is_some_and(|stat| stat.rsplit_once(") ").is_some_and(|it| it.1.starts_with('T')))
    }

    pub(crate) fn threads(self) -> Vec<Self> {
        let threads = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).collect()
    }

    /// How many threads it has, and how many of them are running or ready to.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        let is_busy = |stat: &str| Some(stat.rsplit_once(") ")?.1.starts_with('R'));
        let threads = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        let states = threads.filter_map(|it| KernelFile::open(it.path().join("stat")).read(is_busy));
        states.fold((0, 0), |(all, busy), is_busy| (all + 1, busy + u32::from(is_busy)))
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
