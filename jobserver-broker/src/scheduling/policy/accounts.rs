//! The bookkeeping of one decision: what the tasks of each scope hold and have been promised.
//!
//! Scopes with the same tasks share one account, so that it knows both their memory and their cores.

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
    /// What its tasks hold now, and how much of that belongs to killed ones.
    pub used: f32,
    pub dying: f32,
    /// How much of it belongs to tasks that cannot be killed.
    pub used_by_unkillable: f32,
    /// What the running tasks may gain before they can be stopped.
    pub overrun: f32,
    /// How many tasks are started, how many of them run, and on how many cores.
    pub started: u32,
    pub running: u32,
    pub busy: u32,
    /// How many lanes of started tasks are in the queue, and what they hold.
    pub queued_lanes: u32,
    pub used_by_queued_lanes: f32,
    /// How many started tasks have given up their cores.
    pub coreless: u32,
    /// Tasks that cannot be killed hold all that they may, so no more of them start.
    pub behind_unkillable: bool,
    /// How much more other programs will take before a kill frees anything, at their present rate.
    pub shrinkage: f32,
    /// What the started tasks would hold if all peaked at once.
    pub peaks: f32,
    /// The memory ahead if the running tasks finish their present steps, and the others stand still.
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

    /// What is left once the running tasks have gained all that they can before they stop.
    pub fn spare(&self) -> f32 {
        GUARDED * self.memory - self.used - self.overrun - self.shrinkage
    }

    /// How much must be given back for a task to gain `overrun`.
    pub fn excess(&self, overrun: f32) -> f32 {
        self.used - self.dying + overrun - CRITICAL * self.memory
    }
}

pub struct Accounts<'a> {
    pub list: Vec<Account<'a>>,
    /// Another program goes first, so even a task that is alone runs only while it fits.
    pub yields: bool,
    /// That program is another broker, whose task may be on its way to a peak.
    pub follows: bool,
    grid: Grid,
}

impl<'a> Accounts<'a> {
    /// Where no scope limits some tasks' memory or cores, their account gets the most that any scope has.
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

    /// Starts the timelines from what is held, once that has been counted.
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

    /// Whether the task's threads find cores. More threads than cores need a scope to themselves.
    pub fn has_cores(&self, task: &Task) -> bool {
        self.of(task.group).all(|account| account.busy == 0 || account.idle_cores() >= task.cores())
    }

    /// The scopes in which the task has company. Where it has none it runs, whatever it needs.
    fn shared<'s>(&'s self, task: &'s Task) -> impl Iterator<Item = &'s Account<'a>> {
        let has_company = move |account: &Account| match task.state {
            TaskState::Waiting => account.started > 0,
            _ => account.started + account.queued_lanes > 1,
        };
        self.of(task.group).filter(move |account| has_company(account) || self.yields)
    }

    /// Whether the task can be stopped in time if it gains `overrun`.
    pub fn can_stop(&self, task: &Task, overrun: f32) -> bool {
        self.shared(task).all(|account| overrun <= account.spare().max(CALM * account.memory))
    }

    pub fn rise(&self, segments: &[Segment], used: f32) -> Timeline {
        self.grid.project(segments, used, 0)
    }

    /// The level at which a scope holds only this task, and so allows any rise. While yielding there is none.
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

    /// Whether every started task, and `more`, could peak at once. No timeline is needed then.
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

    /// Reserves memory for a task that is held back, from the earliest time at which it fits. Every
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
