//! The workers of a process pool. Each is one task for its whole life, and cannot be retried. A worker that waits at
//! the device has taken a job already, and the pool ends only after that job. So it is no use to wait until an idle
//! worker exits, and that worker *lends* its claim.
//!
//! - A worker that has given its memory back, or has had no job yet, may begin one at any moment. If that would not fit
//!   beside the other tasks, the worker is paused until it has its claim again. A pause takes a moment to arrive, so no
//!   task gets the memory until a reading shows that the worker has stopped, and has not begun a job first.
//! - A worker that keeps its memory can only be moved to the host, which needs `--gpu-pause`.
//!
//! Lenders stand at the end of the queue, in the order in which they have lent. So all workers take turns, and it does
//! no harm to mistake a job that sleeps for a worker that has none.

use std::collections::BTreeMap;
use std::time::Duration;

use super::account::GpuAccount;
use super::task::GpuTask;
use crate::model::{Bytes, TaskId};
use crate::scheduling::decision::GpuOrder;
use crate::tuning::gpu::{BARE_CONTEXT, EMPTY_STALL, STALL};

/// Tells each worker the largest peak in its pool.
pub fn compare_siblings(tasks: &mut BTreeMap<TaskId, GpuTask>) {
    let mut peaks = BTreeMap::<String, Bytes>::new();
    for task in tasks.values().filter(|task| task.is_a_pool_worker()) {
        let peak = peaks.entry(task.name.clone()).or_default();
        *peak = task.peak().max(*peak);
    }
    for task in tasks.values_mut() {
        task.siblings_peak = task.siblings_peak.max(peaks.get(&task.name).copied().unwrap_or_default());
    }
}

/// After a plan, pauses each worker between jobs whose next job would find no room.
pub fn pause_lenders(now: Duration, account: &GpuAccount, tasks: &mut BTreeMap<TaskId, GpuTask>) {
    let (mut load, mut has_users) = (account.load, account.users_idle.is_some());
    for (_, task) in candidates(account, tasks).filter(|(_, task)| task.is_between_jobs()) {
        let next_job = task.largest_job() - task.used();
        if has_users && load + next_job > account.available() {
            task.lend(now);
        } else {
            (load, has_users) = (load + next_job, true);
        }
    }
}

/// After a plan in which a task has found no room beside idle workers, moves the largest of those to the host. If
/// that is not allowed, the user is told.
pub fn move_keeper(
    now: Duration,
    account: &GpuAccount,
    tasks: &mut BTreeMap<TaskId, GpuTask>,
) -> Option<GpuOrder> {
    let is_wanted = account.is_wanted && !account.is_being_cleared;
    let idle = account.users_idle.filter(|&idle| idle >= EMPTY_STALL && is_wanted);
    if idle.is_none() && !account.is_kept_by_workers {
        return None;
    }
    // If the GPU's users are all idle, they are in the way. Otherwise it is the workers between jobs, with the little
    // that each of them keeps.
    let is_in_the_way = |task: &GpuTask| match idle {
        Some(_) => !task.is_between_jobs() && !task.is_returning(),
        None => task.is_between_jobs() && !task.is_returning(),
    };
    let keepers =
        candidates(account, tasks).filter(|(_, task)| task.used() > BARE_CONTEXT && is_in_the_way(task));
    let (id, task) = keepers.max_by_key(|(_, task)| task.used())?;
    if task.may_move && account.scope.shares.is_some() {
        task.lend(now);
        task.move_to_host();
        Some(GpuOrder::MoveToHost { task: id })
    } else {
        let is_news =
            idle.is_none_or(|idle| idle >= STALL / 2) && !std::mem::replace(&mut task.is_known_to_keep, true);
        is_news.then(|| GpuOrder::KeepsMemory { task: id, kept: task.used() })
    }
}

/// The running workers on this GPU. One that has started other GPU tasks is left out, since they may need it.
fn candidates<'a>(
    account: &'a GpuAccount,
    tasks: &'a mut BTreeMap<TaskId, GpuTask>,
) -> impl Iterator<Item = (TaskId, &'a mut GpuTask)> {
    let callers: Vec<_> = tasks.values().filter_map(|task| task.caller).collect();
    let gpu = account.scope.id.as_str();
    tasks.iter_mut().map(|(&id, task)| (id, task)).filter(move |(id, task)| {
        let is_running = task.is_on(gpu) && task.peak() > Bytes::ZERO && !task.waits_for_gpu();
        task.is_a_pool_worker() && is_running && !callers.contains(id)
    })
}
