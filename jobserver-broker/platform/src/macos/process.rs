//! One process, as libproc shows it.

use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{proc_bsdinfo, proc_taskinfo, proc_vnodepathinfo};

use super::figures::StartStrings;
use super::files;
use super::sys::{self, PidFilter};
use crate::bytes::Bytes;
use crate::identity::{Attention, Process, ProcessId, ProcessInfo, WorkDone};
use crate::unix::means;
pub use crate::unix::process::ExitWatch;

impl ProcessId {
    /// Every process that can be seen.
    pub fn all() -> impl Iterator<Item = Self> {
        listed(PidFilter::All, 0)
    }

    /// `None` once the process has exited, even if it is still a zombie, and for another user's process.
    pub fn info(self) -> Option<ProcessInfo> {
        self.kernel_info().map(means::named)
    }

    /// Like [`Self::info`], but with the kernel's own name for the process.
    pub(crate) fn kernel_info(self) -> Option<ProcessInfo> {
        let facts = sys::facts::<proc_bsdinfo>(self.0)
            .filter(|facts| self.0 > 0 && facts.pbi_status != libc::SZOMB)?;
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

    /// The process's physical footprint, as in Activity Monitor's Memory column. That is its own pages, whether
    /// resident, compressed or swapped out, and its page tables.
    pub fn memory(self) -> Bytes {
        // A zombie keeps its last figure until it is reaped, although its memory is free.
        let usage = sys::resource_usage(self.0).filter(|usage| usage.ri_proc_exit_abstime == 0);
        Bytes(usage.map_or(0, |usage| usage.ri_phys_footprint))
    }

    /// Whether a signal has stopped the process.
    pub fn is_stopped(self) -> bool {
        sys::facts::<proc_bsdinfo>(self.0).is_some_and(|facts| facts.pbi_status == libc::SSTOP)
    }

    pub fn working_dir(self) -> Option<PathBuf> {
        let path = text_in(sys::facts::<proc_vnodepathinfo>(self.0)?.pvi_cdir.vip_path.as_flattened());
        (!path.is_empty()).then(|| path.into())
    }

    /// The binary that the process runs. For a script, that is the interpreter.
    pub fn program(self) -> Option<PathBuf> {
        sys::program(self.0)
    }

    pub fn runs_this_program(self) -> bool {
        self.program().is_some_and(|program| files::is_this_program(&program))
    }

    /// Whether the process has a socket open, other than as a standard stream.
    pub fn has_connection(self) -> bool {
        let is_socket = |kind| kind == libc::PROX_FDTYPE_SOCKET as u32;
        sys::descriptors(self.0)
            .iter()
            .any(|file| file.proc_fd > libc::STDERR_FILENO && is_socket(file.proc_fdtype))
    }

    /// Never [`Attention::Interactive`], since ramjob does not inspect other processes' files on macOS.
    pub fn attention(self) -> Attention {
        match sys::facts::<proc_bsdinfo>(self.0) {
            Some(facts) if facts.pbi_pgid == facts.e_tpgid => Attention::Foreground,
            _ => Attention::Unattended,
        }
    }

    /// macOS counts only the bytes that reach a disk. Any other reading or writing still shows in the CPU time.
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

    /// How many threads the process has, and how many of them are running or ready to run.
    pub(crate) fn thread_counts(self) -> (u32, u32) {
        sys::facts::<proc_taskinfo>(self.0)
            .map_or((0, 0), |task| (task.pti_threadnum as u32, task.pti_numrunning as u32))
    }

    fn start_strings(self) -> StartStrings {
        sys::start_strings(self.0).and_then(|block| StartStrings::parse(&block)).unwrap_or_default()
    }
}

/// The processes that match a filter. Process 0, the kernel, is left out, since to `kill` and `getpgid` that id
/// means the caller.
fn listed(filter: PidFilter, value: u32) -> impl Iterator<Item = ProcessId> {
    sys::pids(filter, value).into_iter().filter(|&pid| pid != 0).map(|pid| ProcessId(pid as i32))
}

fn text_in(field: &[c_char]) -> OsString {
    OsString::from_vec(field.iter().map(|&letter| letter as u8).take_while(|&byte| byte != 0).collect())
}
