//! Hands out claims, the largest first. A smaller task overtakes a larger one that does not fit only if the
//! larger one is not delayed by that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::account::GpuAccount;
use super::kept::KeptMemory;
use super::pool;
use super::task::GpuTask;
use crate::model::{Bytes, TaskId};
use crate::scheduling::decision::GpuOrder;
use crate::tuning::gpu::*;

pub struct Planning<'a> {
    pub now: Duration,
    pub accounts: Vec<GpuAccount<'a>>,
    pub kept: &'a BTreeMap<String, KeptMemory>,
    pub learnt: &'a VecDeque<(String, Bytes)>,
    /// The GPUs have been read since the last plan.
    pub is_fresh: bool,
}

/// Whether a task can have its claim on one GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum GpuVerdict {
    Fits,
    /// Other tasks have the memory.
    Crowded,
    /// ramjob's own workers keep the memory.
    Kept,
    /// Other programs have the memory, or else a pool's workers keep it between their jobs.
    CrowdedOut,
    /// The GPU has as many started tasks, or as many guessed claims, as are allowed.
    Full,
}

impl Planning<'_> {
    pub fn run(mut self, tasks: &mut BTreeMap<TaskId, GpuTask>, orders: &mut Vec<GpuOrder>) {
        let mut queue: Vec<_> = tasks
            .iter_mut()
            .filter(|(_, task)| task.attempt.as_ref().is_none_or(|attempt| attempt.asks))
            .collect();
        queue.sort_by_key(|(_, task)| {
            let is_overdue = task.overtaken > MOST_OVERTAKEN;
            let size = task.known_claim().filter(|_| !is_overdue);
            (
                task.lent_at().filter(|_| !is_overdue),
                task.used() == Bytes::ZERO,
                task.missed_placement,
                !is_overdue,
                Reverse(size),
                task.attempt.is_none(),
            )
        });
        let mut grants = 0;
        for (&id, task) in queue.iter_mut().map(|(id, task)| (*id, &mut **task)) {
            task.awaited_keepers = None;
            let allowed = |account: &GpuAccount| match &task.attempt {
                Some(attempt) => attempt.gpu == account.scope.id,
                None => account.scope.tasks.contains(&id),
            };
            let mut places: Vec<_> =
                (0..self.accounts.len()).filter(|&at| allowed(&self.accounts[at])).collect();
            // Only the GPUs that are large enough are worth waiting for, or else the largest.
            let size = |at: &usize| self.accounts[*at].scope.total;
            let enough = places.iter().map(size).max().min(task.need).unwrap_or_default();
            places.retain(|at| size(at) >= enough);
            let wants_a_claim = task.attempt.is_some()
                || task.known_claim().is_some()
                || places.iter().any(|&at| !task.may_start_ahead(self.accounts[at].scope));
            let verdict = wants_a_claim.then(|| self.claim(id, task, &places, orders)).flatten();
            grants += u32::from(
                verdict == Some(GpuVerdict::Fits) && (task.attempt.is_some() || task.placement.is_some()),
            );
            if task.attempt.is_none() && !matches!(verdict, Some(GpuVerdict::Fits | GpuVerdict::CrowdedOut)) {
                self.start_ahead(task, &places);
            }
            task.is_refused =
                !places.is_empty() && verdict != Some(GpuVerdict::Fits) && task.placement.is_none();
        }
        queue.into_iter().filter(|(_, task)| task.is_refused).for_each(|(_, task)| task.overtaken += grants);
        for account in &self.accounts {
            // A paused worker cannot be moved, so the move is chosen first.
            orders.extend(pool::move_keeper(self.now, account, tasks));
            pool::pause_lenders(self.now, account, tasks);
        }
    }

    /// Gives the task its claim on the best of these `places`, or else reserves memory for the task there. A
    /// place is an index into `accounts`. Returns `None` if there is no place.
    fn claim(
        &mut self,
        id: TaskId,
        task: &mut GpuTask,
        places: &[usize],
        orders: &mut Vec<GpuOrder>,
    ) -> Option<GpuVerdict> {
        let judge = |&at: &usize| {
            let account = &self.accounts[at];
            let claim = self.claim_on(account, task);
            let is_chosen = task.chosen.as_ref() == Some(&account.scope.id);
            (self.verdict(account, id, task, claim), !is_chosen, Reverse(self.room(account, task)), at, claim)
        };
        let (verdict, _, _, at, claim) = places.iter().map(judge).min()?;
        let (account, more) = (&mut self.accounts[at], claim - task.load());
        let (gpu, time_left) = (account.scope.id.clone(), task.time_left(self.now));
        let was_chosen = task.chosen.take().is_some_and(|chosen| chosen == gpu);
        match verdict {
            GpuVerdict::Fits => {
                account.overtake(more, task.has_known_length().then_some(time_left));
                account.count(task, more, time_left, Duration::ZERO);
                account.learning += u32::from(task.known_claim().is_none());
                // The task is counted all the same, so that the workers in its way are paused after this plan.
                if more > Bytes::ZERO && account.crowds_idle_workers() {
                    account.is_being_cleared = true;
                    return Some(GpuVerdict::Crowded);
                }
                if task.attempt.is_some() {
                    task.grant(self.now, claim);
                } else {
                    account.start(Duration::ZERO);
                    task.placement = (was_chosen && self.is_fresh).then(|| (gpu.clone(), Some(claim)));
                    task.chosen = Some(gpu);
                }
            }
            GpuVerdict::Crowded => account.reserve(more, task.limits),
            GpuVerdict::Kept => task.awaited_keepers = Some(gpu),
            GpuVerdict::CrowdedOut if is_kept_by_workers(account, task) => {
                task.crowded_out_at.get_or_insert(self.now);
                account.is_kept_by_workers = true;
            }
            // Just after a drop in available memory, the other program may be a task of ours that is exiting.
            GpuVerdict::CrowdedOut
                if task.crowded_out_at.is_none() && account.steady <= account.available() =>
            {
                task.crowded_out_at = Some(self.now);
                let (need, free) = (task.likely_need(), account.scope.free);
                orders.push(GpuOrder::AwaitTenant { task: id, gpu, need, free });
            }
            GpuVerdict::CrowdedOut | GpuVerdict::Full => {}
        }
        Some(verdict)
    }

    fn claim_on(&self, account: &GpuAccount, task: &GpuTask) -> Bytes {
        let with_care = !task.may_retry || account.is_delicate;
        let guess = || task.guess(account.planned(task.limits), self.learnt, with_care);
        task.known_claim().unwrap_or_else(guess).min(account.scope.total.max(account.planned(task.limits)))
    }

    /// The memory that is left on a GPU, if each task that has started ahead there takes as much as `task` is
    /// guessed to.
    fn room(&self, account: &GpuAccount, task: &GpuTask) -> i128 {
        let planned = account.planned(task.limits);
        let guess = task.guess(planned, self.learnt, false);
        i128::from(planned.0) - i128::from(account.load.0) - i128::from(account.ahead) * i128::from(guess.0)
    }

    fn verdict(&self, account: &GpuAccount, id: TaskId, task: &GpuTask, claim: Bytes) -> GpuVerdict {
        let (more, need) = (claim - task.load(), task.likely_need());
        let (scope, is_exclusive) = (account.scope, account.scope.contexts.is_some());
        let is_free = task.need.unwrap_or_default() <= scope.free + task.used();
        if task.attempt.is_none() && is_capped(account, task) {
            return GpuVerdict::Full;
        }
        if account.is_being_cleared {
            return GpuVerdict::Crowded;
        }
        if self.kept[&scope.id].holds_up(self.now, (id, task), scope, account.available()) {
            return GpuVerdict::Kept;
        }
        let Some(idle) = account.users_idle else {
            // A worker that seems to be between jobs may only be asleep in one, and free more later.
            let awaits_workers =
                task.need.is_some() && task.lent_at().is_none() && is_kept_by_workers(account, task);
            let patience = if awaits_workers { LONGEST_STALL } else { TENANT_PATIENCE };
            let has_waited = task.crowded_out_at.is_some_and(|at| self.now - at >= patience);
            let is_short = scope.free + task.used() < need && need <= scope.total;
            let lacks_memory = is_short && !task.may_have_its_memory(scope);
            // The one context may be that of an MPS server, which lets tasks in. Only a failure tells.
            let is_locked_out = task.shortages > 0 && task.finds_taken(scope);
            let may_help = (lacks_memory || is_locked_out) && !has_waited;
            return if may_help { GpuVerdict::CrowdedOut } else { GpuVerdict::Fits };
        };
        // The idle tasks on this GPU may be waiting for this task, through a pipe or a lock. In a pool they most
        // likely are, so a worker does not wait long if its likely size fits in the headroom.
        let likely_size = task.need.unwrap_or(claim.scaled(1.0 / RETRY_MARGIN));
        let fits_headroom =
            account.learning == 0 && account.load + likely_size <= account.available() + task.load();
        let is_paused_lender = task.lent_at().is_some() && !task.is_moved();
        let patience = match () {
            // A paused worker may have the lock of its pool's queue, and so cannot wait as long as other tasks. But
            // an idle worker that has yet to grow, or still has its memory, may well be in the middle of a job.
            () if is_paused_lender && (account.awaits_growth || !is_free) => STALL,
            () if is_paused_lender => EMPTY_STALL,
            () if is_exclusive || !is_free => LONGEST_STALL,
            () if task.is_a_pool_worker() && fits_headroom => EMPTY_STALL,
            () if account.is_in_use => STALL,
            () => EMPTY_STALL,
        };
        if idle >= patience * (1 << task.shortages) {
            return GpuVerdict::Fits;
        } else if is_exclusive {
            return GpuVerdict::Crowded;
        }
        let most_learning = if account.scope.shares.is_some() { MOST_LEARNING } else { 1 };
        let time_left = task.has_known_length().then(|| task.time_left(self.now));
        match account.fits(more, task.limits) && account.may_overtake(more, time_left) {
            false => GpuVerdict::Crowded,
            true if task.known_claim().is_none()
                && more > Bytes::ZERO
                && account.learning >= most_learning =>
            {
                GpuVerdict::Full
            }
            true => GpuVerdict::Fits,
        }
    }

    /// Lets the task start with no claim, on the GPU with the most room. Starting fixes the task's GPU, so
    /// where there are several GPUs only a few tasks start ahead on each.
    fn start_ahead(&mut self, task: &mut GpuTask, places: &[usize]) {
        let most = if places.len() > 1 { MOST_AHEAD_WITH_A_CHOICE } else { MOST_AHEAD };
        let uses_no_gpu = task.need == Some(Bytes::ZERO);
        let is_open = |at: &&usize| {
            let account = &self.accounts[**at];
            uses_no_gpu
                || (task.may_start_ahead(account.scope) && account.asking < most && !is_capped(account, task))
        };
        let best =
            places.iter().filter(is_open).min_by_key(|&&at| Reverse(self.room(&self.accounts[at], task)));
        let Some(account) = best.map(|&at| &mut self.accounts[at]) else { return };
        task.placement = Some((account.scope.id.clone(), None));
        if !uses_no_gpu {
            account.start(Duration::ZERO);
            account.ahead += 1;
            account.asking += u32::from(task.known_claim().is_some());
        }
    }
}

/// Whether the task's memory is not free, but would be without ramjob's other tasks.
fn is_kept_by_workers(account: &GpuAccount, task: &GpuTask) -> bool {
    account.scope.free + task.used() < task.likely_need() && task.likely_need() <= account.available()
}

/// Whether `RAMJOB_GPU_JOBS` keeps the task from starting on this GPU. Like any limit, it is waived after a
/// long stall.
fn is_capped(account: &GpuAccount, task: &GpuTask) -> bool {
    task.limits.jobs.is_some_and(|most| account.started >= most)
        && account.started_idle.is_some_and(|idle| idle < LONGEST_STALL || idle == Duration::MAX)
}
