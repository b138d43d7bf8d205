//! Standing in for what a shard does not build, so that the build goes on to the shard's own files.

mod file;
mod flow;
mod incomplete;
pub mod journal;
pub mod linkage;
mod on_demand;
mod search;
pub mod sweep;
mod windows;

pub use self::file::{OUTPUTS, PlaceholderKind, Placeholders};
pub use self::flow::{Carrier, Flow};
pub use self::incomplete::Incomplete;
pub use self::journal::Journal;
pub use self::on_demand::OnDemand;
pub use self::windows::running_program;
