//! Decides which GPU each task gets, and when the task may take memory there.
//!
//! GPU memory has a policy of its own. A task takes gigabytes in a millisecond, so there is no curve to
//! forecast, and SIGSTOP frees none of it. So a task *claims* memory before it takes any.
//!
//! - Claims may fill 70% of what other programs leave. A task claims its recorded peak. With no history it
//!   claims a guess, until its real size has been steady for a second or two.
//! - A program opens the GPU's device file well before it takes memory. So a task may start *ahead*, with no
//!   claim, and is paused when it opens the device if there is no room then. A command that uses no GPU is
//!   therefore never delayed. This is a race, which a task wins if a reading is later than its first
//!   allocation. Where the opening cannot be seen, as under WSL, a task waits for its claim before it starts.
//! - A task goes to the GPU with the most room, among those that it may use.
//! - A task that is alone on its GPU always runs. If other programs leave too little, it first waits for up
//!   to 60 s.
//! - When all tasks on a GPU have been idle for 60 s, another is let in if its memory is really free, and
//!   after ten minutes in any case.
//! - A task that runs out of memory is retried up to three times, if it had company or would fit another GPU.
//!   It claims more each time, and in the end the whole GPU.
//! - Memory that ramjob's own workers keep between tasks is waited for, and counts as company.
//! - A pool's idle worker lends its claim to the others. Workers that may have run out in the last build each claim
//!   the whole GPU.
//! - A GPU in exclusive-process mode has one task or keeper at a time.
//! - Where a container hides each process's memory, the plan goes by the device's total. One task at a time
//!   has a guessed claim, and only a task that ran alone leaves history.
//!
//! `task` follows one task, `account` adds up one GPU, `kept` follows what workers keep, `plan` hands out the
//! claims, and `pause` and `pool` take them back. The numbers are in [`crate::tuning::gpu`].

mod account;
mod kept;
mod pause;
mod plan;
mod pool;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::account::GpuAccount;
use self::kept::KeptMemory;
use self::plan::Planning;
use self::task::GpuTask;
use super::decision::GpuOrder;
use crate::model::{Bytes, GpuRequest, GpuScope, GpuUse, Outcome, Recording, TaskId, Unit};
use crate::tuning::gpu::{CROWDING, MOST_REMEMBERED, MOST_SHORTAGES, TEARDOWN};

/// What the rest of the scheduler knows of a started task.
#[derive(Clone, Copy, Default)]
pub struct HostState {
    pub is_paused: bool,
    pub idle: Duration,
}

/// What a task's place on its GPU means for the rest of the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuStanding {
    /// The task must not start in this decision.
    pub is_barred: bool,
    /// The task has opened the device, and is paused until it has a claim.
    pub waits_for_gpu: bool,
    pub is_on_device: bool,
    /// The task has begun inside a worker. The test runner chooses how many workers share the cores, so the
    /// task counts against none.
    pub runs_in_a_worker: bool,
    /// The GPU memory that the task is known to need. The task with the largest need is started first.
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
    /// For each GPU, the most memory that has lately been available, and the time of that reading.
    steady: BTreeMap<String, (Bytes, Duration)>,
    /// The keepers of each GPU.
    kept: BTreeMap<String, KeptMemory>,
    orders: Vec<GpuOrder>,
}

impl GpuPlanner {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn add(&mut self, now: Duration, id: TaskId, unit: &Unit, request: GpuRequest) {
        self.tasks.insert(id, GpuTask::new(now, unit, request));
    }

    /// Cancels a move to the host that has failed, and orders no other for this task.
    pub fn forbid_moves(&mut self, now: Duration, task: TaskId) {
        let Some(task) = self.tasks.get_mut(&task) else { return };
        task.may_move = false;
        if task.is_moved() {
            task.grant(now, task.peak());
        }
    }

    /// Takes a reading of every GPU.
    pub fn observe(&mut self, now: Duration, scopes: Vec<GpuScope>, host: impl Fn(TaskId) -> HostState) {
        for scope in &scopes {
            self.kept.entry(scope.id.clone()).or_default().observe(now, scope);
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
        pool::compare_siblings(&mut self.tasks);
        self.learnt.truncate(MOST_REMEMBERED);
        (self.scopes, self.is_fresh) = (scopes, true);
    }

    /// Hands out claims, and says where each task stands.
    pub fn plan(&mut self, now: Duration) -> impl Iterator<Item = (TaskId, GpuStanding)> {
        let is_fresh = std::mem::take(&mut self.is_fresh);
        let shares = || self.scopes.iter().flat_map(|scope| scope.shares.iter().flatten());
        for (id, task) in
            self.tasks.iter_mut().filter(|(_, task)| task.is_in_a_worker && task.attempt.is_none())
        {
            task.inherit(shares().filter(|(other, _)| other == id).map(|&(_, kept)| kept).sum());
        }
        for scope in &self.scopes {
            self.kept.entry(scope.id.clone()).or_default().count(now, scope, &self.tasks);
        }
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
        Planning { now, accounts, kept: &self.kept, learnt: &self.learnt, is_fresh }
            .run(&mut self.tasks, &mut self.orders);
        for (gpu, kept) in &mut self.kept {
            self.orders.extend(kept.reclaim(now, gpu, &self.tasks).map(|task| GpuOrder::FreeKept { task }));
        }
        self.tasks.iter().map(|(&id, task)| (id, task.standing()))
    }

    /// Says which tasks have been started after the last plan.
    pub fn note_starts(&mut self, now: Duration, started: &[TaskId]) {
        for (&id, task) in &mut self.tasks {
            let placed = task.begin_if_started(now, started.contains(&id));
            self.orders.extend(placed.map(|gpu| GpuOrder::Place { task: id, gpu }));
            self.orders.extend(task.change_of_wait().map(|waits| GpuOrder::Wait { task: id, waits }));
        }
        // A task may run out of memory before the next reading, so whether it has company is noted now.
        for scope in &self.scopes {
            let placed: Vec<_> = self.tasks.iter_mut().filter(|(_, task)| task.is_on(&scope.id)).collect();
            let is_a_user = |task: &GpuTask| usize::from(task.load() > Bytes::ZERO);
            let users: usize = placed.iter().map(|(_, task)| is_a_user(task)).sum();
            let used: Bytes = placed.iter().map(|(_, task)| task.used()).sum();
            for (&id, task) in placed {
                if let Some(attempt) = &mut task.attempt {
                    attempt.was_crowded |= used - attempt.used >= scope.total.scaled(CROWDING);
                }
                task.note_surroundings(
                    scope,
                    users > is_a_user(task),
                    self.kept[&scope.id].has_keeper_beside(id),
                );
            }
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
        let Some(task) = self.tasks.get_mut(&task) else { return };
        // A worker cannot change its GPU, and other workers should not lose their memory for a hopeless retry.
        let is_too_small = |scope: &GpuScope| task.is_on(&scope.id) && asked > Some(scope.total);
        task.may_retry &= !(task.is_in_a_worker && self.scopes.iter().any(is_too_small));
        task.fall_short(asked);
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
        for scope in self.scopes.iter().filter(|scope| task.is_in_a_worker && scope.tasks.contains(&id)) {
            self.kept.entry(scope.id.clone()).or_default().note_idle_worker(now, id);
        }
        if task.is_learning() && outcome == Outcome::Succeeded {
            self.learnt.push_front((task.name.clone(), task.peak()));
        }
        task.recording(now, outcome)
    }
}
