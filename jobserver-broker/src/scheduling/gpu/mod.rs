//! Decides which GPU each task gets, and when it may take memory there.
//!
//! A pause frees no GPU memory, and a task takes gigabytes in a millisecond. So a task *claims* memory before it
//! takes any, and keeps the claim. It waits for that in the queue, or else it is started *ahead*, and is stopped
//! at the *gate*: the moment at which it opens the device. A task that never gets there is never held.
//!
//! `task` follows one task, `account` adds up one GPU, `plan` hands out the claims, and `pause` takes one back.

mod account;
mod pause;
mod plan;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::account::GpuAccount;
use self::plan::Planning;
use self::task::GpuTask;
use super::decision::GpuOrder;
use crate::model::{Bytes, GpuRequest, GpuScope, GpuUse, Outcome, Recording, TaskId, Unit};
use crate::tuning::gpu::{MOST_REMEMBERED, MOST_SHORTAGES, TEARDOWN};

/// What the rest of the scheduler knows of a started task.
#[derive(Clone, Copy, Default)]
pub struct HostState {
    pub is_paused: bool,
    pub idle: Duration,
}

/// What the rest of the scheduler must do with a task.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuStanding {
    /// It must not start just now.
    pub is_barred: bool,
    /// It stands still at the gate.
    pub waits_for_gpu: bool,
    pub is_on_device: bool,
    /// It has begun in a worker. How many of those share the cores is their runner's choice.
    pub runs_in_a_worker: bool,
    /// What it is known to need. The largest is started first.
    pub need: Bytes,
}

#[derive(Default)]
pub struct GpuPlanner {
    tasks: BTreeMap<TaskId, GpuTask>,
    scopes: Vec<GpuScope>,
    /// Whether the scopes have been read since the last plan.
    is_fresh: bool,
    /// The names and peaks of the latest tasks that began with no history.
    learnt: VecDeque<(String, Bytes)>,
    /// For each GPU, the most that has lately been available, and when it was.
    steady: BTreeMap<String, (Bytes, Duration)>,
    orders: Vec<GpuOrder>,
}

impl GpuPlanner {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn add(&mut self, now: Duration, id: TaskId, unit: &Unit, request: GpuRequest) {
        self.tasks.insert(id, GpuTask::new(now, unit, request));
    }

    pub fn forbid_moves(&mut self, now: Duration, task: TaskId) {
        let Some(task) = self.tasks.get_mut(&task) else { return };
        task.may_move = false;
        if task.is_moved() {
            task.grant(now, task.peak());
        }
    }

    /// Takes a reading of every GPU.
    pub fn observe(&mut self, now: Duration, scopes: Vec<GpuScope>, host: impl Fn(TaskId) -> HostState) {
        let shares = || scopes.iter().flat_map(|scope| scope.shares.iter().flatten());
        for (id, task) in
            self.tasks.iter_mut().filter(|(_, task)| task.is_in_a_worker && task.attempt.is_none())
        {
            task.inherited = shares().filter(|(other, _)| other == id).map(|&(_, used)| used).sum();
        }
        for scope in &scopes {
            let before = self.scopes.iter().find(|earlier| earlier.id == scope.id).unwrap_or(scope).free;
            let mut placed: Vec<_> =
                self.tasks.iter_mut().filter(|(_, task)| task.is_on(&scope.id)).collect();
            let shares =
                scope.shares.clone().unwrap_or_else(|| account::estimate_shares(&placed, before, scope.free));
            for (id, task) in &mut placed {
                let listed = shares.iter().find(|(other, _)| other == *id);
                let used = listed.map_or(Bytes::ZERO, |&(_, share)| share) - task.inherited;
                task.observe(now, **id, scope, used, host(**id));
                if task.settle(now, scope) {
                    self.learnt.push_front((task.name.clone(), task.peak()));
                }
            }
            while let Some(task) = pause::task_to_move(scope, &self.tasks) {
                self.tasks.entry(task).and_modify(GpuTask::move_to_host);
                self.orders.push(GpuOrder::MoveToHost { task });
            }
        }
        self.learnt.truncate(MOST_REMEMBERED);
        (self.scopes, self.is_fresh) = (scopes, true);
    }

