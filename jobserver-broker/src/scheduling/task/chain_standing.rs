//! What a task's chain means for its place in the queue.

use crate::model::CommandChain;

/// All but `chain` is worked out anew for each decision, by `policy/queue.rs`.
#[derive(Clone, Copy, Default)]
pub struct ChainStanding {
    /// `None` if the build's graph is unknown, or lacks the task.
    pub chain: Option<CommandChain>,
    /// By how many seconds the task's tail is longer than the shortest in its group's queue.
    pub lead: f32,
    /// The weight of the heaviest task in the queue.
    pub heaviest: f32,
    /// All started tasks could peak at once.
    pub has_ample_memory: bool,
    /// How many idle cores the task must leave to commands with longer chains, which are not in the queue.
    pub cores_to_leave: u32,
}
