//! Chooses which started tasks run, pause or are killed.
//!
//! A task is paused when the rest of its step does not fit, or when it could use up the headroom before a
//! later pause took effect. A task is killed only when the memory is about to overflow anyway, when no
//! task can go on, or when paused tasks would keep most of the memory idle for long. The victim is the task that
//! loses the least work for the memory that it frees.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::accounts::{Account, Accounts};
use super::{claims, shedding, stall};
use crate::model::{Attention, Route, TaskState};
use crate::scheduling::decision::Action;
use crate::scheduling::explanation::Reason;
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::{Task, Victim};
use crate::tuning::pacing::*;

pub struct Pacing<'a, 'r> {
    pub now: Duration,
    pub accounts: &'a mut Accounts<'r>,
    pub reaction: &'a Reaction,
    pub actions: &'a mut Vec<Action>,
    /// How many tasks have been started so far.
    pub starts: u64,
    /// Queued lanes use memory, so they may have to be killed.
    pub queued_lanes: Vec<&'a mut Task>,
}

impl Pacing<'_, '_> {
    /// Goes through the tasks in order of the growth that they have left, relative to the memory that they
    /// use. Each task runs if the rest of its step fits beside those chosen before it. So the task nearest to
    /// its peak never waits for one that is further behind. A program that a person is using comes before those,
    /// and so is paused last.
    pub fn pace(&mut self, tasks: &mut [&mut Task]) {
        tasks.sort_by_cached_key(|task| {
            (
                task.route != Route::Unwatched,
                Reverse(task.traits.attention),
                (task.need() / task.used().max(1.0)).to_bits(),
            )
        });
        let indexes = 0..self.accounts.list.len();
        indexes.clone().for_each(|index| self.kill_if_overflowing(index, tasks));
        shedding::kill_small_steps(self.now, self.accounts, tasks);
        let follows = self.accounts.follows;
        let behind_unkillable: Vec<_> = self
            .accounts
            .list
            .iter_mut()
            .flat_map(|account| claims::to_pause(account, tasks, self.reaction, follows))
            .collect();
        // A running task's cores stay counted until the task is considered, so that a paused task never takes
        // them.
        for task in tasks.iter().filter(|task| task.state == TaskState::Running) {
            self.accounts.of_mut(task.group).for_each(|account| account.busy += task.cores());
        }
        let mut reasons = vec![Reason::BehindUnkillable; tasks.len()];
        for (at, task) in tasks.iter().enumerate().filter(|(_, task)| task.state != TaskState::Dying) {
            if task.is_blocked() {
                reasons[at] = Reason::Stalled;
                continue;
            }
            if task.state == TaskState::Running {
                self.accounts.of_mut(task.group).for_each(|account| account.busy -= task.cores());
            }
            if !behind_unkillable.contains(&at) {
                reasons[at] = self.try_to_run(task);
            }
        }
        if let Some(first) = reasons.iter().position(|reason| !reason.lets_run())
            && self.try_to_advance(tasks[first], tasks, &reasons)
        {
            reasons[first] = Reason::MayAdvance;
        }
        self.give_a_turn(tasks, &mut reasons);
        if !self.accounts.yields {
            for index in indexes.rev() {
                self.break_jam(index, tasks, &mut reasons);
                self.break_deadlock(index, tasks, &mut reasons);
            }
        }

        for task in tasks.iter().zip(&reasons).filter(|(_, reason)| reason.lets_run()).map(|(task, _)| task) {
            let extra = task.attempt.extra_threads + task.cores_used() - task.cores();
            self.accounts.of_mut(task.group).for_each(|account| account.busy += extra);
        }

        // Pauses come first, so that no more run at any moment than there are cores.
        for (from, to) in [(TaskState::Running, TaskState::Paused), (TaskState::Paused, TaskState::Running)] {
            for (task, &reason) in tasks.iter_mut().zip(&reasons) {
                if task.state != from || reason.lets_run() != (to == TaskState::Running) {
                    continue;
                }
                task.enter(self.now, to);
                task.reason = reason;
                if to == TaskState::Paused {
                    task.deferred_at = self.starts;
                }
                self.actions.push(if reason.lets_run() {
                    Action::Resume(task.id)
                } else {
                    Action::Pause(task.id)
                });
            }
        }
    }

