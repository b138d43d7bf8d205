//! Keeps the cores busy to the end of a build, by lending the core of a short task to a long one.
//!
//! Five equal files on four cores take two rounds, and three cores are idle in the second. If the files share
//! the cores, they take a round and a quarter. So when a task with no core would end well after the others,
//! the running task that has the least left to do is paused for it. The lender gets the next free core, or
//! borrows one in its turn.
//!
//! This rests on forecasts of time, and a pause may be noticed. So the rule applies only while all tasks are
//! ordinary compiles or links of one group. A lender may have a lock that another task needs, as behind `flock`. So
//! no core is lent while a task stands still, and a task that comes to stand still gives its core to a lender.

use std::collections::BTreeMap;
use std::time::Duration;

use super::admission::Admission;
use crate::model::{TaskId, TaskState};
use crate::scheduling::decision::Action;
use crate::scheduling::explanation::Reason;
use crate::scheduling::task::Task;
use crate::tuning::ending::*;
use crate::tuning::pacing::{RESUME_LEEWAY, RESUME_MARGIN};

/// The passing of a core from a running task to a held or paused one.
#[derive(Clone, Copy)]
pub struct Loan {
    lender: TaskId,
    borrower: TaskId,
}

impl Loan {
    /// Finds a loan that shortens the build, and whose borrower fits in the memory. A held borrower is started,
    /// and the rest is left to [`Self::carry_out`]. Call it only when no more tasks are expected.
    pub fn arrange(
        admission: &mut Admission,
        started: &[&mut Task],
        waiting: &mut BTreeMap<TaskId, Box<Task>>,
    ) -> Option<Self> {
        let group = started.first()?.group;
        let cores = admission.accounts.cores(group);
        if !admission.actions.is_empty()
            || admission.accounts.idle_cores(group) > 0
            || waiting.len() > MOST_WAITING_PER_CORE * cores as usize
        {
            return None;
        }
        let tasks = started.iter().map(|task| &**task).chain(waiting.values().map(|task| &**task));
        // While more work waits for some tasks than for others, the order of the chains decides.
        let tail = |task: &Task| task.standing.chain.map_or(0.0, |chain| chain.tail);
        let last_work = tail(started[0]);
        if !tasks.clone().all(|task| task.group == group && is_ordinary(task) && tail(task) == last_work) {
            return None;
        }
        let loan = Self::choose(tasks, cores, admission.accounts.is_ample(0.0))?;
        admission.accounts.of_mut(group).for_each(|account| account.busy -= 1);
        let fits = match waiting.get_mut(&loan.borrower) {
            Some(held) => admission.start_out_of_turn(held),
            None => started.iter().any(|task| task.id == loan.borrower && make_room(admission, task)),
        };
        admission.accounts.of_mut(group).for_each(|account| account.busy += u32::from(!fits));
        fits.then_some(loan)
    }

    /// If a running task stands still while a lender is paused, frees that task's core for the lender. The rule for
    /// stalls would do so only seconds later, and only once all running tasks stood still.
    pub fn recall(started: Vec<&mut Task>) {
        let (lenders, others): (Vec<_>, Vec<_>) = started
            .into_iter()
            .partition(|task| task.state == TaskState::Paused && task.reason == Reason::LendsCore);
        let idlers =
            others.into_iter().filter(|task| stands_still(task) && !task.attempt.stall.gave_up_cores);
        for (idler, _) in idlers.zip(lenders) {
            idler.attempt.stall.gave_up_cores = true;
        }
    }

    fn choose<'t>(tasks: impl Iterator<Item = &'t Task> + Clone, cores: u32, is_ample: bool) -> Option<Self> {
        let by_time_left = |task: &&Task| time_left(task).to_bits();
        let borrower =
            tasks.clone().filter(|task| task.state != TaskState::Running).max_by_key(by_time_left)?;
        let lender = tasks.clone().filter(|task| may_lend(task, is_ample)).min_by_key(by_time_left)?;
        let (long, short) = (time_left(borrower), time_left(lender));
        // All cores would fall idle together after this time, if the work could be shared out evenly.
        let even_end = tasks.map(work_left).sum::<f32>() / cores as f32;
        let is_due = URGENCY * long >= even_end && short + long > LATE * even_end;
        let is_worth_a_pause = (LEAST_GAIN..=MOST_LENDER_SHARE * long).contains(&short);
        (is_due && is_worth_a_pause).then_some(Self { lender: lender.id, borrower: borrower.id })
    }

    /// Pauses the lender, and resumes the borrower if that is paused. Returns the borrower if it was held.
    pub fn carry_out(
        self,
        now: Duration,
        starts: u64,
        started: &mut [&mut Task],
        actions: &mut Vec<Action>,
    ) -> Option<TaskId> {
        let lender = started.iter_mut().find(|task| task.id == self.lender)?;
        lender.enter(now, TaskState::Paused);
        (lender.reason, lender.deferred_at) = (Reason::LendsCore, starts);
        // The pause comes first, so that no more run at any moment than there are cores.
        actions.insert(0, Action::Pause(self.lender));
        let Some(borrower) = started.iter_mut().find(|task| task.id == self.borrower) else {
            return Some(self.borrower);
        };
        borrower.enter(now, TaskState::Running);
        borrower.reason = Reason::Fits;
        actions.push(Action::Resume(self.borrower));
        None
    }
}

/// Counts a paused task as running, if it has the cores and the rest of its step fits.
fn make_room(admission: &mut Admission, task: &Task) -> bool {
    let (accounts, overrun) = (&mut *admission.accounts, task.overrun(admission.reaction));
    let fits = accounts.has_cores(task)
        && accounts.can_stop(task, RESUME_MARGIN * overrun)
        && accounts.step_fits(task, &accounts.rise(task.curve.firm(), task.used()), RESUME_LEEWAY);
    if fits {
        accounts.run(task, overrun);
    }
    fits
}

/// Whether the task is a compile or a link that only wants a core and host memory, and makes progress.
fn is_ordinary(task: &Task) -> bool {
    task.is_killable()
        && task.state != TaskState::Dying
        && !task.unit.is_command()
        && !task.takes_cores_unasked()
        && task.traits.time_limit.is_none()
        && !task.runs_alone
        && !task.gpu.is_barred
        && !task.attempt.stall.gave_up_cores
        && !stands_still(task)
}

/// Whether the task counts as running, but did nothing at all between the last two readings.
fn stands_still(task: &Task) -> bool {
    task.state == TaskState::Running && !task.attempt.stall.idleness.still.is_zero()
}

/// A pause freezes the forecast, so that must reach to the task's end, and rest on more than a first sample.
/// Unless memory is ample, a task that is rising to a peak keeps its core, since the other tasks' peaks were
/// planned around that one.
fn may_lend(task: &Task, is_ample: bool) -> bool {
    task.state == TaskState::Running
        && task.cores() == 1
        && task.curve.has_an_end()
        && !task.has_just_begun_a_step()
        && (is_ample || task.need() <= MOST_LENDER_GROWTH * task.used())
}

/// The seconds for which the task, or each of its lanes, is expected to run yet.
fn time_left(task: &Task) -> f32 {
    match task.state {
        TaskState::Waiting => {
            task.guide().map_or(0.0, |guide| (guide.shape.length - task.attempt.worked).max(0.0))
        }
        _ => task.curve.span(),
    }
}

/// The same in seconds of one core.
fn work_left(task: &Task) -> f32 {
    time_left(task) * if task.attempt.is_lane { 1.0 } else { task.lanes_wanted() as f32 }
}
