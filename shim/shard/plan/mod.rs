//! Deciding which shard compiles which file. Every machine must come to the same answer by itself.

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
