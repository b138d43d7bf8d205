//! Splitting a build across machines.

#[allow(dead_code)]
pub mod balance;
#[allow(dead_code)]
pub mod measurements;
#[allow(dead_code)]
pub mod text;
