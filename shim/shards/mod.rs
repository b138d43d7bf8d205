//! Splitting a build across machines.
