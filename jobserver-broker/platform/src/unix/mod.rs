//! The part of the interface that is the same on Linux and on macOS.
//!
//! Two modules supply what differs. Each system's `dialect` has what both can do, but by other calls. `means`
//! has what Linux does with extensions of its own, and macOS with plain POSIX. So that this second way is
//! tested, Linux takes it too in this crate's unit tests, and under the `posix` feature.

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

#[cfg(any(target_os = "macos", feature = "posix", test))]
pub use posix as means;

#[cfg(not(any(target_os = "macos", feature = "posix", test)))]
pub use crate::linux::extensions as means;
