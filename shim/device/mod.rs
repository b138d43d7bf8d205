//! Device code: compressing it, and reading it back.

// Compressing it during a build.
pub mod compress;
mod flags;
mod notes;

// What is found, and what is asked of it.
pub mod arch;
mod inventory;
pub mod listing;
pub mod verdict;

// Files that hold device code, from the outside in.
mod archive;
mod elf;
pub mod scan;
mod sections;
mod wheel;

// The containers of each back end.
mod fatbin;
mod hip;
mod sycl;

// Reading bytes that may be damaged.
mod span;
mod zstd;