    /// Hands out claims, and says where each task stands.
    pub fn plan(&mut self, now: Duration) -> impl Iterator<Item = (TaskId, GpuStanding)> {
        let is_fresh = std::mem::take(&mut self.is_fresh);
        let open = |scope| {
            let mut account = GpuAccount::new(now, scope, &self.tasks);
            let steady = self.steady.entry(account.scope.id.clone()).or_default();
            if account.available() >= steady.0 || now > steady.1 + TEARDOWN {
                *steady = (account.available(), now);
            }
            account.steady = steady.0;
            account
        };
        let accounts = self.scopes.iter().map(open).collect();
        Planning { now, accounts, learnt: &self.learnt, is_fresh }.run(&mut self.tasks, &mut self.orders);
        self.tasks.iter().map(|(&id, task)| (id, task.standing()))
    }

    /// Says which tasks have been started after the last plan.
    pub fn note_starts(&mut self, now: Duration, started: &[TaskId]) {
        for (&id, task) in &mut self.tasks {
            let placed = task.begin_if_started(now, started.contains(&id));
            self.orders.extend(placed.map(|gpu| GpuOrder::Place { task: id, gpu }));
            self.orders.extend(task.change_of_wait().map(|waits| GpuOrder::Wait { task: id, waits }));
        }
        // A task may run out of memory before the next reading, so this cannot wait for that.
        for scope in &self.scopes {
            let placed: Vec<_> = self.tasks.values_mut().filter(|task| task.is_on(&scope.id)).collect();
            let is_a_user = |task: &GpuTask| usize::from(task.load() > Bytes::ZERO);
            let users: usize = placed.iter().map(|task| is_a_user(task)).sum();
            placed.into_iter().for_each(|task| task.note_surroundings(scope, users > is_a_user(task)));
        }
    }

    pub fn take_orders(&mut self) -> Vec<GpuOrder> {
        std::mem::take(&mut self.orders)
    }

    pub fn use_of(&self, task: TaskId) -> Option<GpuUse> {
        self.tasks.get(&task)?.usage()
    }

    /// Takes a peak that the task has measured itself, and that the readings may have missed.
    pub fn note_peak(&mut self, task: TaskId, peak: Bytes) {
        self.tasks.entry(task).and_modify(|task| task.reach(peak));
    }

    pub fn note_shortage(&mut self, task: TaskId, asked: Option<Bytes>) {
        self.tasks.entry(task).and_modify(|task| task.fall_short(asked));
    }

    /// `false` only if the attempt has run out of GPU memory, and a retry is forbidden or cannot help. A retry can
    /// help if other tasks shared the GPU, or if the task would fit another GPU.
    pub fn allows_retry(&self, id: TaskId) -> bool {
        let Some(task) = self.tasks.get(&id).filter(|task| task.has_run_short()) else { return true };
        let Some(GpuUse { gpu, had_company, room, .. }) = task.usage() else { return true };
        let is_better = |other: &GpuScope| {
            other.id != gpu
                && other.tasks.contains(&id)
                && task.need.is_some_and(|need| room < need && need <= other.total)
        };
        task.may_retry
            && (had_company || self.scopes.iter().any(is_better))
            && task.shortages <= MOST_SHORTAGES
    }

    /// Puts a task back in the queue.
    pub fn requeue(&mut self, now: Duration, task: TaskId) {
        self.tasks.entry(task).and_modify(|task| task.reset(now));
    }

    /// Forgets a task, and returns the recording of its GPU memory, if that is worth keeping.
    pub fn finish(&mut self, now: Duration, id: TaskId, outcome: Outcome) -> Option<Recording> {
        let task = self.tasks.remove(&id)?;
        if task.is_learning() && outcome == Outcome::Succeeded {
            self.learnt.push_front((task.name.clone(), task.peak()));
        }
        task.recording(now, outcome)
    }
}
