//! The rule that keeps a build from waiting for ever.
//!
//! A task that counts as running may really be waiting for a held or paused one, through a pipe, a lock or a
//! socket. The scheduler does not try to find out for which. When none of a group's running tasks makes
//! progress, it lets another task go: past the limit on cores soon, and past the limit on memory only much
//! later, because a task may sleep and still need its memory.
//!
//! The table gives how long a stall lasts before another task may have an extra core, may use memory that is
//! free but was planned for the stalled tasks, or may take the stalled tasks' own memory.
//!
//! | the running tasks | an extra core | the free memory | the stalled tasks' memory |
//! |---|---|---|---|
//! | sleep or poll, and can be retried | 2 s | 6 s | 12 s, or 60 s if they poll |
//! | sleep or poll, and run only once | 2 s | 0.7 s | 25 s |
//! | are busy in steady memory | 15 s | 6 s | 30 s, or 10 minutes if they run only once |
//!
//! A task that spins on a lock looks like one that computes in steady memory. So a busy task is first given
//! as long again as it had worked before, and a wrong guess costs little. Tasks that run only once, wait for
//! each other and do not fit together end as they do without ramjob, in an OOM kill.

use std::time::Duration;

use crate::model::{GroupId, Idleness, TaskState};
use crate::scheduling::task::{StallState, Task};
use crate::tuning::claims::RESTING_MARGIN;
use crate::tuning::stall::*;

/// Whether the task may be spinning on a lock: its memory has been steady for `least`, and for longer than
/// the task had worked before that. Memory that swings without reaching a new peak counts too, after much
/// longer.
fn may_be_spinning(task: &Task, least: Duration) -> bool {
    let Idleness { steady, since_peak, .. } = task.attempt.stall.idleness;
    let before = |time| Duration::from_secs_f32(task.attempt.worked).saturating_sub(time).max(least);
    steady >= least && steady >= before(steady)
        || since_peak >= least && since_peak >= before(since_peak) * RESTLESS_FACTOR
}

/// Whether a command seems to have all the memory that it needs. Never `true` for a compile, since compiles
/// often rise again after a level stretch.
pub fn has_levelled_off(task: &Task) -> bool {
    task.unit.is_command() && !task.has_lower_bound() && may_be_spinning(task, LEVEL_STRETCH)
}

/// Whether the running `task` seems to make no progress, so that `taker` may use the memory that is really
/// free. Never `true` for an unkillable task that has yet to reach its recorded peak.
///
/// A paused `taker` that cannot be killed has already grown to near the budget under `claims`. Only the
/// headroom is left for its turn, so it waits longer.
pub fn yields_its_turn(task: &Task, taker: &Task) -> bool {
    let rest = if taker.is_unkillable() && taker.state == TaskState::Paused { FIRST_TURN } else { REST };
    let is_resting = task.is_unkillable() && task.attempt.stall.idle_time() >= rest;
    let has_a_peak_ahead =
        task.is_unkillable() && task.has_a_record() && task.peak > RESTING_MARGIN * task.used();
    (is_resting || may_be_spinning(task, FIRST_TURN)) && !has_a_peak_ahead
}

/// Applies the rule to each group. Call it only when some task is paused or waiting.
///
/// In the `hopeless` groups a long wait has already ended in an OOM kill. Their tasks evidently wait for each
/// other and do not fit together, so the long wait is not repeated.
pub fn relieve(started: &mut [&mut Task], hopeless: &[GroupId]) {
    let mut running: Vec<_> = started.iter_mut().filter(|task| task.state == TaskState::Running).collect();
    if running.iter().all(|task| !task.attempt.stall.is_idle() && !may_be_spinning(task, FIRST_CORE_WAIT)) {
        return;
    }
    running.sort_by_key(|task| task.group);
    for tasks in running.chunk_by_mut(|a, b| a.group == b.group) {
        let is_long = tasks.iter().all(|task| has_stalled_long(task, hopeless.contains(&task.group)));
        let coreless =
            tasks.iter().filter(|task| task.attempt.stall.gave_up_cores && task.counts_cores()).count();
        let is_short = tasks.iter().all(|task| {
            let StallState { idleness, .. } = task.attempt.stall;
            (idleness.time >= SHORT_STALL && !idleness.has_connection)
                || may_be_spinning(task, FIRST_CORE_WAIT * (1 << coreless.min(16)))
        });
        let mut stalls: Vec<_> = tasks.iter_mut().map(|task| &mut task.attempt.stall).collect();
        if is_long {
            stalls.iter_mut().for_each(|stall| (stall.is_blocked, stall.was_blocked) = (true, true));
        }
        // Cores are freed for one task at a time, since the task that then starts may end the stall.
        if let Some(stall) = stalls.into_iter().find(|stall| (is_long || is_short) && !stall.gave_up_cores) {
            stall.gave_up_cores = true;
        }
    }
}

/// Whether the task has stalled for long enough to count as *blocked*. A blocked task may be killed for its
/// memory. The time doubles with each kill, so that tasks that merely sleep cannot kill each other for ever.
/// A task that was blocked before in this attempt, and then woke, gets only the short time.
fn has_stalled_long(task: &Task, is_hopeless: bool) -> bool {
    let StallState { idleness, was_blocked, .. } = task.attempt.stall;
    if task.is_unkillable() {
        // A test may well sleep or compute, and cannot be retried, so it gets longer. But a server that goes
        // idle again and again gets the long time only once.
        return idleness.time >= if was_blocked || is_hopeless { SHORT_STALL } else { LONGEST_SLEEP }
            || may_be_spinning(task, LONGEST_SPIN);
    }
    let doubled = |time: Duration| time * (1 << task.kills.min(16));
    let long = if was_blocked && !idleness.has_connection { SHORT_STALL } else { doubled(LONG_STALL) };
    idleness.still >= long
        || idleness.time >= long * POLLING_FACTOR
        || may_be_spinning(task, doubled(LONG_SPIN))
}
