//! Linux's own system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// Opens a pidfd: a handle that refers to one process even after its id is reused. Fails before Linux 5.3.
pub fn pidfd_open(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes integers, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// The wait status of a process that its parent has reaped. `None` before Linux 6.15, which does not keep it.
pub fn pidfd_exit_status(pidfd: &OwnedFd) -> Option<i32> {
    /// The start of the kernel's `pidfd_info`.
    #[repr(C)]
    struct PidfdInfo {
        mask: u64,
        ids: [u32; 13],
        exit_code: i32,
    }
    const GET_INFO: u32 = 0xC040_FF0B;
    const EXIT: u64 = 1 << 3;
    let mut info = PidfdInfo { mask: EXIT, ids: [0; 13], exit_code: 0 };
    // SAFETY: the descriptor is open, and the kernel writes only the size of `info`, which the request encodes.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO as _, &raw mut info) };
    (result == 0 && info.mask & EXIT != 0).then_some(info.exit_code)
}

pub fn signal_thread(process: Pid, thread: Pid, signal: Signal) {
    // SAFETY: the call takes integers.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal as i32) };
}

/// Creates a file that exists only in memory. This is a raw system call, because the oldest glibc that ramjob's
/// wheels support has no `memfd_create`.
pub(super) fn memory_file() -> io::Result<OwnedFd> {
    memory_file_with(0)
}

/// A [`memory_file`] that may be run, also where `vm.memfd_noexec` is 1. It fails where that is 2.
pub(super) fn runnable_memory_file() -> io::Result<OwnedFd> {
    // Linux before 6.3 has neither the flag nor the setting.
    memory_file_with(libc::MFD_EXEC).or_else(|error| match error.raw_os_error() {
        Some(libc::EINVAL) => memory_file(),
        _ => Err(error),
    })
}

fn memory_file_with(flags: libc::c_uint) -> io::Result<OwnedFd> {
    // SAFETY: the name ends in a zero byte, and the call returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(
            libc::SYS_memfd_create,
            c"ramjob".as_ptr(),
            libc::MFD_CLOEXEC | flags,
        ))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Gives this process's freed memory back to the system. glibc otherwise keeps all that lies below a block in use.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes an integer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Whether the kernel has sent a signal, as it does for a key on the terminal. Async-signal-safe.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL
}

/// Marks all descriptors but the standard three close-on-exec. Returns `false` before Linux 5.11, which cannot do
/// that in one call. Async-signal-safe.
pub fn close_others_at_exec() -> bool {
    // SAFETY: the call takes integers, and closes nothing yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 }
}

pub(super) fn epoll_create() -> io::Result<OwnedFd> {
    // SAFETY: the call returns a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)) }
}

pub(super) fn epoll_add(epoll: &OwnedFd, member: BorrowedFd<'_>, key: u64) -> io::Result<()> {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: key };
    // SAFETY: both descriptors are open, and the kernel only reads the event.
    let result =
        unsafe { libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, member.as_raw_fd(), &mut event) };
    Ok(Errno::result(result).map(drop)?)
}

/// The keys of up to `most` members that are ready. Never blocks.
pub(super) fn epoll_ready(epoll: &OwnedFd, most: usize) -> Vec<u64> {
    let mut events = Vec::<libc::epoll_event>::with_capacity(most);
    // SAFETY: there is room for `most` events, and the call returns how many it has written.
    unsafe {
        let count = libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), most as libc::c_int, 0);
        events.set_len(count.max(0) as usize);
    }
    events.iter().map(|event| event.u64).collect()
}
