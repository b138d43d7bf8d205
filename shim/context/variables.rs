//! The private environment variables through which the processes of one build share facts.
//! docs/architecture.md lists them, together with those of the hook and of a shard.

use std::ffi::OsString;

/// Set for a task that has a grant, to its shim's pid. A shim that inherits this variable asks for no grant.
pub use jobserver_broker::brokering::GRANT_VARIABLE as INSIDE;

/// Variables to set for a command.
pub type Variables = Vec<(&'static str, OsString)>;

/// Every private variable begins with this.
pub const PREFIX: &str = "_RAMJOB_";
/// The build's `Session`, as JSON.
pub const SESSION: &str = "_RAMJOB_SESSION";
/// The path of this build's ramjob, for the scripts and plugins that call it.
pub const LAUNCHER: &str = "_RAMJOB_LAUNCHER";
/// A copy of the `MAX_JOBS` that ramjob itself has exported. While the two are equal, `MAX_JOBS` is no
/// ceiling.
pub const OWN_MAX_JOBS: &str = "_RAMJOB_MAX_JOBS";
/// Marks the jobserver in `MAKEFLAGS` as ramjob's: a word for who may use it, a space, and its
/// `--jobserver-auth`.
pub const JOBSERVER: &str = "_RAMJOB_JOBSERVER";
/// Set for a compiler whose steps get shims: the socket on which the compiler's shim waits for those.
pub const STEPS: &str = "_RAMJOB_STEPS";
/// Set for ctest: the shortest time limit among its tests, in seconds. The supervisor reads this from ctest's
/// process when it adopts a test.
pub const TEST_LIMIT: &str = "_RAMJOB_TEST_LIMIT";
