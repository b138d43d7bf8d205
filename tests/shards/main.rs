//! Sharding and profiles, end to end.

mod assembling;
mod engines;
mod extensions;
mod farm;
mod filters;
mod handover;
mod harmless;
mod profiles;
mod python;
mod skipping;
mod splitting;
mod staleness;
mod toolchains;
