//! The bookkeeping of one GPU in one decision: what its tasks use and have claimed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::task::GpuTask;
use crate::model::{Bytes, GpuLimits, GpuScope, TaskId};
use crate::tuning::gpu::RESTING;

pub struct GpuAccount<'a> {
    pub scope: &'a GpuScope,
    used: Bytes,
    /// The most that has lately been available. The driver ceases to list a process before its memory is free.
    pub steady: Bytes,
    /// The sum of the tasks' [loads](GpuTask::load).
    pub load: Bytes,
    /// Each running task's expected time left, with its load.
    ends: Vec<(Duration, Bytes)>,
    /// For how long all tasks with a load have been idle. `None` if there are no such tasks.
    pub users_idle: Option<Duration>,
    /// Some task with a load has yet to take its memory, or still has most of it.
    pub is_in_use: bool,
    /// For how long all started tasks that may use the GPU have been idle. `None` if there are none, and
    /// `Duration::MAX` if all of them wait for a claim.
    pub started_idle: Option<Duration>,
    pub started: u32,
    /// How many started tasks have no claim and use no memory yet.
    pub ahead: u32,
    /// How many started tasks want a claim.
    pub asking: u32,
    /// How many tasks have a claim that is only a guess.
    pub learning: u32,
    /// A task that cannot be retried has yet to take the memory that it has claimed, so other tasks' guesses
    /// must be careful.
    pub is_delicate: bool,
    /// A pool's worker with a load has yet to take its first job's memory, however idle it seems.
    pub awaits_growth: bool,
    /// Some task has found no room beside the others in this plan.
    pub is_wanted: bool,
    /// No task runs, and yet one does not fit, for what workers keep between their jobs.
    pub is_kept_by_workers: bool,
    /// What the workers that are between jobs would add to the load, if each began a job now.
    next_jobs: Bytes,
    /// An idle worker is being paused or moved to the host, and no claim is granted until that is done.
    pub is_being_cleared: bool,
    /// For the first task that does not fit: the time until it is expected to, and the memory that will be
    /// spare beside it.
    reservation: Option<(Duration, Bytes)>,
}

impl<'a> GpuAccount<'a> {
    pub fn new(now: Duration, scope: &'a GpuScope, tasks: &BTreeMap<TaskId, GpuTask>) -> Self {
        let mut account = Self {
            scope,
            used: Bytes::ZERO,
            steady: Bytes::ZERO,
            load: Bytes::ZERO,
            ends: Vec::new(),
            users_idle: None,
            is_in_use: false,
            started_idle: None,
            started: 0,
            ahead: 0,
            asking: 0,
            learning: 0,
            is_delicate: false,
            awaits_growth: false,
            is_wanted: false,
            is_kept_by_workers: false,
            next_jobs: Bytes::ZERO,
            is_being_cleared: false,
            reservation: None,
        };
        for (&id, task) in tasks {
            let Some(attempt) = task.attempt.as_ref().filter(|attempt| attempt.gpu == scope.id) else {
                continue;
            };
            account.used += attempt.used;
            account.is_being_cleared |= task.is_making_way(now);
            let has_children = || tasks.values().any(|other| other.caller == Some(id));
            if task.is_between_jobs() && !has_children() {
                account.next_jobs += task.largest_job() - attempt.used;
            }
            // Waiting for a task that itself only waits, as a parent does for its children, frees nothing.
            let awaits_children = attempt.idle >= RESTING && has_children();
            let is_waiting = task.waits_for_gpu() || task.is_between_jobs() || awaits_children;
            if task.need != Some(Bytes::ZERO) {
                account.start(if is_waiting { Duration::MAX } else { attempt.idle });
                account.ahead += u32::from(task.load() == Bytes::ZERO);
            }
            account.asking += u32::from(attempt.asks);
            if is_waiting {
                account.load += task.load();
            } else if task.load() > Bytes::ZERO {
                account.count(task, task.load(), task.time_left(now), attempt.idle);
                account.learning += u32::from(task.is_learning());
            }
        }
        account
    }

