//! Standing in for what a shard does not build, so that the build goes on to the shard's own files.

mod file;
pub mod linkage;
mod on_demand;
pub mod sweep;
mod windows;

pub use self::file::{OUTPUTS, PlaceholderKind, Placeholders};
pub use self::on_demand::OnDemand;
pub use self::sweep::Incomplete;
pub use self::windows::running_program;
