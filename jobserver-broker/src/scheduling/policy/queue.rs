//! The order in which waiting tasks are tried.

use crate::model::UnitKind;
use crate::scheduling::task::Task;
use crate::tuning::admission::*;
use crate::tuning::similarity::ALIKE;

/// The classes of the queue, from first to last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// A queued lane whose memory another task needs.
    UsesMemory,
    /// The task has waited so long that no other may overtake it, or it must run alone.
    Overdue,
    /// The task is known to need GPU memory. The largest comes first, as on the GPU.
    NeedsGpu,
    /// A compiler cache's look-up, which is quick, and may find that there is nothing to compile.
    Preprocess,
    /// No similar task has started yet, and files of this kind may be the longest. The least familiar comes
    /// first.
    UnlikeAnyStarted,
    /// The task has a guide. The longest and heaviest comes first, so that the build does not end on it.
    Known,
    /// A similar task has started, but has not shown its peak yet.
    AwaitsExample,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub tier: Tier,
    order: u32,
    arrival: u64,
}

impl Rank {
    /// `share` is one core's share of the budget.
    pub fn of(task: &Task, overdue: bool, share: f32) -> Self {
        let first_time = task.history.is_none() && task.kills == 0;
        let (tier, order) = match task.guide() {
            _ if overdue || task.runs_alone => (Tier::Overdue, 0),
            _ if task.gpu.need.0 > 0 => (Tier::NeedsGpu, !(task.gpu.need.0 as f32).to_bits()),
            _ if task.unit.kind == UnitKind::Preprocess => (Tier::Preprocess, 0),
            _ if first_time && task.best_match.nearest_started < ALIKE => {
                (Tier::UnlikeAnyStarted, task.best_match.nearest_started.to_bits())
            }
            Some(guide) if guide.shape.has_peaked || task.has_lower_bound() => {
                let shape = &guide.shape;
                let weight = (shape.area / share.max(1.0) + LENGTH_WEIGHT * shape.length)
                    * (1.0 + DOUBT_WEIGHT * guide.doubt)
                    * if shape.recording.cut_short { UNFINISHED_WEIGHT } else { 1.0 };
                // Positive floats sort as their bits do, and `!` puts the largest first.
                (Tier::Known, !weight.to_bits())
            }
            _ => (Tier::AwaitsExample, u32::from(task.attempt.is_lane) * task.features.lane),
        };
        Self { tier, order, arrival: task.features.arrival }
    }

    pub fn promoted_if(self, uses_needed_memory: bool) -> Self {
        if uses_needed_memory { Self { tier: Tier::UsesMemory, ..self } } else { self }
    }
}
