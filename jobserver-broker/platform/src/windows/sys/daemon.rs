//! Starting a daemon: a process that outlives this one, and inherits none of its handles by accident.
//!
//! `std::process::Command` gives a child every inheritable handle. A daemon would then keep a build tool's pipe
//! open, and the tool would wait for the daemon to exit.

use std::ffi::OsStr;
use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Threading::*;

use super::{check, owned, size, wide};

pub struct Daemon<'a> {
    pub program: &'a Path,
    pub command_line: &'a OsStr,
    /// The environment, as `NAME=VALUE` sorted by name. With `None` the daemon inherits this process's.
    pub variables: Option<Vec<String>>,
    /// The only handle that the daemon inherits, as its standard input.
    pub input: Option<BorrowedHandle<'a>>,
}

impl Daemon<'_> {
    /// Starts the daemon in its program's directory, with no console, and outside this process's jobs if they allow
    /// that.
    pub fn start(&self) -> io::Result<OwnedHandle> {
        self.start_with(CREATE_BREAKAWAY_FROM_JOB).or_else(|_| self.start_with(0))
    }

    fn start_with(&self, more_flags: u32) -> io::Result<OwnedHandle> {
        let flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP | CREATE_UNICODE_ENVIRONMENT | more_flags;
        let (program, mut line) = (wide(self.program), wide(self.command_line));
        let dir = wide(self.program.parent().unwrap_or(self.program));
        let variables = self.variables.as_ref().map(|variables| wide(variables.join("\0") + "\0"));
        let input = self.input.map_or(null_mut(), |input| input.as_raw_handle());
        let (mut startup, mut started) = (STARTUPINFOEXW::default(), PROCESS_INFORMATION::default());
        let mut room = [0usize; 32];
        (startup.StartupInfo.cb, startup.StartupInfo.dwFlags) =
            (size::<STARTUPINFOEXW>(), STARTF_USESTDHANDLES);
        (startup.StartupInfo.hStdInput, startup.lpAttributeList) = (input, room.as_mut_ptr().cast());
        // SAFETY: the attribute list is told the size of its buffer. It points to `input`, and is deleted before
        // that.
        unsafe {
            let list = startup.lpAttributeList;
            check(InitializeProcThreadAttributeList(list, 1, 0, &mut size_of_val(&room)))?;
            let inherits = !input.is_null() && {
                let (kind, handles) = (PROC_THREAD_ATTRIBUTE_HANDLE_LIST as usize, (&raw const input).cast());
                SetHandleInformation(input, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
                UpdateProcThreadAttribute(list, 0, kind, handles, size_of::<HANDLE>(), null_mut(), null())
                    != 0
            };
            let outcome = check(CreateProcessW(
                program.as_ptr(),
                line.as_mut_ptr(),
                null(),
                null(),
                inherits.into(),
                flags | EXTENDED_STARTUPINFO_PRESENT,
                variables.as_ref().map_or(null(), |variables| variables.as_ptr().cast()),
                dir.as_ptr(),
                &startup.StartupInfo,
                &mut started,
            ));
            DeleteProcThreadAttributeList(list);
            outcome?;
        }
        owned(started.hThread).and(owned(started.hProcess))
    }
}
