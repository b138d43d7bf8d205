//! seccomp's user notifications, which hold a system call until another thread has seen it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use nix::errno::Errno;
use nix::sys::prctl;

/// The same on x86-64 and 64-bit Arm.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const SET_FLAGS: u32 = 0x4008_2104;
/// The caller and the listener take turns on one core, which is several times faster. It needs Linux 6.6.
const WAKE_UP_IN_TURN: libc::c_ulong = 1;

/// As the kernel's audit code numbers this processor. Another one numbers its system calls differently.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else {
    None
};

/// Holds each of `calls` that this thread makes from now on, or any thread or process that it starts.
/// That cannot be undone. Once every copy of the returned listener is closed, the calls fail.
pub fn hold(calls: &[libc::c_long]) -> io::Result<OwnedFd> {
    let architecture = ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?;
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |value, if_equal: usize, if_not: usize| {
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, if_equal as u8, if_not as u8)
    };
    let mut steps = vec![
        load(mem::offset_of!(libc::seccomp_data, arch)),
        skip(architecture, 0, calls.len() + 1),
        load(mem::offset_of!(libc::seccomp_data, nr)),
    ];
    steps.extend(calls.iter().enumerate().map(|(at, &call)| skip(call as u32, calls.len() - at, 0)));
    let verdicts = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
    steps.extend(verdicts.map(|verdict| step(libc::BPF_RET | libc::BPF_K, verdict, 0, 0)));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };

    // Without the second flag, older kernels slow down every filtered process to guard against Spectre.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies the program, whose steps outlive the call.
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
        // An ordinary user must first give up set-user-ID programs.
        Err(Errno::EACCES) => prctl::set_no_new_privs().and_then(|()| install()),
        other => other,
    }?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
    // SAFETY: this request takes a number, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, WAKE_UP_IN_TURN) };
    Ok(listener)
}

/// The next call that is held. It fails if a signal has interrupted that call meanwhile.
pub fn receive(listener: BorrowedFd<'_>) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the structure holds only numbers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request's number states the structure's size, and the kernel writes no more.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), RECEIVE as _, &mut call) }).map(|_| call)
}

/// Lets a call go on, or fails it with `error`.
pub fn answer(listener: BorrowedFd<'_>, id: u64, error: Option<Errno>) -> nix::Result<()> {
    let flags = if error.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
    let mut answer =
        libc::seccomp_notif_resp { id, val: 0, error: -error.map_or(0, |error| error as i32), flags };
    // SAFETY: the kernel only reads the structure, whose size the request's number states.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &mut answer) }).map(drop)
}
