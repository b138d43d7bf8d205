//! Splitting a build across machines. Each shard compiles its part, and `--assemble` puts them together.
//!
//! `plan` decides who compiles what. `store` hands objects from one machine to another. `placeholder` stands
//! in for the files of other shards. `run` ties those into a build, and is the way in.
//!
//! The processes of one sharded build keep what they share in one directory, called `shared` throughout.

pub mod build_size;
mod placeholder;
pub mod plan;
mod run;
mod store;
mod text;

pub use self::placeholder::running_program;
pub use self::run::{after_command, after_run, before_run, build_on_demand, compile, inherit};
pub use self::store::copy_parcel;

/// The variable that holds the shared directory within a sharded build. It is empty for compiles that must
/// really run.
const SHARED_VARIABLE: &str = "_RAMJOB_SHARED";
