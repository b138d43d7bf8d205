//! What the binary does when it is called as a compiler or a build tool, or is put in front of one.

mod build_tool;
mod compiler;
pub mod gpu_step;
mod hooked;
mod launcher;

pub use self::hooked::run as hooked;
pub use self::launcher::{launch, shim};
