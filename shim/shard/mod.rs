//! Splitting a build across machines. Each machine runs the whole build command as one *shard*, and compiles only its
//! share of the files. A last run, the *assembly* (`--assemble`), builds everything and reuses the shards' objects.
//!
//! - `plan` decides which shard compiles which file.
//! - `placeholder` writes stand-ins for the files of other shards, and removes the stand-ins afterwards.
//! - `store` hands objects from a shard to the assembly, and proves that they are safe to reuse.
//! - `shared` is how the processes of one build, on one machine, talk to each other.
//! - `run` ties these into a build, and has the entry points.
//!
//! Only a command that makes one object from one C, C++, CUDA or HIP source is sharded, and only if a shim sees the
//! command. Every shard runs the other commands.

pub mod build_size;
mod placeholder;
pub mod plan;
mod run;
mod shared;
mod store;
mod text;

pub use self::placeholder::running_program;
pub use self::run::{
    after_command, after_run, before_run, build_on_demand, compile, inherit, note_interrupt,
};
pub use self::store::copy_parcel;
