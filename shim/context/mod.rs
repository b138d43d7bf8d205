//! What a ramjob process knows of its surroundings: the build that it is part of, the processes above it, the
//! exec hook, and the tools in PATH.

mod build_tool;
pub mod callers;
pub mod ceiling;
mod dash_j;
pub mod hook;
pub mod lineage;
pub mod makeflags;
pub mod naming;
pub mod nesting;
mod place;
pub mod queries;
mod scratch;
pub mod search;
mod session;
mod shared_files;
pub mod shims;
pub mod variables;
pub mod width_limits;

pub use self::build_tool::BuildTool;
pub use self::callers::{Anchor, BuildCallers, Caller};
pub use self::dash_j::{DashJ, Jobs};
pub use self::hook::{Hook, NoHook};
pub use self::makeflags::{JobserverOffer, Makeflags};
pub use self::place::Place;
pub use self::scratch::Scratch;
pub use self::session::Session;
pub use self::shared_files::{SharedList, SharedMap};
pub use self::shims::layout::Shims;
pub use self::variables::Variables;
