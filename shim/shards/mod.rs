//! Sharding a build across machines. `hooks` is the way in from `run` and the shims.

// Deciding who compiles what.
pub mod balance;
pub mod filter;
pub mod listing;
pub mod place;
pub mod plan;

// Reading a compiler's call.
mod call;
mod callers;
mod depfile;
mod linkage;
mod preprocessed;
mod probe;

// Handing objects over.
mod ccache;
mod delivery;
mod inventory;
mod job;
mod manifest;
mod request;

// Standing in for other shards' work.
mod placeholder;
pub mod revival;
mod sweep;

// The two kinds of run.
mod assembly;
pub mod hooks;
pub mod ledger;
mod seat;
mod shard_run;

pub mod measurements;
mod text;
