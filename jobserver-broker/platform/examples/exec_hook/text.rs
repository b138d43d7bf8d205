//! Putting C strings together without `malloc`.

use core::ffi::CStr;

/// Room for any path, or for a variable whose value is one.
pub struct PathText([u8; 4096 + 32]);

impl PathText {
    pub const fn new() -> Self {
        Self([0; _])
    }

    /// Replaces the text with these `parts`. `None` if they do not fit.
    pub fn join(&mut self, parts: &[&[u8]]) -> Option<&CStr> {
        join(&mut self.0, parts.iter().flat_map(|part| part.iter().copied()))
    }

    pub fn get(&self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(&self.0).ok()
    }
}

/// Writes `bytes` into `room` as a C string. `None` if they do not fit.
pub fn join(room: &mut [u8], bytes: impl Iterator<Item = u8>) -> Option<&CStr> {
    let mut places = room.iter_mut();
    for byte in bytes.chain([0]) {
        *places.next()? = byte;
    }
    CStr::from_bytes_until_nul(room).ok()
}
