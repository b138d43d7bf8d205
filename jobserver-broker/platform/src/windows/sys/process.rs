//! Inspecting other processes, and pausing or terminating them.

use std::ffi::{OsString, c_void};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::Duration;

use windows_sys::Wdk::System::SystemInformation::{NtQuerySystemInformation, SystemProcessInformation};
use windows_sys::Wdk::System::Threading::*;
use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Storage::FileSystem::SYNCHRONIZE;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::JobObjects::IsProcessInJob;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::System::WindowsProgramming::{SYSTEM_PROCESS_INFORMATION, SYSTEM_THREAD_INFORMATION};

use super::{check, owned, size};

// Microsoft does not document these, but its own tools rely on them.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> NTSTATUS;
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// The values of `ThreadState` for a thread that is ready, running, or next to run.
const BUSY_STATES: [u32; 3] = [1, 2, 3];
// Where the times lie among the undocumented bytes of `SYSTEM_PROCESS_INFORMATION`.
const CREATE_TIME_IN_RESERVED: usize = 24;
const USER_TIME_IN_RESERVED: usize = 32;
const KERNEL_TIME_IN_RESERVED: usize = 40;
const LONGEST_PATH: usize = 1 << 15;
const LARGEST_ENVIRONMENT: usize = 16 << 20;

// Offsets in a 64-bit process's PEB and `RTL_USER_PROCESS_PARAMETERS`. A 32-bit process has 64-bit copies of both.
const PARAMETERS_IN_PEB: usize = 0x20;
const WORKING_DIR_IN_PARAMETERS: usize = 0x38;
const COMMAND_LINE_IN_PARAMETERS: usize = 0x70;
const ENVIRONMENT_IN_PARAMETERS: usize = 0x80;
const ENVIRONMENT_SIZE_IN_PARAMETERS: usize = 0x3F0;
const _: () = assert!(usize::BITS == 64, "ramjob needs a 64-bit Windows");

/// A row of the system's list of processes.
pub struct ListedProcess {
    pub pid: u32,
    pub parent: u32,
    /// In the units of [`ProcessHandle::started`].
    pub started: u64,
    /// Wine has this right only here. Its `GetProcessTimes` gives the caller's own time for any process.
    pub cpu_time: Duration,
    pub threads: u32,
    pub busy_threads: u32,
}

impl ListedProcess {
    /// Whether this process lives, and is old enough to be the parent of `other`. One that has exited may stay in
    /// the list, with no threads.
    pub fn may_have_started(&self, other: &Self) -> bool {
        self.threads > 0 && self.started <= other.started
    }
}

