//! Handing objects from a shard to the assembly.
//!
//! `handover` stores an object through `ccache`, as a *parcel*, together with a record of its `inputs`. A shard's
//! `delivery` is its parcels and the `manifest` that lists them.
//!
//! The assembly reuses an object only if all of these are as the shard had them:
//!
//! - the source, the compiler's version and the flags, without directories, depfiles and `--threads` (`key`);
//! - every file that the compile read or ran, and the absence of those that it missed (`access_log`, `inputs`);
//! - the preprocessor's result, for the host and for each GPU architecture (`preprocessed`);
//! - the paths that are compiled into the code (`paths`).
//!
//! `reasons` names each way in which that can fail.

pub mod access_log;
pub mod ccache;
mod compile;
pub mod delivery;
pub mod handover;
mod inputs;
mod key;
pub mod manifest;
mod paths;
mod preprocessed;
mod reasons;

pub use self::ccache::{Ccache, ObjectStore, copy_parcel};
pub use self::compile::ShardCompile;
pub use self::delivery::Delivery;
pub use self::key::{CompileKey, PortableCompile};
pub use self::manifest::{Manifest, ManifestHeader, ShardedUnit};
pub use self::paths::TemporaryTrees;
