//! The rule that keeps a build from waiting for ever.
//!
//! A task that counts as running may really be waiting for one that the scheduler holds back: through a
//! pipe, a file lock or a nested call. The scheduler does not try to find out which. When none of a
//! build's running tasks makes progress, it lets a held task go: past the limit on cores soon, and past
//! the limit on memory only after a long time, because a task may sleep and still need its memory.

use std::time::Duration;

use crate::model::Idleness;
use crate::scheduling::task::{Task, TaskState};
use crate::tuning::stall::*;

/// What the rule has made of one attempt.
#[derive(Clone, Copy, Default)]
pub struct StallState {
    idleness: Idleness,
    /// It counts against no core. That lasts to the end of the attempt, or the two ends of a pipe would
    /// take turns, with a stall between any two turns.
    pub gave_up_cores: bool,
    /// It does not count as running, until it makes progress again.
    pub is_blocked: bool,
    was_blocked: bool,
}

impl StallState {
    /// Whether it has done next to nothing for a while.
    pub fn is_idle(&self) -> bool {
        self.idleness.time >= SHORT_STALL
    }

    pub fn idle_time(&self) -> Duration {
        self.idleness.time
    }

    pub fn observe(&mut self, idleness: Idleness) {
        self.is_blocked &= idleness.time >= self.idleness.time && idleness.still >= self.idleness.still;
        self.idleness = idleness;
    }
}

/// Applies the rule to each group. Call it only when some task is paused or waiting.
pub fn relieve(started: &mut [&mut Task]) {
    let mut running: Vec<_> = started.iter_mut().filter(|task| task.state == TaskState::Running).collect();
    if running.iter().all(|task| task.attempt.stall.idleness.time < SHORT_STALL) {
        return;
    }
    running.sort_by_key(|task| task.group);
    for tasks in running.chunk_by_mut(|a, b| a.group == b.group) {
        let is_long = tasks.iter().all(|task| has_stalled_long(task));
        let is_short = tasks
            .iter()
            .map(|task| task.attempt.stall.idleness)
            .all(|idleness| idleness.time >= SHORT_STALL && !idleness.has_connection);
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

/// A blocked task may be killed for its memory. If it was only asleep, it gets longer the next time, so that
/// sleepers cannot kill each other for ever. A task that was blocked before, and then woke, gets the short
/// time.
fn has_stalled_long(task: &Task) -> bool {
    let StallState { idleness, was_blocked, .. } = task.attempt.stall;
    if task.unit.is_command() && task.is_unkillable() {
        // A test may well sleep, and cannot be retried. An idle server must not be waited for again and again.
        return idleness.time >= if was_blocked { SHORT_STALL } else { LONG_STALL * POLLING_FACTOR };
    }
    let long = if was_blocked && !idleness.has_connection {
        SHORT_STALL
    } else {
        LONG_STALL * (1 << task.kills.min(16))
    };
    idleness.still >= long || idleness.time >= long * POLLING_FACTOR
}
