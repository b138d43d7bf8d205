//! GPU memory that ramjob's own processes keep outside any attempt, as a pytest worker keeps its fixtures, its
//! caches and its CUDA context from one test to the next. Such a process is a *keeper*.
//!
//! A task that needs kept memory waits for it, and reserves nothing meanwhile: a keeper frees its memory by running
//! its remaining tests. If every keeper is stuck too, the memory is *reclaimed* for one task. The other keepers are
//! then told to free theirs, one at a time, and no other task gets a claim until that task has one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::task::GpuTask;
use crate::model::{Bytes, GpuScope, TaskId};
use crate::tuning::gpu::*;

/// The keepers of one GPU.
#[derive(Default)]
pub struct KeptMemory {
    /// What each keeper keeps, by the id of its present task, or else of its last one.
    keepers: BTreeMap<TaskId, Bytes>,
    /// The memory of keepers that are exiting. The driver ceases to list a process before its memory is free.
    leaving: Bytes,
    /// When there was last a keeper.
    kept_at: Option<Duration>,
    /// The most memory that has lately been free or ramjob's own, and the time of that reading.
    most_own: (Bytes, Duration),
    /// The finished tasks whose processes live on.
    idle: BTreeMap<TaskId, IdleProcess>,
    reclaim: Option<Reclaim>,
}

struct IdleProcess {
    since: Duration,
    is_a_worker: bool,
}

struct Reclaim {
    /// The task for which the memory is reclaimed.
    task: TaskId,
    /// The least that has been kept since the reclaim began, and when that was reached.
    least: (Bytes, Duration),
    ordered_at: Duration,
    /// How often each keeper has been told to free its memory.
    orders: BTreeMap<TaskId, u32>,
}

impl KeptMemory {
    /// Notes that a task has ended in a worker, which may keep memory on this GPU.
    pub fn note_idle_worker(&mut self, now: Duration, task: TaskId) {
        self.idle.insert(task, IdleProcess { since: now, is_a_worker: true });
    }

    /// Takes from a new reading which processes of finished tasks are still there.
    pub fn observe(&mut self, now: Duration, scope: &GpuScope) {
        self.idle.retain(|task, _| scope.idle.contains(task));
        for &task in &scope.idle {
            self.idle.entry(task).or_insert(IdleProcess { since: now, is_a_worker: false });
        }
    }

    /// Works out who keeps what, before a plan.
    pub fn count(&mut self, now: Duration, scope: &GpuScope, tasks: &BTreeMap<TaskId, GpuTask>) {
        let waits = |task: &GpuTask| task.attempt.as_ref().is_none_or(|attempt| attempt.asks);
        self.reclaim.take_if(|reclaim| !tasks.get(&reclaim.task).is_some_and(waits));
        let Some(shares) = &scope.shares else {
            (self.keepers, self.leaving) = (self.estimate(scope, tasks), Bytes::ZERO);
            return;
        };
        let kept = |&(id, share): &(TaskId, Bytes)| {
            let bytes = match (tasks.get(&id), self.idle.get(&id)) {
                (Some(task), _) if task.is_in_a_worker => share - task.used(),
                // Any other process is most likely about to exit.
                (None, Some(idle)) if idle.is_a_worker || now > idle.since + TEARDOWN => share,
                _ => Bytes::ZERO,
            };
            (bytes > Bytes::ZERO).then_some((id, bytes))
        };
        self.keepers = shares.iter().filter_map(kept).collect();

        let own = scope.free + shares.iter().map(|&(_, share)| share).sum();
        if own >= self.most_own.0 || now > self.most_own.1 + TEARDOWN {
            self.most_own = (own, now);
        }
        self.kept_at = if self.keepers.is_empty() { self.kept_at } else { Some(now) };
        let unlisted = self.most_own.0 - own;
        let is_leaving = unlisted > BARE_CONTEXT && self.kept_at.is_some_and(|at| now <= at + TEARDOWN);
        self.leaving = if is_leaving { unlisted } else { Bytes::ZERO };
    }

