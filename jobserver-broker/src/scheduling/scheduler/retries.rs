//! What becomes of a task, or of one step, that has been killed.
//!
//! A task is retried on better and better terms: on one thread after two kills among its lanes, and alone
//! after four kills, or after an OOM kill that it probably caused. So a build that works at `-j1` finishes.
//! A step that has a shim is retried by itself first, and that counts as no kill of its task.

use std::time::Duration;

use super::Scheduler;
use crate::model::{Killer, TaskId, TaskState};
use crate::scheduling::explanation::Reason;
use crate::scheduling::policy::TrendTracker;
use crate::scheduling::task::Task;
use crate::tuning::admission::{LIKELY_CAUSE, MOST_KILLS};
use crate::tuning::lanes::MOST_KILLS_IN_LANES;

impl Scheduler {
    /// Whether another attempt may fare better. It cannot after an OOM kill of a task that ran alone on one
    /// thread.
    fn can_retry(&self, id: TaskId, killer: Killer) -> bool {
        let may_fit = |task: &Task| {
            killer == Killer::Ramjob
                || (!task.runs_alone && (task.attempt.accompanied || self.has_threads(id)))
        };
        self.attempt_of(id).is_some_and(may_fit) && self.gpus.allows_retry(id)
    }

    /// Puts a task back in the queue after it was killed, or ran out of GPU memory. Returns `false` if a
    /// retry cannot help, and the caller must then [finish](Self::finish) the task.
    pub fn requeue(&mut self, now: Duration, task: TaskId, killer: Killer) -> bool {
        if !self.can_retry(task, killer) {
            return false;
        }
        let had_threads = self.has_threads(task);
        self.join_lanes(task);
        let Some(mut task) = self.started.remove(&task) else { return false };
        self.gpus.requeue(now, task.id);
        let memory = self.trackers.first().map_or(0.0, TrendTracker::steady);
        let suspect = task.kills > 0 || !task.attempt.accompanied || task.reached > LIKELY_CAUSE * memory;
        task.reset(now);
        task.runs_alone = (killer == Killer::Kernel && suspect) || task.kills >= MOST_KILLS;
        let is_alone = self.started.is_empty() && self.splits.is_empty();
        task.is_single_threaded |= had_threads && (is_alone || task.kills >= MOST_KILLS_IN_LANES);
        task.expect_next_attempt();
        task.set_best_match(self.best_match_for(&task));
        self.waiting.insert(task.id, task);
        true
    }

    /// Orders a retry of a step that has been reported as killed. `is_too_large` says that the step's own size seems to
    /// have caused an OOM kill. Returns `false` if another run would fare no better, and the caller must then release
    /// the step. A second such kill shows that the scheduler misjudges the memory, so the whole task is then retried.
    pub fn retry_step(&mut self, now: Duration, task: TaskId, step: u32, is_too_large: bool) -> bool {
        let Some(lane) = self.splits.get(&task).and_then(|split| split.shims.lane_if_first_lost(step)) else {
            return false;
        };
        let mut others = self.started.values().chain(self.waiting.values()).filter(|other| other.id != lane);
        let has_company = others.any(|other| other.used() > 0.0 && !other.is_held_at_a_step());
        let may_fit = has_company || !is_too_large;
        let split = self.splits.get_mut(&task).filter(|split| may_fit && split.shims.can_retry(lane));
        let Some(split) = split else { return false };
        split.shims.retry(lane);
        if let Some(mut lane) = self.waiting.remove(&lane).or_else(|| self.started.remove(&lane)) {
            lane.enter(now, TaskState::Dying);
            lane.reason = Reason::KilledByOthers;
            self.started.insert(lane.id, lane);
        }
        true
    }

    /// Whether a waiting task is to run one step at a time, because several at once did not fit.
    pub fn is_single_threaded(&self, task: TaskId) -> bool {
        self.waiting.get(&task).is_some_and(|task| task.is_single_threaded)
    }

    /// Says that a task which has just been submitted again was killed before, and whether it ran alone then.
    pub fn recall_kill(&mut self, task: TaskId, was_alone: bool) {
        if let Some(task) = self.waiting.get_mut(&task) {
            (task.kills, task.is_single_threaded, task.runs_alone) =
                (1 + u32::from(was_alone), true, was_alone);
        }
    }

    /// The task, or its first lane. `None` if the task has no attempt under way.
    fn attempt_of(&self, task: TaskId) -> Option<&Task> {
        let first = self.started.get(&task).or(self.resting.get(&task)).or(self.waiting.get(&task))?;
        (first.state != TaskState::Waiting || first.attempt.is_lane).then_some(first)
    }

    fn has_threads(&self, task: TaskId) -> bool {
        let was_given_some = |task: &Task| task.attempt.threads > 1 || task.attempt.granted_lanes > 1;
        self.attempt_of(task).is_some_and(was_given_some) || self.lanes_of(task).len() > 1
    }
}
