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

/// It stays set until it is reset.
pub struct Flag(OwnedHandle);

impl Flag {
    pub fn new() -> io::Result<Self> {
        // SAFETY: it may have no attributes and no name.
        owned(unsafe { CreateEventW(null(), 1, 0, null()) }).map(Self)
    }

    pub fn set(&self) {
        // SAFETY: see the module.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub fn reset(&self) {
        // SAFETY: see the module.
        unsafe { ResetEvent(self.0.as_raw_handle()) };
    }

    pub fn handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

/// The place of the first of `handles` that is signalled within `timeout`. The system's ticks are 16 ms apart.
pub fn first_signalled(handles: &[BorrowedHandle<'_>], timeout: Option<Duration>) -> Option<usize> {
    let millis =
        timeout.map_or(INFINITE, |it| it.as_micros().div_ceil(1000).min(INFINITE as u128 - 1) as u32);
    // SAFETY: a `BorrowedHandle` is laid out as a raw one.
    let outcome = unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr().cast(), 0, millis) };
    Some(outcome as usize).filter(|&at| at < handles.len())
}

pub fn is_signalled(handle: BorrowedHandle<'_>) -> bool {
    first_signalled(&[handle], Some(Duration::ZERO)).is_some()
}

/// A handle that is signalled after `delay`, between the system's ticks too. Windows has these from 2018 on.
pub fn precise_timer(delay: Duration) -> io::Result<OwnedHandle> {
    let flags = CREATE_WAITABLE_TIMER_MANUAL_RESET | CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
    // A time that counts from now is negative, in units of 100 ns.
    let due = -((delay.as_nanos() / 100) as i64);
    // SAFETY: it may have no attributes, name or callback.
    unsafe {
        let timer = owned(CreateWaitableTimerExW(null(), null(), flags, TIMER_ALL_ACCESS))?;
        check(SetWaitableTimer(timer.as_raw_handle(), &due, 0, None, null(), 0)).map(|()| timer)
    }
}

pub struct Semaphore(OwnedHandle);

impl Semaphore {
    /// An empty one, which only this user's processes can open by its `name`.
    pub fn create(name: &str) -> io::Result<Self> {
        let access = OwnerOnly::new()?;
        // SAFETY: see the module.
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
