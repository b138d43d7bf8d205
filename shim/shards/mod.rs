//! Splitting a build across machines.

#[allow(dead_code)]
pub mod balance;
pub mod hooks;
#[allow(dead_code)]
pub mod measurements;
#[allow(dead_code)]
pub mod text;
