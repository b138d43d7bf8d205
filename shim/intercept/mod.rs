//! What ramjob does when it is started in place of a compiler or a build tool, or in front of one.
//!
//! `hooked` and `launcher` work out which tool is meant, and hand the call to `compiler` or `build_tool`.

mod build_tool;
mod compiler;
mod hooked;
mod launcher;

pub use self::hooked::run as hooked;
pub use self::launcher::{launch, shim};
