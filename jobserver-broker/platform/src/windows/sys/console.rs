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
    if let Some(listener) = LISTENER.get() {
        listener([CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event));
    }
    1
}

/// From now on, console events call `listener` instead of ending this process. `listener` runs on a thread of its
/// own. Its argument is `true` for Ctrl-C or Ctrl-Break. It is `false` if the console is closing, and the process
/// then ends when `listener` returns.
pub fn listen(listener: fn(bool)) -> io::Result<()> {
    // SAFETY: `on_event` may be called at any time, on any thread.
    LISTENER.set(listener).map_or(Ok(()), |()| check(unsafe { SetConsoleCtrlHandler(Some(on_event), 1) }))
}

/// The columns and rows of a console that obeys escape sequences.
pub fn window_size(stream: BorrowedHandle<'_>) -> Option<(usize, usize)> {
    let (raw, mut mode, mut screen) = (stream.as_raw_handle(), 0, CONSOLE_SCREEN_BUFFER_INFO::default());
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe {
        check(GetConsoleMode(raw, &mut mode) & GetConsoleScreenBufferInfo(raw, &mut screen)).ok()?;
    }
    let window = Some(screen.srWindow).filter(|_| mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING != 0)?;
    Some((
        (window.Right - window.Left + 1).try_into().ok()?,
        (window.Bottom - window.Top + 1).try_into().ok()?,
    ))
}

/// Whether a console is in line mode, as it is unless an editor or a pager has taken it over.
pub fn reads_lines(input: BorrowedHandle<'_>) -> bool {
    let mut mode = ENABLE_LINE_INPUT;
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { GetConsoleMode(input.as_raw_handle(), &mut mode) };
    mode & ENABLE_LINE_INPUT != 0
}

/// Writes the bytes unchanged. The standard library refuses to write bytes that are not UTF-8 to a console.
pub fn write(stream: BorrowedHandle<'_>, bytes: &[u8]) -> io::Result<usize> {
    let (length, mut written) = (bytes.len().min(1 << 20) as u32, 0);
    // SAFETY: a standard handle is synchronous, so the write is over when the call returns.
    check(unsafe { WriteFile(stream.as_raw_handle(), bytes.as_ptr(), length, &mut written, null_mut()) })?;
    Ok(written as usize)
}

/// Whether two handles refer to the same kernel object.
pub fn are_same_object(one: BorrowedHandle<'_>, other: BorrowedHandle<'_>) -> bool {
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { NtCompareObjects(one.as_raw_handle(), other.as_raw_handle()) == 0 }
}

pub fn command_line() -> &'static [u16] {
    // SAFETY: the text ends in a zero, and is the system's for as long as the process lives.
    unsafe {
        let line = GetCommandLineW();
        slice::from_raw_parts(line, (0..).take_while(|&at| *line.add(at) != 0).count())
    }
}