pub fn list() -> Vec<ListedProcess> {
    let (mut buffer, mut needed, mut rows) = (Vec::<u64>::new(), 512 << 10, Vec::new());
    loop {
        // More processes may start before the next try.
        buffer.reserve(needed as usize / size_of::<u64>() * 2);
        let (start, room) = (buffer.as_mut_ptr().cast(), (buffer.capacity() * size_of::<u64>()) as u32);
        // SAFETY: the buffer has that much room.
        match unsafe { NtQuerySystemInformation(SystemProcessInformation, start, room, &mut needed) } {
            STATUS_INFO_LENGTH_MISMATCH => needed = needed.max(room),
            0.. => break,
            _ => return rows,
        }
    }
    let mut next = buffer.as_ptr().cast::<SYSTEM_PROCESS_INFORMATION>();
    // SAFETY: the system has written a chain of such entries, each followed by its threads.
    unsafe {
        loop {
            let (entry, threads) = (next.read_unaligned(), next.add(1).cast::<SYSTEM_THREAD_INFORMATION>());
            let is_busy = |&at: &usize| BUSY_STATES.contains(&threads.add(at).read_unaligned().ThreadState);
            let time =
                |at: usize| entry.Reserved1[at..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
            rows.push(ListedProcess {
                pid: entry.UniqueProcessId as u32,
                parent: entry.Reserved2 as u32,
                started: time(CREATE_TIME_IN_RESERVED),
                cpu_time: Duration::from_nanos(
                    (time(USER_TIME_IN_RESERVED) + time(KERNEL_TIME_IN_RESERVED)) * 100,
                ),
                threads: entry.NumberOfThreads,
                busy_threads: (0..entry.NumberOfThreads as usize).filter(is_busy).count() as u32,
            });
            if entry.NextEntryOffset == 0 {
                return rows;
            }
            next = next.byte_add(entry.NextEntryOffset as usize);
        }
    }
}

/// A handle to a process. While the handle is open, Windows does not reuse the process's id.
pub struct ProcessHandle(OwnedHandle);

/// What a process is opened for. Only the rights for that are requested, since a request for more may be refused.
#[derive(Clone, Copy)]
pub enum Purpose {
    Look,
    ReadMemory,
    Control,
}

impl ProcessHandle {
    pub fn open(pid: u32, purpose: Purpose) -> Option<Self> {
        let more = match purpose {
            Purpose::Look => 0,
            Purpose::ReadMemory => PROCESS_VM_READ,
            Purpose::Control => PROCESS_SUSPEND_RESUME | PROCESS_TERMINATE | PROCESS_QUERY_INFORMATION,
        };
        // SAFETY: the call takes integers.
        owned(unsafe { OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | SYNCHRONIZE | more, 0, pid) })
            .ok()
            .map(Self)
    }

    /// The handle, which is signalled once the process has exited.
    pub fn handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }

    /// The process's start time in units of 100 ns.
    pub fn started(&self) -> Option<u64> {
        let [mut started, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        check(unsafe { GetProcessTimes(self.raw(), &mut started, &mut ended, &mut kernel, &mut user) })
            .ok()?;
        Some(u64::from(started.dwHighDateTime) << 32 | u64::from(started.dwLowDateTime))
    }

    /// The id of the process's parent. The parent may have exited, and another process may have the id now.
    pub fn parent(&self) -> Option<u32> {
        self.basics().map(|basics| basics.InheritedFromUniqueProcessId as u32)
    }

    /// `true` also if the system does not tell.
    pub fn may_be_in_a_job(&self) -> bool {
        let mut is_in = 0;
        // SAFETY: a null job stands for any job.
        unsafe { IsProcessInJob(self.raw(), null_mut(), &mut is_in) == 0 || is_in != 0 }
    }

    /// The process's priority class, on the scale of `nice`.
    pub fn nice(&self) -> Option<i32> {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        match unsafe { GetPriorityClass(self.raw()) } {
            IDLE_PRIORITY_CLASS => Some(19),
            BELOW_NORMAL_PRIORITY_CLASS => Some(10),
            NORMAL_PRIORITY_CLASS => Some(0),
            ABOVE_NORMAL_PRIORITY_CLASS => Some(-5),
            HIGH_PRIORITY_CLASS | REALTIME_PRIORITY_CLASS => Some(-15),
            _ => None,
        }
    }

    pub fn program(&self) -> Option<PathBuf> {
        [MAX_PATH as usize, LONGEST_PATH].into_iter().find_map(|room| {
            let (mut path, mut length) = (vec![0; room], room as u32);
            // SAFETY: the buffer has room for `length` units.
            check(unsafe { QueryFullProcessImageNameW(self.raw(), 0, path.as_mut_ptr(), &mut length) })
                .ok()?;
            Some(OsString::from_wide(&path[..length as usize]).into())
        })
    }

    /// The process's private committed memory in bytes, touched or not.
    pub fn committed(&self) -> u64 {
        let mut counters = PROCESS_MEMORY_COUNTERS::default();
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { K32GetProcessMemoryInfo(self.raw(), &mut counters, size::<PROCESS_MEMORY_COUNTERS>()) };
        counters.PagefileUsage as u64
    }

    pub fn bytes_read_or_written(&self) -> u64 {
        let mut counters = IO_COUNTERS::default();
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { GetProcessIoCounters(self.raw(), &mut counters) };
        counters.ReadTransferCount + counters.WriteTransferCount
    }

    pub fn command_line(&self) -> Option<Vec<u16>> {
        self.text_at(self.parameters()? + COMMAND_LINE_IN_PARAMETERS)
    }

    pub fn working_dir(&self) -> Option<Vec<u16>> {
        self.text_at(self.parameters()? + WORKING_DIR_IN_PARAMETERS)
    }

    /// The process's current environment block, in which each variable ends in a zero.
    pub fn environment(&self) -> Option<Vec<u16>> {
        let parameters = self.parameters()?;
        let length = self.number_at(parameters + ENVIRONMENT_SIZE_IN_PARAMETERS)?.min(LARGEST_ENVIRONMENT);
        self.read(self.number_at(parameters + ENVIRONMENT_IN_PARAMETERS)?, length / size_of::<u16>())
    }

    pub fn pause(&self) {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { NtSuspendProcess(self.raw()) };
    }

    pub fn exit_code(&self) -> Option<u32> {
        let mut code = 0;
        // SAFETY: the handle is open, and `code` outlives the call.
        (unsafe { GetExitCodeProcess(self.raw(), &mut code) } != 0).then_some(code)
    }

    pub fn terminate(&self, code: u32) {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { TerminateProcess(self.raw(), code) };
    }

    fn basics(&self) -> Option<PROCESS_BASIC_INFORMATION> {
        let (mut basics, length) =
            (PROCESS_BASIC_INFORMATION::default(), size::<PROCESS_BASIC_INFORMATION>());
        let into = (&raw mut basics).cast();
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        (unsafe { NtQueryInformationProcess(self.raw(), ProcessBasicInformation, into, length, null_mut()) }
            >= 0)
            .then_some(basics)
    }

    fn parameters(&self) -> Option<usize> {
        self.number_at(self.basics()?.PebBaseAddress as usize + PARAMETERS_IN_PEB)
    }

    /// Reads a `UNICODE_STRING`, which has its length in bytes at offset 0, and the address of its text at offset
    /// 8.
    fn text_at(&self, address: usize) -> Option<Vec<u16>> {
        let length = self.read(address, 1)?[0];
        self.read(self.number_at(address + 8)?, usize::from(length) / size_of::<u16>())
    }

    fn number_at(&self, address: usize) -> Option<usize> {
        Some(self.read(address, 4)?.iter().rev().fold(0, |high, &unit| high << 16 | usize::from(unit)))
    }

    fn read(&self, address: usize, count: usize) -> Option<Vec<u16>> {
        let mut units = vec![0u16; count];
        let (into, length) = (units.as_mut_ptr().cast(), size_of_val(&units[..]));
        // SAFETY: the address is the other process's, and the system checks it.
        check(unsafe { ReadProcessMemory(self.raw(), address as *const c_void, into, length, null_mut()) })
            .ok()?;
        Some(units)
    }

    fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// Undoes one [`ProcessHandle::pause`], or starts a process that was created with `CREATE_SUSPENDED`.
pub fn resume(process: BorrowedHandle<'_>) -> io::Result<()> {
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    match unsafe { NtResumeProcess(process.as_raw_handle()) } {
        0.. => Ok(()),
        status => Err(io::Error::other(format!("NtResumeProcess has failed with status {status:#x}"))),
    }
}
