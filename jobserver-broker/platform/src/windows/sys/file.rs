//! What the standard library does not tell of a file, and locks that leave a file readable.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::{check, has_code, wide};

/// The numbers of its volume, and of the file on it.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    let mut facts = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: see the module.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) })?;
    Ok((
        facts.dwVolumeSerialNumber.into(),
        u64::from(facts.nFileIndexHigh) << 32 | u64::from(facts.nFileIndexLow),
    ))
}

/// The path in names of at most eight and three letters, as in `C:\PROGRA~1`, where its volume keeps those.
pub fn short_name(path: &Path) -> Option<PathBuf> {
    let mut short = [0; 1024];
    // SAFETY: the buffer has that much room.
    let length = unsafe { GetShortPathNameW(wide(path).as_ptr(), short.as_mut_ptr(), short.len() as u32) };
    Some(OsString::from_wide(short.get(..length as usize).filter(|it| !it.is_empty())?).into())
}

pub fn is_pipe(file: &File) -> bool {
    // SAFETY: see the module.
    unsafe { GetFileType(file.as_raw_handle()) == FILE_TYPE_PIPE }
}

pub fn is_on_disk(file: &File) -> bool {
    // SAFETY: see the module.
    unsafe { GetFileType(file.as_raw_handle()) == FILE_TYPE_DISK }
}

/// Nobody else can read the bytes that are locked, so it locks one that is far past any file's end.
pub fn try_lock(file: &File, is_exclusive: bool) -> Result<(), TryLockError> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    let flags = LOCKFILE_FAIL_IMMEDIATELY | if is_exclusive { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
    // SAFETY: the request is over when the call returns.
    check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) }).map_err(|error| {
        if has_code(&error, ERROR_LOCK_VIOLATION) {
            TryLockError::WouldBlock
        } else {
            TryLockError::Error(error)
        }
    })
}
