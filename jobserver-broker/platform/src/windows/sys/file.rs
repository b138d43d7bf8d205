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

/// The serial number of the file's volume, and the file's index on that volume.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    let mut metadata = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut metadata) })?;
    Ok((
        metadata.dwVolumeSerialNumber.into(),
        u64::from(metadata.nFileIndexHigh) << 32 | u64::from(metadata.nFileIndexLow),
    ))
}

/// The 8.3 form of a path, such as `C:\PROGRA~1`. A volume that keeps no short names returns the long ones.
pub fn short_name(path: &Path) -> Option<PathBuf> {
    let mut short = [0; 1024];
    // SAFETY: the buffer has that much room.
    let length = unsafe { GetShortPathNameW(wide(path).as_ptr(), short.as_mut_ptr(), short.len() as u32) };
    Some(OsString::from_wide(short.get(..length as usize).filter(|units| !units.is_empty())?).into())
}

pub fn is_pipe(file: &File) -> bool {
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { GetFileType(file.as_raw_handle()) == FILE_TYPE_PIPE }
}

pub fn is_on_disk(file: &File) -> bool {
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { GetFileType(file.as_raw_handle()) == FILE_TYPE_DISK }
}

/// Locks a file without blocking. On Windows, other processes cannot read a locked range. So the range is one byte
/// far past the end of any file, which makes the lock advisory.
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
