//! One process, as libproc shows it.

use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{proc_bsdinfo, proc_taskinfo, proc_vnodepathinfo};

use super::figures::StartStrings;
use super::files;
use super::sys::{self, PidFilter};
use crate::bytes::Bytes;
use crate::identity::{Process, ProcessId, ProcessInfo, WorkDone};
use crate::unix::means;
pub use crate::unix::process::ExitWatch;

impl ProcessId {
    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        listed(PidFilter::All, 0)
    }

    /// Nothing once the process has ended, even if its parent has not collected it. Nothing for another user's.
    pub fn info(self) -> Option<ProcessInfo> {
        self.record().map(means::named)
    }

    /// The same, with the name that the kernel has for it.
    pub(crate) fn record(self) -> Option<ProcessInfo> {
        let facts =
            sys::facts::<proc_bsdinfo>(self.0).filter(|it| self.0 > 0 && it.pbi_status != libc::SZOMB)?;
        Some(ProcessInfo {
            process: Process {
                pid: self,
                started: facts.pbi_start_tvsec * 1_000_000 + facts.pbi_start_tvusec,
            },
            name: text_in(&facts.pbi_comm).to_string_lossy().into_owned(),
            parent: Self(facts.pbi_ppid as i32),
        })
    }

    pub fn children(self) -> Vec<Self> {
        listed(PidFilter::Parent, self.0 as u32).collect()
    }

    pub fn arguments(self) -> Vec<OsString> {
        self.start_strings().arguments
    }

    pub(crate) fn environment(self) -> Vec<OsString> {
        self.start_strings().environment
    }

    /// Its physical footprint: its own pages, whether resident, compressed or swapped out, and its page tables.
    pub fn memory(self) -> Bytes {
        // A process that has ended keeps its last figure until it is collected.
        let usage = sys::resource_usage(self.0).filter(|usage| usage.ri_proc_exit_abstime == 0);
        Bytes(usage.map_or(0, |usage| usage.ri_phys_footprint))
    }

    /// Whether a signal has stopped it.
    pub(crate) fn is_stopped(self) -> bool {
        sys::facts::<proc_bsdinfo>(self.0).is_some_and(|facts| facts.pbi_status == libc::SSTOP)
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        let path = text_in(sys::facts::<proc_vnodepathinfo>(self.0)?.pvi_cdir.vip_path.as_flattened());
        (!path.is_empty()).then(|| path.into())
    }

    /// The binary that it runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        sys::program(self.0)
    }

    pub fn runs_this_program(self) -> bool {
        self.program().is_some_and(|program| files::is_this_program(&program))
    }

    /// Whether it has a socket open, other than as a standard stream.
    pub fn has_connection(self) -> bool {
        let is_socket = |kind| kind == libc::PROX_FDTYPE_SOCKET as u32;
        sys::descriptors(self.0)
            .iter()
            .any(|file| file.proc_fd > libc::STDERR_FILENO && is_socket(file.proc_fdtype))
    }

    /// Only the bytes that reach a disk are counted, but any other reading or writing shows in the time.
    pub fn work_done(self) -> Option<WorkDone> {
        let usage = sys::resource_usage(self.0)?;
        let ticks =
            usage.ri_user_time + usage.ri_system_time + usage.ri_child_user_time + usage.ri_child_system_time;
        Some(WorkDone {
            cpu_time: sys::ticks_as_time(ticks),
            bytes_read_or_written: usage.ri_diskio_bytesread + usage.ri_diskio_byteswritten,
            is_runnable: self.thread_counts().1 > 0,
        })
    }

    /// How many threads it has, and how many of them are running or ready to.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        sys::facts::<proc_taskinfo>(self.0)
            .map_or((0, 0), |it| (it.pti_threadnum as u32, it.pti_numrunning as u32))
    }

    fn start_strings(self) -> StartStrings {
        sys::start_strings(self.0).and_then(|block| StartStrings::parse(&block)).unwrap_or_default()
    }
}

/// The kernel lists itself as process 0, which to `kill` and `getpgid` means the caller.
fn listed(filter: PidFilter, value: u32) -> impl Iterator<Item = ProcessId> {
    sys::pids(filter, value).into_iter().filter(|&pid| pid != 0).map(|pid| ProcessId(pid as i32))
}

fn text_in(field: &[c_char]) -> OsString {
    OsString::from_vec(field.iter().map(|&letter| letter as u8).take_while(|&byte| byte != 0).collect())
}
