//! The machine's memory, clock, name and code page.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::time::Duration;

use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::SystemInformation::*;

use super::{check, size};

pub fn memory() -> Option<MEMORYSTATUSEX> {
    let mut status = MEMORYSTATUSEX { dwLength: size::<MEMORYSTATUSEX>(), ..Default::default() };
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    check(unsafe { GlobalMemoryStatusEx(&mut status) }).ok().map(|()| status)
}

pub fn uptime() -> Duration {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { (QueryPerformanceCounter(&mut ticks), QueryPerformanceFrequency(&mut per_second)) };
    Duration::from_nanos((i128::from(ticks) * 1_000_000_000 / i128::from(per_second)) as u64)
}

/// The machine's name. `COMPUTERNAME` is not used, since it is missing from a cleaned environment.
pub fn host_name() -> OsString {
    let (mut name, mut length) = ([0; 256], 256);
    // SAFETY: the buffer has room for `length` units.
    let outcome =
        check(unsafe { GetComputerNameExW(ComputerNameDnsHostname, name.as_mut_ptr(), &mut length) });
    outcome.map(|()| OsString::from_wide(&name[..length as usize])).unwrap_or_default()
}

/// The major version, the minor version and the build. `GetVersionEx` would give those of Windows 8.
pub fn version() -> [u32; 3] {
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        fn RtlGetVersion(version: *mut OSVERSIONINFOW) -> i32;
    }
    let mut version = OSVERSIONINFOW { dwOSVersionInfoSize: size::<OSVERSIONINFOW>(), ..Default::default() };
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    unsafe { RtlGetVersion(&mut version) };
    [version.dwMajorVersion, version.dwMinorVersion, version.dwBuildNumber]
}

/// Decodes text in the system's ANSI code page, which programs use that do not support Unicode.
pub fn decode_ansi(bytes: &[u8]) -> OsString {
    let (mut units, length) = (vec![0; bytes.len()], bytes.len() as i32);
    // SAFETY: both buffers have that length, and no byte gives more than one unit.
    let made = unsafe { MultiByteToWideChar(CP_ACP, 0, bytes.as_ptr(), length, units.as_mut_ptr(), length) };
    OsString::from_wide(&units[..made as usize])
}
