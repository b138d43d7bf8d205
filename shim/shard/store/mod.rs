//! Handing objects from a shard to the machine that assembles.
//!
//! A `compile` is filed in `ccache` under its `key`, with its `inputs` and a digest of its `preprocessed`
//! text. It is reused only where all three match. A shard's `delivery` is its objects and their `manifest`.

pub mod ccache;
mod compile;
pub mod delivery;
mod inputs;
mod key;
pub mod manifest;
mod preprocessed;

pub use self::ccache::{Ccache, ObjectStore, copy_parcel};
pub use self::compile::ShardCompile;
pub use self::delivery::Delivery;
pub use self::key::CompileKey;
pub use self::manifest::{Manifest, ManifestHeader, ShardedUnit};
