//! Who this process's user is, and objects that only that user may open.

use std::os::windows::io::{AsRawHandle, BorrowedHandle};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::{io, slice};

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::*;
use windows_sys::Win32::Security::*;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::{check, owned, size, wide};

/// The user's security identifier, as in `S-1-5-21-…`. Empty if the system does not tell.
pub fn user() -> &'static str {
    static USER: OnceLock<String> = OnceLock::new();
    USER.get_or_init(|| read_user().unwrap_or_default())
}

fn read_user() -> io::Result<String> {
    let (mut token, mut buffer, mut length) = (null_mut(), [0usize; 32], 0);
    // SAFETY: the buffer is aligned for a `TOKEN_USER`, and has room for the longest identifier behind it.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let (token, room) = (owned(token)?, size_of_val(&buffer) as u32);
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            buffer.as_mut_ptr().cast(),
            room,
            &mut length,
        ))?;
        sid_to_string((*buffer.as_ptr().cast::<TOKEN_USER>()).User.Sid)
    }
}

/// # Safety
/// `sid` must point to a security identifier.
unsafe fn sid_to_string(sid: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the call allocates a string that ends in a zero, which its caller must free.
    unsafe {
        check(ConvertSidToStringSidW(sid, &mut text))?;
        let length = (0..).take_while(|&at| *text.add(at) != 0).count();
        let spelt = String::from_utf16_lossy(slice::from_raw_parts(text, length));
        LocalFree(text.cast());
        Ok(spelt)
    }
}

/// Whether this user owns the pipe. Another user cannot create a pipe with this user as its owner.
pub fn is_own(pipe: BorrowedHandle<'_>) -> bool {
    let (mut owner, mut descriptor, none) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the owner points into the descriptor, which is freed after its last use.
    unsafe {
        let (handle, wanted) = (pipe.as_raw_handle(), OWNER_SECURITY_INFORMATION);
        let error = GetSecurityInfo(
            handle,
            SE_KERNEL_OBJECT,
            wanted,
            &mut owner,
            null_mut(),
            none,
            none,
            &mut descriptor,
        );
        let is_own = error == 0 && sid_to_string(owner).is_ok_and(|owner| owner == user());
        LocalFree(descriptor);
        is_own
    }
}

/// A security descriptor that makes this user an object's owner, and denies all other users access.
pub struct OwnerOnly(PSECURITY_DESCRIPTOR);

impl OwnerOnly {
    pub fn new() -> io::Result<Self> {
        let (rules, mut made) = (wide(format!("O:{0}D:P(A;OICI;GA;;;{0})", user())), null_mut());
        // SAFETY: the descriptor's size need not be asked for.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                rules.as_ptr(),
                SDDL_REVISION_1,
                &mut made,
                null_mut(),
            )
        })?;
        Ok(Self(made))
    }

    /// The attributes point into `self`, and are valid only while it lives.
    pub(super) fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size::<SECURITY_ATTRIBUTES>(),
            lpSecurityDescriptor: self.0,
            bInheritHandle: 0,
        }
    }
}

impl Drop for OwnerOnly {
    fn drop(&mut self) {
        // SAFETY: Windows has allocated the descriptor, for its caller to free.
        unsafe { LocalFree(self.0) };
    }
}
