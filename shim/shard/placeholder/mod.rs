//! Placeholders: files that stand in for what a shard does not build, so that the build gets to the shard's own files.
//!
//! A build can archive, strip and copy a placeholder, but cannot mistake it for the real thing. Its code ends any
//! process that loads it, and its date of 1980 makes every build tool replace it, even after a shard was killed.
//!
//! Every placeholder contains a `mark`. When the shard ends, `sweep` finds the files that contain the mark, and uses
//! the `journal` to put back what they have replaced. Until then, a library that the shard installs is a placeholder.

mod archive;
mod file;
mod flow;
mod incomplete;
pub mod journal;
mod kind;
pub mod linkage;
mod mark;
mod on_demand;
mod search;
pub mod sweep;
mod template;
mod windows;

pub use self::file::Placeholders;
pub use self::flow::{Carrier, Flow};
pub use self::incomplete::Incomplete;
pub use self::journal::Journal;
pub use self::kind::PlaceholderKind;
pub use self::on_demand::OnDemand;
pub use self::windows::running_program;
