//! Passing descriptors, and inotify.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::{io, mem};

use nix::errno::Errno;

/// Sends `bytes` in one message, with up to two `files`.
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut part = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let (mut control, files) = ([0_u64; 4], &files[..files.len().min(2)]);
    // SAFETY: `control` has room for a header and two descriptors, and every buffer outlives the call.
    unsafe {
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        if !files.is_empty() {
            let size = size_of_val(files) as u32;
            (message.msg_control, message.msg_controllen) =
                (control.as_mut_ptr().cast(), libc::CMSG_SPACE(size) as _);
            let header = libc::CMSG_FIRSTHDR(&message);
            ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            (*header).cmsg_len = libc::CMSG_LEN(size) as _;
            libc::CMSG_DATA(header).copy_from(files.as_ptr().cast(), size as usize);
        }
        Ok(Errno::result(libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL)).map(drop)?)
    }
}

/// An inotify instance that never blocks.
pub fn inotify() -> io::Result<File> {
    // SAFETY: the call returns a new descriptor that nothing else owns.
    unsafe {
        Ok(File::from_raw_fd(Errno::result(libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK))?))
    }
}

/// Asks for one event when anybody reads the file that this process has open as `file`. Returns the watch's id.
pub fn watch_for_a_read(inotify: &File, file: RawFd) -> io::Result<i32> {
    let (path, events) = (CString::new(format!("/proc/self/fd/{file}"))?, libc::IN_ACCESS | libc::IN_ONESHOT);
    // SAFETY: the path is a C string.
    Ok(Errno::result(unsafe { libc::inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), events) })?)
}
