//! The part of the interface that Linux and macOS share.
//!
//! Two modules supply what differs between the two systems:
//! - `os::dialect` has small operations that both systems support, but through different calls or constants.
//! - `means` has the mechanisms that are built differently. It is `linux/extensions` on Linux, and `unix/posix` on
//!   macOS.
//!
//! Linux uses `unix/posix` too in this crate's unit tests and under the `posix` feature. That is how macOS's code
//! is tested without a Mac.

pub mod contain;
pub mod events;
pub mod exit;
pub mod files;
pub mod ipc;
#[cfg(any(target_os = "macos", feature = "posix", test))]
pub mod posix;
pub mod process;
pub mod sys;
pub mod system;
pub mod terminal;
pub mod tokens;
mod witness;

#[cfg(any(target_os = "macos", feature = "posix", test))]
pub use posix as means;

#[cfg(not(any(target_os = "macos", feature = "posix", test)))]
pub use crate::linux::extensions as means;
