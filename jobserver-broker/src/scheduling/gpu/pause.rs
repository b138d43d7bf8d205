//! The true pause: a task that keeps growing on a full GPU has its memory moved to the host, if its user allows it.

use std::collections::BTreeMap;

use super::task::GpuTask;
use crate::model::{Bytes, GpuScope, TaskId};
use crate::tuning::gpu::MOVE_MARK;

/// The task to move off this GPU after a new reading, if any.
///
/// A move takes seconds, so a task that has taken its memory in one step is left alone. The one that is moved has
/// grown again while the plan was exceeded already, and has gone far into the headroom. Its growth stops at once.
pub fn task_to_move(scope: &GpuScope, tasks: &BTreeMap<TaskId, GpuTask>) -> Option<TaskId> {
    scope.shares.as_ref()?;
    let placed = || tasks.iter().filter(|(_, task)| task.is_on(&scope.id) && task.used() > Bytes::ZERO);
    let staying = || placed().filter(|(_, task)| !task.is_moved());
    let (&id, task) = staying()
        .filter(|(_, task)| task.may_move && task.unclaimed_growth() > Bytes::ZERO)
        .min_by_key(|(_, task)| task.used())?;
    let available = scope.free + placed().map(|(_, task)| task.used()).sum();
    let planned = task.limits.planned(available).min(available);
    let headroom = task.limits.budget.map_or(available, |budget| budget.min(available)) - planned;
    let used: Bytes = staying().map(|(_, task)| task.used()).sum();
    let before = used - staying().map(|(_, task)| task.unclaimed_growth()).sum();
    let is_overfull = before > planned && used > planned + headroom.scaled(MOVE_MARK);
    (is_overfull && used > task.used()).then_some(id)
}
