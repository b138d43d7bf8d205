//! What an attempt has cost, by the kernel's own count. Builds are compared by these figures.

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::quantity::Millis;
use super::unit::Unit;

/// The kernel gives these figures when the attempt's process is reaped. Unlike samples, they miss no brief peak,
/// and do not depend on which of the attempt's steps happened to overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// The peak of the attempt's largest process, with the pages of its program and libraries.
    pub largest: Bytes,
    /// The processor time of all of the attempt's processes.
    pub cpu: Millis,
}

/// What a task's file cost when it was last built.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierCost {
    pub cost: Cost,
    /// How the file was built then. `None` if that is the task's own unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Box<Unit>>,
}
