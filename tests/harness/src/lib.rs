//! What the end-to-end tests share: a scratch project, the real tools, and a way to run commands.

mod outcome;
mod project;
pub mod seeds;
mod standin;
pub mod tools;

pub use outcome::Outcome;
pub use project::{Project, Running, wait_until};
pub use standin::Found;

/// A new [`Project`] that runs the `ramjob` binary under test.
#[macro_export]
macro_rules! project {
    () => {
        $crate::Project::new(env!("CARGO_BIN_EXE_ramjob"))
    };
}