    /// Where a container hides each process's share, the memory that no attempt accounts for is divided evenly
    /// among the workers that have run a test.
    fn estimate(&self, scope: &GpuScope, tasks: &BTreeMap<TaskId, GpuTask>) -> BTreeMap<TaskId, Bytes> {
        let busy = tasks.iter().filter(|(id, task)| task.may_keep_memory && scope.tasks.contains(id));
        let idle = self.idle.iter().filter(|(_, idle)| idle.is_a_worker);
        let workers: Vec<_> = busy.map(|(&id, _)| id).chain(idle.map(|(&id, _)| id)).collect();
        let used = tasks.values().filter(|task| task.is_on(&scope.id)).map(GpuTask::used).sum();
        let each = (scope.total - scope.free - used).scaled(1.0 / workers.len().max(1) as f64);
        workers.into_iter().map(|id| (id, each)).filter(|_| each > Bytes::ZERO).collect()
    }

    /// What each keeper other than the worker of `task` keeps.
    fn beside(&self, task: TaskId) -> impl Iterator<Item = Bytes> {
        let others = self.keepers.iter().filter(move |(id, _)| **id != task).map(|(_, &bytes)| bytes);
        others.chain((self.leaving > Bytes::ZERO).then_some(self.leaving))
    }

    pub fn has_keeper_beside(&self, task: TaskId) -> bool {
        self.beside(task).next().is_some()
    }

    /// Whether a task must wait for keepers. `available` is the memory that would be free if no attempt ran.
    ///
    /// A need that comes from a shortage is only a lower bound. So after a second shortage the task waits for every
    /// keeper that has more than a context, and before its last attempt for all.
    pub fn holds_up(
        &self,
        now: Duration,
        (id, task): (TaskId, &GpuTask),
        scope: &GpuScope,
        available: Bytes,
    ) -> bool {
        match &self.reclaim {
            Some(reclaim) if reclaim.task != id => return true,
            Some(reclaim) if now >= reclaim.least.1 + STALL => return false,
            _ => {}
        }
        let Some(largest) = self.beside(id).max() else { return false };
        let most = if scope.shares.is_some() { available + self.beside(id).sum() } else { scope.total };
        let needs_theirs = task.need.is_some_and(|need| available < need && need <= most);
        (needs_theirs && (task.shortages > 0 || !task.may_have_its_memory(scope)))
            || (task.shortages > 1 && largest > BARE_CONTEXT)
            || task.shortages >= MOST_SHORTAGES
            || scope.contexts.is_some()
    }

    /// Breaks a deadlock after a plan. Returns the task whose worker is to be told now to free its memory.
    pub fn reclaim(&mut self, now: Duration, gpu: &str, tasks: &BTreeMap<TaskId, GpuTask>) -> Option<TaskId> {
        let is_held_up = |id: &TaskId| tasks.get(id).is_some_and(|task| task.awaits_keepers_on(gpu));
        let kept = self.keepers.values().copied().sum();
        if self.reclaim.is_none() {
            let has_stalled = |id: &TaskId| match tasks.get(id) {
                Some(task) => task.attempt.as_ref().is_some_and(|attempt| attempt.idle >= LONGEST_STALL),
                None => self.idle.get(id).is_some_and(|idle| now >= idle.since + STALL),
            };
            if self.leaving > Bytes::ZERO || !self.keepers.keys().all(|id| is_held_up(id) || has_stalled(id))
            {
                return None;
            }
            // The worker that keeps the most has the most to lose.
            let held_up = tasks.keys().copied().filter(is_held_up);
            let task = held_up.min_by_key(|id| Reverse(self.keepers.get(id)))?;
            self.reclaim =
                Some(Reclaim { task, least: (kept, now), ordered_at: now, orders: BTreeMap::new() });
        }
        let reclaim = self.reclaim.as_mut()?;
        if kept < reclaim.least.0 {
            reclaim.least = (kept, now);
        }
        // A worker that has begun to exit may free enough.
        let is_exiting = |id: &TaskId| self.idle.get(id).is_some_and(|idle| now < idle.since + STALL / 2);
        let is_pending = self.leaving > Bytes::ZERO || self.keepers.keys().any(is_exiting);
        if now < reclaim.ordered_at + RECLAIM_PERIOD || !is_held_up(&reclaim.task) || is_pending {
            return None;
        }
        let others = self.keepers.iter().filter(|(id, _)| **id != reclaim.task && is_held_up(id));
        let rounds = |id| reclaim.orders.get(id).map_or(0, |count| count / ORDERS_IN_A_ROW);
        let (&keeper, _) = others.min_by_key(|&(id, bytes)| (rounds(id), Reverse(bytes)))?;
        *reclaim.orders.entry(keeper).or_default() += 1;
        reclaim.ordered_at = now;
        Some(keeper)
    }
}
