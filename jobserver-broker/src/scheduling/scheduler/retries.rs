//! What becomes of a task that has been killed.
//!
//! A task is retried on better and better terms: on one thread after two kills among its lanes, and alone
//! after four kills, or after an OOM kill that it probably caused. So a build that works at `-j1` finishes.

use std::time::Duration;

use super::Scheduler;
use crate::model::{Killer, TaskId, TaskState};
use crate::scheduling::policy::TrendTracker;
use crate::scheduling::task::Task;
use crate::tuning::admission::{LIKELY_CAUSE, MOST_KILLS};
use crate::tuning::lanes::MOST_KILLS_IN_LANES;

impl Scheduler {
    /// Whether another attempt may fare better. It cannot after an OOM kill of a task that ran alone on one
    /// thread.
    fn can_retry(&self, id: TaskId, killer: Killer) -> bool {
        let may_fit = |task: &Task| {
            killer == Killer::Ramjob || (!task.runs_alone && (task.attempt.accompanied || has_threads(task)))
        };
        self.attempt_of(id).is_some_and(may_fit) && self.gpus.allows_retry(id)
    }

    /// Puts a task back in the queue after it was killed, or ran out of GPU memory. Returns `false` if a
    /// retry cannot help, and the caller must then [finish](Self::finish) the task.
    pub fn requeue(&mut self, now: Duration, task: TaskId, killer: Killer) -> bool {
        if !self.can_retry(task, killer) {
            return false;
        }
        let had_threads = self.attempt_of(task).is_some_and(has_threads);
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
}

fn has_threads(task: &Task) -> bool {
    task.attempt.threads > 1 || task.attempt.granted_lanes > 1 || task.attempt.is_lane
}
