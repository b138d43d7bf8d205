//! Events, semaphores, and waiting for handles.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::System::SystemServices::MAXIMUM_WAIT_OBJECTS;
use windows_sys::Win32::System::Threading::*;

use super::security::OwnerOnly;
use super::{check, owned, wide};

/// The most handles that one call can wait for.
pub const MOST_HANDLES: usize = MAXIMUM_WAIT_OBJECTS as usize;

/// An event object that stays signalled until it is reset.
pub struct ManualEvent(OwnedHandle);

impl ManualEvent {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the attributes and the name may be null.
        owned(unsafe { CreateEventW(null(), 1, 0, null()) }).map(Self)
    }

    pub fn set(&self) {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub fn reset(&self) {
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        unsafe { ResetEvent(self.0.as_raw_handle()) };
    }

    pub fn handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

/// Waits for `handles`, and returns the index of the first that is signalled, or `None` after `timeout`. The
/// timeout is only as precise as the system's tick of 16 ms.
pub fn first_signalled(handles: &[BorrowedHandle<'_>], timeout: Option<Duration>) -> Option<usize> {
    let millis = timeout
        .map_or(INFINITE, |timeout| timeout.as_micros().div_ceil(1000).min(INFINITE as u128 - 1) as u32);
    // SAFETY: a `BorrowedHandle` is laid out as a raw one.
    let outcome = unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr().cast(), 0, millis) };
    Some(outcome as usize).filter(|&at| at < handles.len())
}

pub fn is_signalled(handle: BorrowedHandle<'_>) -> bool {
    first_signalled(&[handle], Some(Duration::ZERO)).is_some()
}

/// A timer that is signalled after `delay`, even between the system's ticks. Fails before Windows 10 version 1803.
pub fn precise_timer(delay: Duration) -> io::Result<OwnedHandle> {
    let flags = CREATE_WAITABLE_TIMER_MANUAL_RESET | CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
    // A relative time is given as a negative number, in units of 100 ns.
    let due = -((delay.as_nanos() / 100) as i64);
    // SAFETY: the attributes, the name and the callback may be null.
    unsafe {
        let timer = owned(CreateWaitableTimerExW(null(), null(), flags, TIMER_ALL_ACCESS))?;
        check(SetWaitableTimer(timer.as_raw_handle(), &due, 0, None, null(), 0)).map(|()| timer)
    }
}

pub struct Semaphore(OwnedHandle);

impl Semaphore {
    /// Creates a semaphore with a count of zero, which only this user's processes can open by its `name`.
    pub fn create(name: &str) -> io::Result<Self> {
        let access = OwnerOnly::new()?;
        // SAFETY: only the usual conditions in `sys/mod.rs` apply.
        owned(unsafe { CreateSemaphoreW(&access.attributes(), 0, i32::MAX, wide(name).as_ptr()) }).map(Self)
    }

    pub fn release(&self, count: u32) -> io::Result<()> {
        // SAFETY: the earlier count need not be asked for.
        check(unsafe { ReleaseSemaphore(self.0.as_raw_handle(), count as i32, null_mut()) })
    }

    pub fn try_acquire(&self) -> bool {
        is_signalled(self.0.as_handle())
    }
}
