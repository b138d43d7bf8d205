//! The parts of the interface that ask little of a system, for those that offer nothing better.

pub mod gpu;
pub mod input;
pub mod sampler;
