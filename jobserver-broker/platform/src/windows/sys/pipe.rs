//! Named pipes with overlapped I/O. An anonymous pipe cannot be waited for together with other handles.

use std::cell::{Cell, UnsafeCell};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::{self, null_mut};
use std::time::{Duration, Instant};

use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::IO::*;
use windows_sys::Win32::System::Pipes::*;
use windows_sys::core::BOOL;

use super::security::OwnerOnly;
use super::sync::{self, ManualEvent};
use super::{check, has_code, owned, size, wide};

/// A pipe's buffer size in each direction.
const CAPACITY: u32 = 128 << 10;
/// How long a client waits for a free end of the server's, in all and at a time.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
const BUSY_WAIT_MS: u32 = 100;
/// The state of a pipe whose other end has been closed.
const FILE_PIPE_CLOSING_STATE: u32 = 4;

/// One end of a pipe.
pub struct PipeEnd {
    handle: OwnedHandle,
    /// A request that is left pending, and completes when there is something to read or a client to accept. Its
    /// event gives the pipe a handle to wait for, as `poll` would on Unix.
    standing: Operation,
}

/// One overlapped request. While it is pending, Windows may write to `block` at any time.
struct Operation {
    block: Box<UnsafeCell<OVERLAPPED>>,
    done: ManualEvent,
    is_open: Cell<bool>,
}

// SAFETY: the block's one pointer is the handle of `done`, which any thread may use.
unsafe impl Send for Operation {}

impl Operation {
    fn new() -> io::Result<Self> {
        Ok(Self { block: Box::default(), done: ManualEvent::new()?, is_open: Cell::new(false) })
    }

    /// Starts a request with `call`, and returns `true` if it is pending. [`Self::end`] must then follow.
    fn begin(&self, call: impl FnOnce(*mut OVERLAPPED) -> BOOL) -> io::Result<bool> {
        // SAFETY: no request is open, so nothing else uses the block.
        unsafe {
            *self.block.get() = OVERLAPPED { hEvent: self.done.handle().as_raw_handle(), ..mem::zeroed() }
        };
        let outcome = check(call(self.block.get()));
        self.is_open.set(outcome.as_ref().is_err_and(|error| has_code(error, ERROR_IO_PENDING)));
        if self.is_open.get() { Ok(true) } else { outcome.map(|()| false) }
    }

    /// Waits for the request, and returns how many bytes it has moved. With `cancels`, a pending request is
    /// cancelled first.
    fn end(&self, pipe: &OwnedHandle, cancels: bool) -> io::Result<usize> {
        let mut moved = 0;
        // SAFETY: the block is that of a request on this pipe.
        unsafe {
            if self.is_open.replace(false) && cancels {
                CancelIoEx(pipe.as_raw_handle(), self.block.get());
            }
            check(GetOverlappedResult(pipe.as_raw_handle(), self.block.get(), &mut moved, 1))?;
        }
        Ok(moved as usize)
    }
}

impl PipeEnd {
    /// Creates a server's end, to which only this user can connect, and only from this machine. With `is_first`,
    /// this fails if a pipe of that name exists already.
    pub fn create(name: &str, is_first: bool) -> io::Result<OwnedHandle> {
        let first = if is_first { FILE_FLAG_FIRST_PIPE_INSTANCE } else { 0 };
        let (access, mode) = (OwnerOnly::new()?, PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | first);
        let (kind, most) = (PIPE_TYPE_BYTE | PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES);
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        owned(unsafe {
            CreateNamedPipeW(
                wide(name).as_ptr(),
                mode,
                kind,
                most,
                CAPACITY,
                CAPACITY,
                0,
                &access.attributes(),
            )
        })
    }

    /// Opens a client's end. Fails with `ResourceBusy` if all of the server's ends stay busy.
    pub fn connect(name: &str) -> io::Result<OwnedHandle> {
        let mut options = File::options();
        // The server may identify the client, but not impersonate it.
        options.read(true).write(true).security_qos_flags(SECURITY_IDENTIFICATION);
        let began = Instant::now();
        while began.elapsed() < BUSY_PATIENCE {
            match options.custom_flags(FILE_FLAG_OVERLAPPED).open(name) {
                // SAFETY: only the usual conditions in `sys/mod.rs` apply.
                Err(error) if has_code(&error, ERROR_PIPE_BUSY) => unsafe {
                    WaitNamedPipeW(wide(name).as_ptr(), BUSY_WAIT_MS);
                },
                opened => return opened.map(Into::into),
            }
        }
        Err(io::Error::new(ErrorKind::ResourceBusy, "it accepts no more connections"))
    }