    fn try_to_run(&mut self, task: &Task) -> Reason {
        let overrun = task.overrun(self.reaction);
        let margin = if task.state == TaskState::Running { 1.0 } else { RESUME_MARGIN };
        let is_watched = task.route != Route::Unwatched;
        if is_watched && !self.accounts.has_cores(task) {
            return Reason::NoCore;
        }
        if is_watched && !self.accounts.can_stop(task, margin * overrun) {
            return Reason::GrowsTooFast;
        }
        if !self.accounts.is_ample(0.0) {
            let rise = self.accounts.rise(task.curve.firm(), task.used());
            // A task with a time limit, or that a person is using, is never paused for a forecast. Neither is an
            // unkillable or awaited task whose forecast is only a guess. `claims` keeps such tasks from overflowing.
            let is_exempt = task.traits.is_timed
                || task.traits.attention > Attention::Unattended
                || ((task.is_unkillable() || task.traits.is_awaited) && !task.has_a_record());
            let may_wait = is_watched && !is_exempt && !is_settled(task);
            if may_wait && !self.accounts.step_fits(task, &rise, leeway(task)) {
                return Reason::NoMemory;
            }
            self.accounts.commit(task, &rise);
        }
        self.accounts.run(task, overrun);
        Reason::Fits
    }

    /// Lets the first task that would be paused go on, as far as the running tasks will not need the memory. The
    /// task may have to pause short of its peak, but that much work is then done, and its forecast may be too
    /// high. A mere guess at a running task's need is trusted only if that task can be killed.
    fn try_to_advance(&mut self, task: &Task, tasks: &[&mut Task], reasons: &[Reason]) -> bool {
        let overrun = task.overrun(self.reaction);
        let running =
            || tasks.iter().zip(reasons).filter(|(_, reason)| reason.lets_run()).map(|(other, _)| other);
        let is_safe = tasks.iter().all(|other| {
            other.is_killable() || other.guided || other.is_past_its_peak() || is_settled(other)
        });
        let share = if task.state == TaskState::Running { ADVANCE } else { ADVANCE_AGAIN };
        let leaves_enough = |account: &Account| {
            let needs: f32 =
                running().filter(|other| account.covers(other.group)).map(|other| other.need()).sum();
            account.used + needs + overrun <= share * account.budget
        };
        let runs = task.state != TaskState::Dying
            && !task.is_unkillable()
            && is_safe
            && self.accounts.of(task.group).all(leaves_enough)
            && self.accounts.has_cores(task)
            && self.accounts.can_stop(task, RESUME_MARGIN * overrun);
        if runs {
            self.accounts.run(task, overrun);
        }
        runs
    }

    /// If every running task of a group is at rest or may be spinning on a lock, lets one refused task go on
    /// in the memory that is really free. Once that task's memory is steady too, the next task has its turn.
    fn give_a_turn(&mut self, tasks: &[&mut Task], reasons: &mut [Reason]) {
        for at in 0..tasks.len() {
            let (task, overrun) = (&tasks[at], tasks[at].overrun(self.reaction));
            if !matches!(reasons[at], Reason::NoMemory | Reason::BehindUnkillable)
                || task.state == TaskState::Dying
            {
                continue;
            }
            let running = tasks
                .iter()
                .zip(&*reasons)
                .filter(|(other, reason)| other.group == task.group && reason.lets_run());
            let running: Vec<_> = running.map(|(other, _)| other).collect();
            // A turn in which the task cannot reach its known peak mostly ends in a kill. If the running
            // tasks can be killed, they soon give way anyway.
            let is_futile = task.history.is_some()
                && running.iter().all(|other| other.is_killable())
                && self.accounts.of(task.group).any(|account| account.excess(task.need()) > 0.0);
            if !running.is_empty()
                && running.iter().all(|other| stall::yields_its_turn(other, task))
                && !is_futile
                && self.accounts.has_cores(task)
                && self.accounts.can_stop(task, RESUME_MARGIN * overrun)
            {
                self.accounts.run(task, overrun);
                reasons[at] = Reason::OthersAreStalled;
            }
        }
    }

