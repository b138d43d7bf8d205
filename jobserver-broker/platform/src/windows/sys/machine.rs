//! The machine's memory, page files, processors, clock, name and code page.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::ptr::null_mut;
use std::time::Duration;

use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar};
use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::SystemInformation::*;
use windows_sys::Win32::System::Threading::{ALL_PROCESSOR_GROUPS, GetActiveProcessorCount};

use super::{check, size, wide};

#[link(name = "advapi32", kind = "raw-dylib")]
unsafe extern "system" {
    fn RegGetValueW(
        key: isize,
        path: *const u16,
        name: *const u16,
        allowed_types: u32,
        found_type: *mut u32,
        data: *mut u16,
        size: *mut u32,
    ) -> u32;
}

const HKEY_LOCAL_MACHINE: isize = 0x8000_0002_u32 as i32 as isize;
const RRF_RT_REG_MULTI_SZ: u32 = 0x20;

pub fn memory() -> Option<MEMORYSTATUSEX> {
    let mut status = MEMORYSTATUSEX { dwLength: size::<MEMORYSTATUSEX>(), ..Default::default() };
    // SAFETY: only the usual conditions in `sys/mod.rs` apply.
    check(unsafe { GlobalMemoryStatusEx(&mut status) }).ok().map(|()| status)
}

/// The registry's setting for each page file, one on each line.
pub fn page_file_settings() -> Option<String> {
    let (path, name) =
        (wide(r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management"), wide("PagingFiles"));
    let mut text = [0u16; 2048];
    let mut size = size_of_val(&text) as u32;
    // SAFETY: the buffer has room for `size` bytes.
    let error = unsafe {
        let (path, name) = (path.as_ptr(), name.as_ptr());
        RegGetValueW(
            HKEY_LOCAL_MACHINE,
            path,
            name,
            RRF_RT_REG_MULTI_SZ,
            null_mut(),
            text.as_mut_ptr(),
            &mut size,
        )
    };
    (error == 0).then(|| String::from_utf16_lossy(&text[..size as usize / 2]).replace('\0', "\n"))
}

/// The size of a drive and its free space, in bytes.
pub fn disk_space(drive: char) -> Option<(u64, u64)> {
    let (root, mut size, mut free) = (wide(format!("{drive}:\\")), 0, 0);
    // SAFETY: the figure that is not wanted may be null.
    check(unsafe { GetDiskFreeSpaceExW(root.as_ptr(), null_mut(), &mut size, &mut free) })
        .ok()
        .map(|()| (size, free))
}

/// The letter of the drive that Windows is on.
pub fn system_drive() -> Option<char> {
    let mut path = [0; 260];
    // SAFETY: the buffer has that much room.
    unsafe { GetSystemWindowsDirectoryW(path.as_mut_ptr(), path.len() as u32) };
    char::from_u32(path[0].into()).filter(char::is_ascii_alphabetic)
}

/// The processors of all groups. A group has at most 64.
pub fn processors() -> u32 {
    // SAFETY: the call takes an integer.
    unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) }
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
