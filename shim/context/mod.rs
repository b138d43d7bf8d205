//! What a ramjob process knows of its surroundings: the settings, the build that it is part of, and PATH.

pub mod callers;
pub mod ceiling;
pub mod environment;
pub mod gpu_hooks;
pub mod hook;
pub mod lineage;
pub mod narrowing;
pub mod nesting;
pub mod package;
pub mod queries;
mod scratch;
pub mod search;
pub mod session;
pub mod settings;
mod shared_files;
pub mod shims;

pub use self::callers::{Anchor, BuildCallers, Caller};
pub use self::environment::Variables;
pub use self::hook::{Hook, NoHook};
pub use self::session::Session;
pub use self::settings::{Layer, Settings};
pub use self::shared_files::{SharedList, SharedMap};
pub use self::shims::Shims;