    /// `handle` is from [`Self::create`] or [`Self::connect`].
    pub fn new(handle: OwnedHandle) -> io::Result<Self> {
        Ok(Self { handle, standing: Operation::new()? })
    }

    /// A handle that is signalled once a client has come to a server's end, even one that has gone again.
    pub fn client_has_come(&self) -> BorrowedHandle<'_> {
        // SAFETY: `drop` ends the request before its block is freed.
        self.stand(|block| unsafe { ConnectNamedPipe(self.raw(), block) })
    }

    /// A handle that is signalled once there is something to read, or the other end has been closed.
    pub fn is_readable(&self) -> BorrowedHandle<'_> {
        if self.standing.is_open.get() && sync::is_signalled(self.standing.done.handle()) {
            self.withdraw();
        }
        // SAFETY: `drop` ends the request before its block is freed. A read of zero bytes completes when data has
        // come, and takes none of it.
        self.stand(|block| unsafe { ReadFile(self.raw(), ptr::dangling_mut(), 0, null_mut(), block) })
    }

    /// Makes `request` the standing request unless one is pending, and returns its event. A request that completes
    /// or fails at once leaves the event signalled.
    fn stand(&self, request: impl FnOnce(*mut OVERLAPPED) -> BOOL) -> BorrowedHandle<'_> {
        if !self.standing.is_open.get() && !self.standing.begin(request).unwrap_or(false) {
            self.standing.done.set();
        }
        self.standing.done.handle()
    }

    /// Cancels the standing request, if it is pending.
    pub fn withdraw(&self) {
        if self.standing.is_open.get() {
            let _ = self.standing.end(&self.handle, true);
        }
    }

    /// Reads the bytes that are waiting. Returns 0 if the other end is closed, and fails with `WouldBlock` if the
    /// pipe is empty.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut waiting = 0;
        // SAFETY: only the count of waiting bytes is asked for.
        match check(unsafe { PeekNamedPipe(self.raw(), null_mut(), 0, null_mut(), &mut waiting, null_mut()) })
        {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(0),
            Ok(()) if waiting == 0 => return Err(ErrorKind::WouldBlock.into()),
            peeked => peeked?,
        }
        self.withdraw();
        let length = buffer.len().min(waiting as usize) as u32;
        // SAFETY: the request ends before the buffer is given back.
        self.standing
            .begin(|block| unsafe { ReadFile(self.raw(), buffer.as_mut_ptr(), length, null_mut(), block) })?;
        self.standing.end(&self.handle, false)
    }

    /// Writes all of `bytes`. If the pipe is full, this blocks with `may_wait`, and otherwise fails.
    pub fn write_all(&self, bytes: &[u8], may_wait: bool) -> io::Result<()> {
        let (write, length) = (Operation::new()?, u32::try_from(bytes.len()).map_err(io::Error::other)?);
        // SAFETY: the request ends before the bytes are given back.
        write.begin(|block| unsafe { WriteFile(self.raw(), bytes.as_ptr(), length, null_mut(), block) })?;
        write.end(&self.handle, !may_wait).map(drop)
    }

    /// The id of the process at the other end.
    pub fn peer(&self, is_server: bool) -> io::Result<u32> {
        let ask = if is_server { GetNamedPipeClientProcessId } else { GetNamedPipeServerProcessId };
        let mut pid = 0;
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        check(unsafe { ask(self.raw(), &mut pid) }).map(|()| pid)
    }

    pub fn handle(&self) -> BorrowedHandle<'_> {
        self.handle.as_handle()
    }

    fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The state of a pipe. `None` if `handle` is not a pipe.
fn pipe_info(handle: BorrowedHandle<'_>) -> Option<FILE_PIPE_LOCAL_INFORMATION> {
    let (mut status, mut pipe_info) = (IO_STATUS_BLOCK::default(), FILE_PIPE_LOCAL_INFORMATION::default());
    let (raw, length) = (handle.as_raw_handle(), size::<FILE_PIPE_LOCAL_INFORMATION>());
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    let outcome = unsafe {
        NtQueryInformationFile(
            raw,
            &mut status,
            (&raw mut pipe_info).cast(),
            length,
            FilePipeLocalInformation,
        )
    };
    (outcome >= 0).then_some(pipe_info)
}

/// Whether `handle` is a pipe whose other end has been closed.
pub fn has_lost_its_peer(handle: BorrowedHandle<'_>) -> bool {
    pipe_info(handle).is_some_and(|pipe| pipe.NamedPipeState == FILE_PIPE_CLOSING_STATE)
}

/// An upper bound on a pipe's capacity, in bytes.
pub fn capacity(handle: BorrowedHandle<'_>) -> Option<usize> {
    pipe_info(handle).map(|pipe| pipe.InboundQuota as usize + pipe.OutboundQuota as usize)
}
