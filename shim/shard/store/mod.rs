//! Handing objects from a shard to the machine that assembles.
//!
//! A `compile` is filed in `ccache` under its `key`, with its `inputs`: the files in its `access_log`, a digest
//! of its `preprocessed` text, and the `paths` that it holds. It is reused only where all of those match. A shard's
//! `delivery` is its objects and their `manifest`.

pub mod access_log;
pub mod ccache;
mod compile;
pub mod delivery;
mod inputs;
mod key;
pub mod manifest;
mod paths;
mod preprocessed;

pub use self::ccache::{Ccache, ObjectStore, copy_parcel};
pub use self::compile::ShardCompile;
pub use self::delivery::Delivery;
pub use self::key::CompileKey;
pub use self::manifest::{Manifest, ManifestHeader, ShardedUnit};
pub use self::paths::TemporaryTrees;
