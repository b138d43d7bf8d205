//! Deciding which shard compiles which file.
//!
//! Shards do not talk to each other. Each works the plan out alone, from the count of shards, the profile and the
//! sources' paths within their project. So every machine needs the same profile and the same source files.

pub mod balance;
pub mod filter;
pub mod listing;
pub mod shard_id;
mod splitter;
mod tree;

pub use self::balance::balance;
pub use self::filter::{Filter, Globs, Selection};
pub use self::listing::ListedCompile;
pub use self::shard_id::ShardId;
pub use self::splitter::Split;
pub use self::tree::SourceTree;
