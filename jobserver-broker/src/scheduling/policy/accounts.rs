//! The bookkeeping of one decision: the memory that the tasks of each scope use, and have been promised.
//!
//! Scopes with the same groups share one account, so an account has a limit on both memory and cores. Sizes
//! are in bytes.

use super::timeline::{BUCKETS, Grid, Timeline};
use super::trend::Trend;
use crate::model::{Capacity, GroupId, Scope, TaskState};
use crate::scheduling::forecast::{Prior, Segment};
use crate::scheduling::task::Task;
use crate::tuning::headroom::*;

#[derive(Default)]
pub struct Account<'a> {
    pub groups: &'a [GroupId],
    pub cores: u32,
    pub memory: f32,
    /// The part of the memory that forecasts may fill.
    pub budget: f32,
    /// The memory that the account's tasks use now.
    pub used: f32,
    /// The part of `used` that belongs to killed tasks, and is about to be freed.
    pub dying: f32,
    /// The part of `used` that belongs to tasks that cannot be killed.
    pub used_by_unkillable: f32,
    /// How much the running tasks may grow before a pause takes effect.
    pub overrun: f32,
    /// How many tasks are started, whether they run or are paused.
    pub started: u32,
    pub running: u32,
    /// How many cores the running tasks use.
    pub busy: u32,
    /// How many lanes of started tasks are in the queue, and how much memory they use.
    pub queued_lanes: u32,
    pub used_by_queued_lanes: f32,
    /// How many started tasks have given up their cores.
    pub coreless: u32,
    /// The tasks that cannot be killed use all that their claims allow, so no more such tasks start.
    pub behind_unkillable: bool,
    /// How much more other programs will take before a kill frees anything, at their present rate.
    pub shrinkage: f32,
    /// The memory that the started tasks would use if all peaked at once.
    pub peaks: f32,
    /// The memory ahead if the running tasks finish their present steps, and the other tasks stay paused.
    firm: Timeline,
    /// The memory ahead if every started task goes to its end, with the reservations.
    whole: Timeline,
}

impl Account<'_> {
    pub fn covers(&self, group: GroupId) -> bool {
        self.groups.contains(&group)
    }

    pub fn follow(&mut self, trend: Trend) {
        (self.budget, self.shrinkage) = (PLANNED * trend.steady, trend.shrinkage);
    }

    pub fn idle_cores(&self) -> u32 {
        self.cores.saturating_sub(self.busy)
    }

    /// The memory that is left once the running tasks have grown as far as they can before a pause takes
    /// effect.
    pub fn spare(&self) -> f32 {
        GUARDED * self.memory - self.used - self.overrun - self.shrinkage
    }

    /// How much memory must be freed before a task can grow by `overrun`. Negative if there is room.
    pub fn excess(&self, overrun: f32) -> f32 {
        self.used - self.dying + overrun - CRITICAL * self.memory
    }
}

pub struct Accounts<'a> {
    pub list: Vec<Account<'a>>,
    /// Another program goes first, so even a task that is alone runs only while it fits.
    pub yields: bool,
    /// The program that goes first is another broker, whose task may be on its way to a peak.
    pub follows: bool,
    grid: Grid,
}

impl<'a> Accounts<'a> {
    /// An account that no scope gives a limit on memory, or on cores, gets the largest limit of any scope.
    pub fn new(scopes: &'a [Scope], yields: bool, follows: bool) -> Self {
        let mut largest = Account { cores: 1, ..Account::default() };
        for scope in scopes {
            match scope.capacity {
                Capacity::Memory(size) => largest.memory = largest.memory.max(size.0 as f32),
                Capacity::Cores(count) => largest.cores = largest.cores.max(count),
            }
        }
        let mut list: Vec<Account> = Vec::new();
        for Scope { groups, capacity } in scopes {
            let at = list.iter().position(|account| account.groups == groups).unwrap_or_else(|| {
                list.push(Account {
                    groups,
                    memory: largest.memory,
                    cores: largest.cores,
                    ..Account::default()
                });
                list.len() - 1
            });
            match *capacity {
                Capacity::Memory(size) => list[at].memory = list[at].memory.min(size.0 as f32),
                Capacity::Cores(count) => list[at].cores = list[at].cores.min(count.max(1)),
            }
        }
        Self { list, yields, follows, grid: Grid::default() }
    }

    /// Starts each timeline at the memory in use. Call it once `used` and `dying` have been counted.
    pub fn start_timelines(&mut self, horizon: f32) {
        self.grid = Grid::reaching(horizon);
        for account in &mut self.list {
            account.firm = Timeline::flat(account.used - account.dying);
            account.whole = account.firm.clone();
        }
    }

