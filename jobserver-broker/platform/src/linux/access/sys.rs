//! seccomp's user notifications, which block a system call until a listener has answered it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use nix::errno::Errno;
use nix::sys::prctl;

/// The `ioctl` requests of a listener, which are the same on x86-64 and 64-bit Arm.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const SET_FLAGS: u32 = 0x4008_2104;
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, from Linux 6.6. The caller and the listener take turns on one core, which
/// is several times faster.
const WAKE_UP_IN_TURN: libc::c_ulong = 1;

/// This processor's `AUDIT_ARCH_*` number. The filter lets calls of any other architecture pass, since that numbers
/// its system calls differently.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else {
    None
};

/// Installs a filter that intercepts `calls`, for this thread and for every thread and process that it starts.
/// Returns the listener. The filter cannot be removed, and once every copy of the listener is closed, the calls
/// fail.
pub fn intercept(calls: &[libc::c_long]) -> io::Result<OwnedFd> {
    let architecture = ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?;
    let instruction = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |value, if_equal: usize, if_not: usize| {
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, if_equal as u8, if_not as u8)
    };
    let mut instructions = vec![
        load(mem::offset_of!(libc::seccomp_data, arch)),
        skip(architecture, 0, calls.len() + 1),
        load(mem::offset_of!(libc::seccomp_data, nr)),
    ];
    instructions.extend(calls.iter().enumerate().map(|(at, &call)| skip(call as u32, calls.len() - at, 0)));
    let verdicts = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
    instructions.extend(verdicts.map(|verdict| instruction(libc::BPF_RET | libc::BPF_K, verdict, 0, 0)));
    let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };

    // Without the second flag, older kernels slow down every filtered process to guard against Spectre.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies the program, whose instructions outlive the call.
    let install_with = |flags: libc::c_ulong| {
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    };
    // From Linux 5.19 on, a signal need not interrupt a call that the listener is working on.
    let install = || match install_with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => install_with(flags),
        other => other,
    };
    let listener = match install() {
        // Without CAP_SYS_ADMIN, a filter needs `no_new_privs`, which disables set-user-ID programs.
        Err(Errno::EACCES) => prctl::set_no_new_privs().and_then(|()| install()),
        other => other,
    }?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
    // SAFETY: this request takes a number, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, WAKE_UP_IN_TURN) };
    Ok(listener)
}

/// Receives the next intercepted call. Fails if a signal has interrupted that call meanwhile.
pub fn receive(listener: BorrowedFd<'_>) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the structure contains only numbers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request's number states the structure's size, and the kernel writes no more.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), RECEIVE as _, &mut call) }).map(|_| call)
}

/// Lets the call `id` continue, or makes it fail with `error`.
pub fn answer(listener: BorrowedFd<'_>, id: u64, error: Option<Errno>) -> nix::Result<()> {
    let flags = if error.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
    let mut answer =
        libc::seccomp_notif_resp { id, val: 0, error: -error.map_or(0, |error| error as i32), flags };
    // SAFETY: the kernel only reads the structure, whose size the request's number states.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &mut answer) }).map(drop)
}
