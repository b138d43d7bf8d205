//! Fallbacks that need little from a system, for the systems that have no better way.

#[cfg(not(target_os = "linux"))]
pub mod access;
#[cfg(not(target_os = "linux"))]
pub mod companion;
#[cfg(not(target_os = "linux"))]
pub mod gpu;
pub mod input;
pub mod sampler;
#[cfg(not(target_os = "linux"))]
pub mod watchlist;