    pub fn of(&self, group: GroupId) -> impl Iterator<Item = &Account<'a>> {
        self.list.iter().filter(move |account| account.covers(group))
    }

    pub fn of_mut(&mut self, group: GroupId) -> impl Iterator<Item = &mut Account<'a>> {
        self.list.iter_mut().filter(move |account| account.covers(group))
    }

    pub fn budget(&self, group: GroupId) -> f32 {
        self.of(group).fold(f32::MAX, |least, account| account.budget.min(least))
    }

    pub fn cores(&self, group: GroupId) -> u32 {
        self.of(group).map(|account| account.cores).min().unwrap_or(1)
    }

    pub fn idle_cores(&self, group: GroupId) -> u32 {
        self.of(group).map(Account::idle_cores).min().unwrap_or(1)
    }

    /// Whether any group could start a task.
    pub fn has_idle_core(&self) -> bool {
        self.list[0].groups.iter().any(|&group| self.idle_cores(group) > 0)
    }

    /// Whether each of the group's scopes has a started task.
    pub fn is_in_use(&self, group: GroupId) -> bool {
        self.of(group).all(|account| account.started > 0)
    }

    pub fn prior(&self, group: GroupId) -> Prior {
        let budget = self.budget(group);
        Prior { share: budget / self.cores(group) as f32, budget }
    }

    /// Whether there are cores for the task's threads. A task with more threads than cores runs only when no
    /// core is busy.
    pub fn has_cores(&self, task: &Task) -> bool {
        self.of(task.group).all(|account| account.busy == 0 || account.idle_cores() >= task.cores())
    }

    /// The accounts whose limits apply to the task. A task that is alone in an account runs whatever it
    /// needs, unless the scheduler yields to another program.
    fn shared<'s>(&'s self, task: &'s Task) -> impl Iterator<Item = &'s Account<'a>> {
        let has_company = move |account: &Account| match task.state {
            TaskState::Waiting => account.started > 0,
            _ => account.started + account.queued_lanes > 1,
        };
        self.of(task.group).filter(move |account| has_company(account) || self.yields)
    }

    /// Whether there is room for the task to grow by `overrun` before a pause takes effect.
    pub fn can_stop(&self, task: &Task, overrun: f32) -> bool {
        self.shared(task).all(|account| overrun <= account.spare().max(CALM * account.memory))
    }

    pub fn rise(&self, segments: &[Segment], used: f32) -> Timeline {
        self.grid.project(segments, used, 0)
    }

    /// A timeline at or below this level has no other task's memory in it, and so allows the task any rise.
    /// While the scheduler yields, no level does.
    fn level_when_alone(&self, task: &Task) -> f32 {
        if self.yields { f32::NEG_INFINITY } else { task.used() }
    }

    /// Whether the rest of a step fits in `leeway` times the budget.
    pub fn step_fits(&self, task: &Task, rise: &Timeline, leeway: f32) -> bool {
        self.shared(task)
            .all(|account| account.firm.admits(rise, self.level_when_alone(task), leeway * account.budget))
    }

    /// Whether a task's whole forecast fits in `leeway` times the budget.
    pub fn course_fits(&self, task: &Task, rise: &Timeline, leeway: f32) -> bool {
        self.shared(task)
            .all(|account| account.whole.admits(rise, self.level_when_alone(task), leeway * account.budget))
    }

    /// Whether every started task could peak at once, with `more` bytes on top. No timeline is needed then.
    pub fn is_ample(&self, more: f32) -> bool {
        self.list.iter().all(|account| account.peaks + more <= AMPLE * account.budget)
    }

    /// Counts the task as running.
    pub fn run(&mut self, task: &Task, overrun: f32) {
        for account in self.of_mut(task.group) {
            account.overrun += overrun;
            account.running += 1;
            account.busy += task.cores();
        }
    }

    /// Counts the rest of a step that goes on now.
    pub fn commit(&mut self, task: &Task, rise: &Timeline) {
        self.of_mut(task.group).for_each(|account| account.firm.add(rise));
    }

    /// Counts the whole forecast of a task that runs from now on.
    pub fn expect(&mut self, task: &Task, rise: &Timeline) {
        self.of_mut(task.group).for_each(|account| account.whole.add(rise));
    }

    /// Reserves memory for a waiting or paused task, from the earliest time at which its forecast fits. Every
    /// `stride`th bucket is tried.
    pub fn reserve(&mut self, task: &Task, leeway: f32, stride: usize) {
        let segments = task.curve.whole();
        let mut rises =
            (1..BUCKETS).step_by(stride).map(|first| self.grid.project(segments, task.used(), first));
        if let Some(rise) = rises.find(|rise| self.course_fits(task, rise, leeway)) {
            self.expect(task, &rise);
        }
    }
}
