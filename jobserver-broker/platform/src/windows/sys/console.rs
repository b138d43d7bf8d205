//! The console, the standard handles, and this process's command line.

use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle};
use std::ptr::null_mut;
use std::slice;
use std::sync::OnceLock;

use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS};
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Environment::GetCommandLineW;
use windows_sys::core::BOOL;

use super::check;

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtCompareObjects(one: HANDLE, other: HANDLE) -> NTSTATUS;
}

static LISTENER: OnceLock<fn(bool)> = OnceLock::new();

unsafe extern "system" fn on_event(event: u32) -> BOOL {
    LISTENER.get().iter().for_each(|listener| listener([CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event)));
    1
}

/// From now on the console's events do not end this process. `listener` is called on a thread of its own, and
/// told whether it was a key. Otherwise the console is closing, and the process ends when `listener` returns.
pub fn listen(listener: fn(bool)) -> io::Result<()> {
    // SAFETY: the handler has no needs.
    LISTENER.set(listener).map_or(Ok(()), |()| check(unsafe { SetConsoleCtrlHandler(Some(on_event), 1) }))
}

/// The columns and rows of a console that obeys escape sequences.
pub fn window_size(stream: BorrowedHandle<'_>) -> Option<(usize, usize)> {
    let (raw, mut mode, mut screen) = (stream.as_raw_handle(), 0, CONSOLE_SCREEN_BUFFER_INFO::default());
    // SAFETY: see the module.
    unsafe {
        check(GetConsoleMode(raw, &mut mode) & GetConsoleScreenBufferInfo(raw, &mut screen)).ok()?;
    }
    let window = Some(screen.srWindow).filter(|_| mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING != 0)?;
    Some((
        (window.Right - window.Left + 1).try_into().ok()?,
        (window.Bottom - window.Top + 1).try_into().ok()?,
    ))
}

/// Whether a console gives its input line by line, as it does unless an editor or the like has taken it.
pub fn reads_lines(input: BorrowedHandle<'_>) -> bool {
    let mut mode = ENABLE_LINE_INPUT;
    // SAFETY: see the module.
    unsafe { GetConsoleMode(input.as_raw_handle(), &mut mode) };
    mode & ENABLE_LINE_INPUT != 0
}

/// Writes the bytes as they are. The standard library would refuse a console any that are not UTF-8.
pub fn write(stream: BorrowedHandle<'_>, bytes: &[u8]) -> io::Result<usize> {
    let (length, mut written) = (bytes.len().min(1 << 20) as u32, 0);
    // SAFETY: a standard handle is one on which a write waits until it is done.
    check(unsafe { WriteFile(stream.as_raw_handle(), bytes.as_ptr(), length, &mut written, null_mut()) })?;
    Ok(written as usize)
}

/// Whether one handle is the other, or a copy of it.
pub fn are_one(one: BorrowedHandle<'_>, other: BorrowedHandle<'_>) -> bool {
    // SAFETY: see the module.
    unsafe { NtCompareObjects(one.as_raw_handle(), other.as_raw_handle()) == 0 }
}

pub fn command_line() -> &'static [u16] {
    // SAFETY: the text ends in a zero, and is the system's for as long as the process lives.
    unsafe {
        let line = GetCommandLineW();
        slice::from_raw_parts(line, (0..).take_while(|&at| *line.add(at) != 0).count())
    }
}