    pub fn start(&mut self, idle: Duration) {
        self.started += 1;
        self.started_idle = Some(self.started_idle.map_or(idle, |least| least.min(idle)));
    }

    /// Adds `load` for a task that runs.
    pub fn count(&mut self, task: &GpuTask, load: Bytes, time_left: Duration, idle: Duration) {
        self.load += load;
        self.ends.push((time_left, load));
        self.users_idle = Some(self.users_idle.map_or(idle, |least| least.min(idle)));
        self.is_in_use |= task.used() >= task.peak().scaled(0.5);
        self.awaits_growth |= task.has_yet_to_grow();
        self.is_delicate |= !task.may_retry && task.used() < load.scaled(0.5);
    }

    pub fn available(&self) -> Bytes {
        self.scope.free + self.used
    }

    /// The most that the tasks' loads may add up to.
    pub fn planned(&self, limits: GpuLimits) -> Bytes {
        limits.planned(self.available())
    }

    /// Whether the load can rise by `more`. Whatever the user's budget, the device must really have the
    /// memory.
    pub fn fits(&self, more: Bytes, limits: GpuLimits) -> bool {
        more == Bytes::ZERO || self.load + more <= self.planned(limits).min(self.available())
    }

    /// Whether the load leaves too little for the workers that may begin a job at any moment.
    pub fn crowds_idle_workers(&self) -> bool {
        self.next_jobs > Bytes::ZERO && self.load + self.next_jobs > self.available()
    }

    /// Whether a task can have `more` without delaying the task that has the reservation. It must fit in the
    /// spare memory, or end in time.
    pub fn may_overtake(&self, more: Bytes, time_left: Option<Duration>) -> bool {
        self.reservation.is_none_or(|(at, spare)| more <= spare || time_left.is_some_and(|left| left <= at))
    }

    pub fn overtake(&mut self, more: Bytes, time_left: Option<Duration>) {
        if let Some((at, spare)) = &mut self.reservation
            && time_left.is_none_or(|left| left > *at)
        {
            *spare = *spare - more;
        }
    }

    /// Reserves `more` for a task that does not fit yet, unless another task has the reservation.
    pub fn reserve(&mut self, more: Bytes, limits: GpuLimits) {
        let (planned, mut load, mut at) =
            (limits.planned(self.available().max(self.steady)), self.load + more, Duration::ZERO);
        self.ends.sort();
        for &(end, freed) in &self.ends {
            if load > planned {
                (load, at) = (load - freed, end);
            }
        }
        self.reservation.get_or_insert((at, planned - load));
        self.is_wanted = true;
    }
}

/// Estimates the memory of each `placed` task, where a container shows only the device's total. A task that
/// is alone is credited with every change. Otherwise a rise goes to the one task with a guessed claim, or
/// else fills up the other tasks' claims.
pub fn estimate_shares(
    placed: &[(&TaskId, &mut GpuTask)],
    free_before: Bytes,
    free: Bytes,
) -> Vec<(TaskId, Bytes)> {
    let (mut rise, fall) = (free_before - free, free - free_before);
    let mut users: Vec<_> = placed.iter().filter(|(_, task)| task.load() > Bytes::ZERO).collect();
    if users.is_empty() && placed.len() == 1 {
        users.extend(placed);
    }
    if let [(id, task)] = users[..] {
        return vec![(**id, task.used() + rise - fall)];
    }
    users.sort_by_key(|(_, task)| !task.is_learning());
    let share = |(id, task): &(&TaskId, &mut GpuTask)| {
        let taken =
            if task.is_learning() { rise } else { rise.min(task.claim().unwrap_or_default() - task.used()) };
        rise = rise - taken;
        (**id, task.used() + taken)
    };
    users.into_iter().map(share).collect()
}
