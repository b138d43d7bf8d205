//! Job objects. The children of a process in a job are in that job too, and jobs can be nested.

use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_ALREADY_EXISTS, ERROR_MORE_DATA};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::SystemServices::{JOB_OBJECT_QUERY, JOB_OBJECT_SET_ATTRIBUTES};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::{check, has_code, owned, size, wide};

pub struct JobObject(OwnedHandle);

pub fn this_process() -> BorrowedHandle<'static> {
    // SAFETY: this handle is a constant, which is never closed.
    unsafe { BorrowedHandle::borrow_raw(GetCurrentProcess()) }
}

impl JobObject {
    /// A job that its processes may leave.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the attributes and the name may be null.
        let job = Self(owned(unsafe { CreateJobObjectW(null(), null()) })?);
        job.set_rules(true, false).map(|()| job)
    }

    /// Fails if there is a job of that name already.
    pub fn named(name: &str) -> io::Result<Self> {
        let name = wide(name);
        // SAFETY: the attributes may be null.
        let job = Self(owned(unsafe { CreateJobObjectW(null(), name.as_ptr()) })?);
        let outcome = io::Error::last_os_error();
        if has_code(&outcome, ERROR_ALREADY_EXISTS) { Err(outcome) } else { Ok(job) }
    }

    /// Opens another process's job, to list it or to set its rules.
    pub fn open(name: &str) -> io::Result<Self> {
        let rights = JOB_OBJECT_QUERY | JOB_OBJECT_SET_ATTRIBUTES;
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        owned(unsafe { OpenJobObjectW(rights, 0, wide(name).as_ptr()) }).map(Self)
    }

    /// Sets whether a new process `may_leave` the job if its parent asks for that, and whether the job's processes
    /// are killed when its last handle is closed, as it is when this process dies.
    pub fn set_rules(&self, may_leave: bool, kills_on_close: bool) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = if may_leave { JOB_OBJECT_LIMIT_BREAKAWAY_OK } else { 0 }
            | if kills_on_close { JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE } else { 0 };
        let (class, length) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        check(unsafe {
            SetInformationJobObject(self.0.as_raw_handle(), class, (&raw const limits).cast(), length)
        })
    }

    pub fn add(&self, process: BorrowedHandle<'_>) -> io::Result<()> {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        check(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.as_raw_handle()) })
    }

    pub fn process_ids(&self) -> Vec<u32> {
        let mut list = vec![0usize; 64];
        loop {
            let (raw, length) = (self.0.as_raw_handle(), size_of_val(&list[..]) as u32);
            let start = list.as_mut_ptr().cast::<JOBOBJECT_BASIC_PROCESS_ID_LIST>();
            // SAFETY: the buffer is aligned for the list's header, whose count says how many ids were written.
            unsafe {
                match check(QueryInformationJobObject(
                    raw,
                    JobObjectBasicProcessIdList,
                    start.cast(),
                    length,
                    null_mut(),
                )) {
                    Err(error) if has_code(&error, ERROR_MORE_DATA) => list.resize(2 * list.len(), 0),
                    Err(_) => return Vec::new(),
                    Ok(()) => {
                        let ids = (&raw const (*start).ProcessIdList).cast::<usize>();
                        return (0..(*start).NumberOfProcessIdsInList as usize)
                            .map(|at| *ids.add(at) as u32)
                            .collect();
                    }
                }
            }
        }
    }

    /// The peak committed memory of the job's largest process, in bytes.
    pub fn largest_process(&self) -> u64 {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let (class, length) =
            (JobObjectExtendedLimitInformation, size::<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>());
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe {
            QueryInformationJobObject(
                self.0.as_raw_handle(),
                class,
                (&raw mut limits).cast(),
                length,
                null_mut(),
            )
        };
        limits.PeakProcessMemoryUsed as u64
    }

    /// The processor time of all processes that have been in the job.
    pub fn processor_time(&self) -> Duration {
        let mut totals = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (class, length) = (JobObjectBasicAccountingInformation, size_of_val(&totals) as u32);
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe {
            QueryInformationJobObject(
                self.0.as_raw_handle(),
                class,
                (&raw mut totals).cast(),
                length,
                null_mut(),
            )
        };
        // Windows counts in units of 100 ns.
        Duration::from_micros((totals.TotalUserTime + totals.TotalKernelTime) as u64 / 10)
    }

    pub fn terminate(&self, code: u32) {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), code) };
    }
}
