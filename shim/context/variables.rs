//! The private environment variables by which the processes of one build tell each other things.
//! docs/architecture.md lists them, with those of the hook and of a shard.

use std::ffi::OsString;

pub use jobserver_broker::brokering::GRANT_VARIABLE as INSIDE;

/// Variables to set for a command.
pub type Variables = Vec<(&'static str, OsString)>;

/// Every private variable begins with this.
pub const PREFIX: &str = "_RAMJOB_";
/// The build's `Session`, as JSON.
pub const SESSION: &str = "_RAMJOB_SESSION";
/// The path of this build's ramjob, for scripts that call it.
pub const LAUNCHER: &str = "_RAMJOB_LAUNCHER";
/// A copy of the `MAX_JOBS` that ramjob itself exported, which shows that no person chose that number.
pub const OWN_MAX_JOBS: &str = "_RAMJOB_MAX_JOBS";
