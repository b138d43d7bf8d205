//! The order in which waiting tasks are tried.
//!
//! The task with the longest remaining chain comes first: its own weight, plus the commands that wait for it.
//! In a flat list all tails are equal, and the order is that of [`Tier`].

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::accounts::Accounts;
use crate::model::{CommandChain, GroupId, TaskId, UnitKind};
use crate::scheduling::forecast::Guide;
use crate::scheduling::task::Task;
use crate::tuning::admission::*;
use crate::tuning::chains::*;

/// The classes of the queue, from first to last. A longer chain moves a task ahead among the last three.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// A queued lane whose memory another task needs.
    UsesMemory,
    /// The task has waited so long that no other may overtake it, or it must run alone.
    Overdue,
    /// The task is known to need GPU memory. The largest comes first, as on the GPU.
    NeedsGpu,
    /// A compiler cache's look-up, which is quick, and may find that there is nothing to compile.
    Preprocess,
    /// None of the task's closest kin has started yet, and files of this kind may be the longest. The least
    /// familiar comes first.
    UnlikeAnyStarted,
    /// The task has a guide. The longest and heaviest comes first, so that the build does not end on it.
    Known,
    /// A similar task has started, but has not shown its peak yet. The largest source comes first.
    AwaitsExample,
}

/// Positive floats sort as their bits do, so the fields hold those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The weight of the task with its lead. Infinite for the tiers that go first whatever their chains.
    urgency: Reverse<u32>,
    pub tier: Tier,
    order: u32,
    guessed_length: Reverse<u32>,
    arrival: u64,
}

const FOREMOST: Reverse<u32> = Reverse(f32::INFINITY.to_bits());

impl Rank {
    /// `share` is one core's share of the budget.
    pub fn of(task: &Task, overdue: bool, share: f32) -> Self {
        let (first_time, standing) = (task.history.is_none() && task.kills == 0, task.standing);
        let (tier, order, weight) = match weight(task, share) {
            _ if overdue || task.runs_alone => (Tier::Overdue, 0, f32::INFINITY),
            _ if task.gpu.need.0 > 0 => (Tier::NeedsGpu, !(task.gpu.need.0 as f32).to_bits(), f32::INFINITY),
            _ if task.unit.kind == UnitKind::Preprocess => (Tier::Preprocess, 0, f32::INFINITY),
            _ if first_time && !task.best_match.is_familiar(&task.features) => {
                (Tier::UnlikeAnyStarted, task.best_match.nearest_started.to_bits(), standing.heaviest)
            }
            Some(weight) => (Tier::Known, !weight.to_bits(), weight),
            None => (Tier::AwaitsExample, u32::from(task.attempt.is_lane) * task.features.lane, 0.0),
        };
        let by_size = standing.chain.filter(|_| tier >= Tier::UnlikeAnyStarted);
        Self {
            urgency: Reverse((weight + TAIL_WEIGHT * standing.lead).to_bits()),
            tier,
            order,
            guessed_length: Reverse(by_size.map_or(0.0, |chain| chain.own).to_bits()),
            arrival: task.features.arrival,
        }
    }

    pub fn promoted_if(self, uses_needed_memory: bool) -> Self {
        if uses_needed_memory { Self { urgency: FOREMOST, tier: Tier::UsesMemory, ..self } } else { self }
    }
}

/// How much it would cost to end the build on this task. `None` if its guide has not shown that yet.
fn weight(task: &Task, share: f32) -> Option<f32> {
    // With memory to spare, it is safe to start a task whose example is still rising. Lanes keep their order.
    let is_harmless =
        |guide: &Guide| task.standing.has_ample_memory && !task.attempt.is_lane && guide.shape.peak < share;
    let guide = task
        .guide()
        .filter(|guide| guide.shape.has_peaked || task.has_lower_bound() || is_harmless(guide))?;
    let shape = &guide.shape;
    Some(
        (shape.area / share.max(1.0) + LENGTH_WEIGHT * shape.length)
            * (1.0 + DOUBT_WEIGHT * guide.doubt)
            * if shape.recording.cut_short { UNFINISHED_WEIGHT } else { 1.0 },
    )
}

/// Works out each waiting task's standing, on which its [`Rank`] depends. `awaited` are the commands outside the
/// queue that want a core now, or are about to.
pub fn line_up(
    waiting: &mut BTreeMap<TaskId, Box<Task>>,
    awaited: &[(GroupId, CommandChain)],
    accounts: &Accounts,
) {
    if !accounts.has_idle_core() {
        return;
    }
    for &group in accounts.list[0].groups {
        let mut tasks: Vec<_> =
            waiting.values_mut().filter(|task| task.group == group).map(|task| &mut **task).collect();
        set_leads(&mut tasks);
        // An expected command may never come, so some cores are always left to the queue.
        let cores = accounts.cores(group);
        let most_left = cores - (EAGER_CORES * cores as f32).ceil() as u32;
        let has_ample_memory = accounts.is_ample(0.0);
        for task in tasks {
            task.standing.has_ample_memory = has_ample_memory;
            let own = task.standing.chain;
            let goes_first = |&&(other, chain): &&(GroupId, CommandChain)| {
                other == group && own.is_some_and(|own| chain.is_clearly_longer_than(own))
            };
            task.standing.cores_to_leave =
                awaited.iter().filter(goes_first).take(most_left as usize).count() as u32;
        }
    }
    let heaviest = if waiting.values().any(|task| task.standing.lead > 0.0) {
        waiting.values().filter_map(|task| weight(task, accounts.prior(task.group).share)).fold(0.0, f32::max)
    } else {
        f32::MAX
    };
    waiting.values_mut().for_each(|task| task.standing.heaviest = heaviest);
}

/// A task that the graph lacks gets the longest lead, since there is no reason to put it behind the others.
fn set_leads(tasks: &mut [&mut Task]) {
    let lengths = tasks.iter().filter_map(|task| task.guide()).map(|guide| guide.shape.length);
    let (count, sum) = lengths.fold((0.0, 0.0), |(count, sum), length| (count + 1.0, sum + length));
    let seconds_per_guess = DEPTH_WEIGHT * if sum > 0.0 { sum / count } else { 1.0 };
    let tail = |task: &Task| {
        task.standing.chain.map(|chain| chain.tail * if chain.is_measured { 1.0 } else { seconds_per_guess })
    };
    let tails = tasks.iter().filter_map(|task| tail(task));
    let (shortest, longest) = (tails.clone().reduce(f32::min).unwrap_or(0.0), tails.fold(0.0, f32::max));
    for task in tasks {
        task.standing.lead = tail(task).unwrap_or(longest) - shortest;
    }
}

/// Whether so much more waits for the task than for others that memory is reserved for it at once.
pub fn is_critical(task: &Task) -> bool {
    task.guide().is_some_and(|guide| task.standing.lead > CRITICAL_LEAD * guide.shape.length)
}