    /// Kills tasks if a scope is about to overflow even with all tasks paused, as when another program takes
    /// memory.
    fn kill_if_overflowing(&mut self, index: usize, tasks: &mut [&mut Task]) {
        let account = &self.accounts.list[index];
        let mut inside = tasks
            .iter()
            .chain(&self.queued_lanes)
            .filter(|task| task.state != TaskState::Dying && account.covers(task.group));
        match (inside.next(), inside.next()) {
            (Some(_), _) if self.accounts.yields && account.shrinkage > 0.0 => {
                self.kill_until_fits(
                    index,
                    2.0 * account.shrinkage + YIELD_MARGIN * account.memory,
                    None,
                    Reason::Yielding,
                    tasks,
                );
            }
            (Some(_), _) if self.accounts.yields => {
                self.kill_until_fits(index, 0.0, None, Reason::Yielding, tasks)
            }
            // The scheduler chose these threads, and the task might fit on fewer, so even a lone task is killed.
            (Some(only), None) if only.has_chosen_threads() => {
                let margin = if only.guided { 0.0 } else { THREADS_MARGIN * account.memory };
                self.kill_until_fits(
                    index,
                    margin + 2.0 * only.overrun(self.reaction),
                    None,
                    Reason::TooManyThreads,
                    tasks,
                );
            }
            (Some(_), Some(_)) if account.excess(account.shrinkage) > 0.0 => {
                self.kill_until_fits(
                    index,
                    account.shrinkage,
                    self.largest(index, tasks),
                    Reason::Overflow,
                    tasks,
                );
            }
            _ => {}
        }
    }

    /// In a *jam*, paused tasks keep most of a scope's memory idle, while a few others run on at their present
    /// levels. The largest paused task then gets the headroom, as in a deadlock, and other tasks are killed if even
    /// that is gone.
    fn break_jam(&mut self, index: usize, tasks: &mut [&mut Task], reasons: &mut [Reason]) {
        let Some(at) = self.jammed(index, tasks, reasons) else { return };
        let overrun = tasks[at].overrun(self.reaction);
        let growth = |account: &Account| overrun + account.overrun + DEADLOCK_MARGIN * account.memory;
        self.kill_until_fits(index, growth(&self.accounts.list[index]), Some(at), Reason::Jam, tasks);
        let has_room = |account: &Account| account.excess(growth(account) + account.dying) <= 0.0;
        if tasks[at].state != TaskState::Dying && self.accounts.of(tasks[at].group).all(has_room) {
            self.accounts.run(tasks[at], overrun);
            reasons[at] = Reason::EndsAJam;
        }
    }

    /// The task that is to end a scope's jam. `None` if there is no jam, or if waiting is the better way out. That is
    /// so if the wait is shorter than the task's work so far, or if history has foreseen the task's rise.
    fn jammed(&self, index: usize, tasks: &[&mut Task], reasons: &[Reason]) -> Option<usize> {
        let inside = self.not_dying(index, tasks);
        let size = |&at: &usize| tasks[at].used().to_bits();
        let stuck =
            inside.clone().filter(|&at| matches!(reasons[at], Reason::NoMemory | Reason::GrowsTooFast));
        if stuck.clone().map(|at| tasks[at].used()).sum::<f32>() <= JAMMED * self.accounts.list[index].budget
        {
            return None;
        }
        let at = stuck.max_by_key(size)?;
        let awaited = inside.clone().filter(|&at| reasons[at].lets_run()).max_by_key(size)?;
        let (_, worked) = tasks[at].as_victim();
        let may_be_killed =
            |task: &Task| task.is_killable() && task.traits.attention == Attention::Unattended;
        let is_worth_ending = tasks[at].history.is_none()
            && tasks[awaited].step_time_left() > worked
            && inside.clone().all(|at| may_be_killed(tasks[at]))
            && self.accounts.has_cores(tasks[at]);
        is_worth_ending.then_some(at)
    }

    /// If no task runs in a scope, lets one task use the headroom. Kills other tasks if even the headroom is
    /// gone.
    fn break_deadlock(&mut self, index: usize, tasks: &mut [&mut Task], reasons: &mut [Reason]) {
        if self.accounts.list[index].running > 0 {
            return;
        }
        let Some(at) = self.finisher(index, tasks, reasons).or_else(|| self.largest(index, tasks)) else {
            return;
        };
        let (group, overrun) = (tasks[at].group, tasks[at].overrun(self.reaction));
        // The running tasks of other builds will give memory back sooner or later, so wait for those.
        let crowded = |account: &Account| account.running > 0 && account.spare() < overrun;
        if !self.accounts.has_cores(tasks[at]) || self.accounts.of(group).any(crowded) {
            return;
        }
        for index in 0..self.accounts.list.len() {
            let account = &self.accounts.list[index];
            if account.covers(group) && account.running == 0 {
                self.kill_until_fits(
                    index,
                    overrun + DEADLOCK_MARGIN * account.memory,
                    Some(at),
                    Reason::Deadlock,
                    tasks,
                );
            }
        }
        let emptying =
            |account: &Account| account.dying > 0.0 && account.excess(overrun + account.dying) > 0.0;
        if tasks[at].state != TaskState::Dying && !self.accounts.of(group).any(emptying) {
            self.accounts.run(tasks[at], overrun);
            reasons[at] = Reason::NothingElseRuns;
        }
    }

