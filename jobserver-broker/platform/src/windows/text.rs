//! Command-line words and paths as bytes. On Windows those bytes are UTF-8.

use std::ffi::{OsStr, OsString};

use super::sys::machine;

pub trait OsStrExt {
    /// Converts the bytes up to the first that is not valid UTF-8, and drops the rest.
    fn from_bytes(bytes: &[u8]) -> &Self;
    fn as_bytes(&self) -> &[u8];
}

impl OsStrExt for OsStr {
    fn from_bytes(bytes: &[u8]) -> &Self {
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_ref()
    }

    fn as_bytes(&self) -> &[u8] {
        self.as_encoded_bytes()
    }
}

pub trait OsStringExt {
    /// Bytes that are not UTF-8 are taken to be in the system's code page.
    fn from_vec(bytes: Vec<u8>) -> Self;
    fn into_vec(self) -> Vec<u8>;
}

impl OsStringExt for OsString {
    fn from_vec(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|other| machine::decode_ansi(other.as_bytes()), Self::from)
    }

    fn into_vec(self) -> Vec<u8> {
        self.into_encoded_bytes()
    }
}
