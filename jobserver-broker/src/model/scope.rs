//! A scope: a limit on one resource, and the tasks that are under it.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// The tasks of one build that are under the same limits. Most builds have only one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u64);

/// A task obeys every scope that its group is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub groups: Vec<GroupId>,
    pub capacity: Capacity,
}

/// How much of which resource the tasks of a scope can have together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    /// The memory that the tasks can use together before an OOM kill. The scheduler keeps its own headroom
    /// below this.
    Memory(Bytes),
    /// How many of the tasks' threads may run at once.
    Cores(u32),
}

/// What keeps a build from running more tasks at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    Memory,
    Cores,
    Ceiling,
    /// The build tool has no more tasks that are ready.
    #[default]
    Dependencies,
}