    fn not_dying<'j>(
        &'j self,
        index: usize,
        tasks: &'j [&mut Task],
    ) -> impl Iterator<Item = usize> + Clone + 'j {
        let account = &self.accounts.list[index];
        (0..tasks.len())
            .filter(move |&at| tasks[at].state != TaskState::Dying && account.covers(tasks[at].group))
    }

    /// The first task that is expected to get through its step in the headroom, and so give memory back.
    fn finisher(&self, index: usize, tasks: &[&mut Task], reasons: &[Reason]) -> Option<usize> {
        let account = &self.accounts.list[index];
        self.not_dying(index, tasks).find(|&at| {
            let more = tasks[at].need().max(tasks[at].overrun(self.reaction));
            tasks[at].guided
                && reasons[at] != Reason::BehindUnkillable
                && !tasks[at].is_blocked()
                && account.excess(more + DEADLOCK_MARGIN * account.memory) <= 0.0
        })
    }

    /// The largest task that is not blocked, which is the one to keep when not all can go on.
    fn largest(&self, index: usize, tasks: &[&mut Task]) -> Option<usize> {
        self.not_dying(index, tasks)
            .filter(|&at| !tasks[at].is_blocked())
            .max_by_key(|&at| (tasks[at].used().to_bits(), !tasks[at].features.arrival))
    }

    /// Kills the tasks that lose the least work for the memory that is wanted, until `more` fits in the scope.
    fn kill_until_fits(
        &mut self,
        index: usize,
        more: f32,
        spared: Option<usize>,
        reason: Reason,
        tasks: &mut [&mut Task],
    ) {
        let spared = spared.map(|at| (tasks[at].id, tasks[at].owner, tasks[at].need()));
        while self.accounts.list[index].excess(more) > 0.0 {
            let account = &self.accounts.list[index];
            let users = tasks.iter().chain(&self.queued_lanes);
            let users = users.filter(|task| {
                task.state != TaskState::Dying && account.covers(task.group) && task.used() > 0.0
            });
            let users = users.filter(|task| !task.is_held_at_a_step());
            let company = users.clone().count() > 1;
            // The spared task is killed last, and only if tasks that cannot be killed still use memory.
            let is_killable =
                |task: &Task| task.is_killable() && (company || spared.is_none_or(|(id, ..)| id != task.id));
            let mut stakes: BTreeMap<Victim, (f32, f32)> = BTreeMap::new();
            for task in users.filter(|task| is_killable(task)) {
                let (victim, lost) = task.as_victim();
                let (worked, used) = stakes.entry(victim).or_default();
                (*worked, *used) = (lost, *used + task.used());
            }
            let wanted = account.excess(more) + spared.map_or(0.0, |(.., need)| need);
            let loss = |&(victim, (worked, used)): &(Victim, (f32, f32))| {
                let is_spared = spared
                    .is_some_and(|(id, owner, _)| [Victim::Step(id), Victim::Task(owner)].contains(&victim));
                (is_spared, (worked / used.min(wanted)).to_bits())
            };
            let Some((victim, _)) = stakes.into_iter().min_by_key(loss) else { return };
            let lanes = self.queued_lanes.iter_mut().map(|task| &mut **task);
            let all = tasks.iter_mut().map(|task| &mut **task).chain(lanes);
            for task in all.filter(|task| victim.includes(task) && task.state != TaskState::Dying) {
                task.enter(self.now, TaskState::Dying);
                task.reason = reason;
                self.accounts.of_mut(task.group).for_each(|account| account.dying += task.used());
                self.actions.push(Action::Kill(task.id));
            }
        }
    }
}

fn is_settled(task: &Task) -> bool {
    task.need() <= SETTLED * task.used()
}

fn leeway(task: &Task) -> f32 {
    // At the start of a step a task uses little memory and is cheap to pause, so the stricter test applies.
    let fresh =
        task.is_held_at_a_step() || task.attempt.recorder.present().is_some_and(|trace| trace.samples() <= 2);
    let leeway = if task.state == TaskState::Running && !fresh { KEEP_LEEWAY } else { RESUME_LEEWAY };
    if task.is_unkillable() { leeway - UNKILLABLE_CAUTION } else { leeway + task.boldness() }
}
