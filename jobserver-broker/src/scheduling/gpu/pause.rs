//! Pauses a task that keeps growing on a full GPU, by moving its GPU memory to the host.
//!
//! This happens only with `RAMJOB_GPU_PAUSE=1`. A move is slow, needs NVIDIA's driver 570 or later, does not
//! help against one large allocation, and may break a process that uses managed memory or NCCL.

use std::collections::BTreeMap;

use super::task::GpuTask;
use crate::model::{Bytes, GpuScope, TaskId};
use crate::tuning::gpu::MOVE_MARK;

/// The task to move off this GPU after a new reading, if any. No task is moved where each process's share is
/// hidden.
///
/// A move takes seconds, so a task that has taken its memory all at once is left alone. A task is moved if it
/// grows past its claim while the tasks are already over the planned memory, and takes them far into the
/// headroom: past 70% and 85% by default. Of several such tasks the smallest is moved. Its growth stops as
/// soon as the move begins.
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
