//! Whether a task that has failed runs again, and how.

use std::mem;

use platform::events::uptime;
use platform::memory::Limits;

use super::Coordinator;
use crate::brokering::protocol::{AttemptExit, StoppingTool, ToClient};
use crate::brokering::server::builds::{Builds, OpenBuild};
use crate::brokering::server::costs;
use crate::brokering::server::failure::{self, Cause};
use crate::brokering::server::task::BrokerTask;
use crate::model::{Event, Killer, Outcome, Record, Route, TaskId, TaskState};
use crate::scheduling::Observation;
use crate::tuning::broker::SMALL_BESIDE_LIMIT;

/// Whether to start the task lean at once: a lean attempt has finished before, and history shows that a usual
/// one does not fit this limit.
pub fn has_needed_lean(task: &BrokerTask, known: &[Record], limits: &Limits) -> bool {
    if !task.spec.traits.can_be_lean || known.len() < 2 {
        return false;
    }
    let find = |unit, cut_short| {
        known.iter().find(|record| record.unit == unit && record.recording.cut_short == cut_short)
    };
    let does_not_fit = || {
        let limit = limits.tightest()?.limit.size;
        let whole = find(task.spec.unit.clone(), false).map(|record| record.recording.peak() > limit);
        let killed =
            || Some(find(task.spec.unit.clone(), true)?.recording.peak() > limit.scaled(SMALL_BESIDE_LIMIT));
        whole.or_else(killed)
    };
    find(task.spec.unit.lean(), false).is_some() && does_not_fit() == Some(true)
}

pub(super) fn warn_of_outsider(task: &BrokerTask, build: &mut OpenBuild) {
    let source = &task.spec.unit.source;
    let text = format!("{source} was killed by another program, such as earlyoom, and was retried");
    build.log.warn("outsider", &text);
}

impl Coordinator {
    /// Decides what follows an attempt's exit. Returns the task's outcome, or `None` if the task is queued
    /// for a retry.
    pub fn judge_exit(&mut self, id: TaskId, exit: &AttemptExit, builds: &mut Builds) -> Option<Outcome> {
        self.tasks.entry(id).and_modify(|task| {
            (task.attempt.is_end_unseen, task.attempt.cost) =
                (!exit.is_seen, costs::of_exit(&task.spec, exit));
        });
        if let Some(peak) = exit.gpu_peak {
            self.scheduler.observe(uptime(), Observation::GpuPeak(id, peak));
        }
        if exit.success {
            return Some(Outcome::Succeeded);
        }
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.state != TaskState::Waiting) else {
            self.outbox.send(id, ToClient::Final);
            return Some(Outcome::Failed);
        };
        task.attempt.peak = task.attempt.peak.max(exit.largest);
        let build = builds.get_mut(task.build)?;
        let cause = Cause::of(task, exit, self.groups.limits(task.group), build.log.most_budget);
        if build.spec.wants_reasons {
            self.outbox.send(id, ToClient::Reason(format!("failed at {}: {cause}", task.attempt.peak)));
        }
        if cause.is_the_kernel() && exit.is_seen && exit.looks_killed {
            build.log.add(Event::Victim { job: id });
        }
        let killer =
            if matches!(cause, Cause::Ramjob | Cause::Error) { Killer::Ramjob } else { Killer::Kernel };
        let is_aborted = build.is_aborted;
        let runs_again = match task.spec.route {
            _ if cause == Cause::Error => {
                exit.gpu_shortage.is_some_and(|shortage| self.retry_for_gpu(id, shortage, builds))
            }
            _ if is_aborted => false,
            Route::Shim | Route::Unwatched => self.requeue(id, cause, killer, exit, builds),
            Route::Adopted | Route::Once => false,
        };
        let task = self.tasks.get_mut(&id)?;
        let build = builds.get_mut(task.build)?;
        if runs_again {
            (task.state, self.has_news) = (TaskState::Waiting, true);
            if cause == Cause::Outsider {
                warn_of_outsider(task, build);
            }
            build.log.add(Event::Retried { job: id, killer, reached: mem::take(&mut task.attempt).peak });
            self.outbox.send(id, ToClient::Again);
            return None;
        }
        if cause.outcome() == Outcome::OutOfMemory {
            let text = failure::out_of_memory_message(task, self.groups.limits(task.group));
            self.outbox.send(id, ToClient::Warn(text));
        }
        self.outbox.send(id, ToClient::Final);
        if let Some(tool) = exit.stops {
            self.withdraw_from(tool.into(), build);
        }
        Some(cause.outcome())
    }

    /// Tells the build's waiting tasks and commands that their build tool is stopping after a failure.
    pub fn withdraw_from(&self, stopping: StoppingTool, build: &mut OpenBuild) {
        build.stopping = Some(stopping);
        let waiting = self
            .tasks
            .iter()
            .filter(|(_, task)| task.build == build.spec.id && task.state == TaskState::Waiting);
        let waiting = waiting.map(|(&id, _)| id).chain(self.core_queue.waiting_in(build.spec.id));
        waiting.for_each(|id| self.withdraw(id, stopping));
    }

    /// A task is not withdrawn if it is part of a command that has begun. Withdrawing the compile from `rm -f
    /// app && cc -o app` would leave no `app`.
    pub(super) fn withdraw(&self, id: TaskId, stopping: StoppingTool) {
        if !self.core_queue.has_begun(id, stopping.tool) {
            self.outbox.send(id, ToClient::Withdraw(stopping));
        }
    }

    /// Queues a killed task again, with lean settings if no other remedy is left. Returns `true` if the task
    /// was queued.
    fn requeue(
        &mut self,
        id: TaskId,
        cause: Cause,
        killer: Killer,
        exit: &AttemptExit,
        builds: &mut Builds,
    ) -> bool {
        let Some(task) = self.tasks.get_mut(&id) else { return false };
        let may_turn_lean = task.spec.traits.can_be_lean && !task.is_lean;
        let mut is_requeued = self.scheduler.requeue(uptime(), id, killer);
        // The scheduler refuses to retry a task that met an OOM kill while it ran alone. If other programs
        // were the cause, the kill is reported as ramjob's own, which the scheduler always retries.
        if !is_requeued && task.displacements < cause.retries_alone() {
            task.displacements += 1;
            is_requeued = self.scheduler.requeue(uptime(), id, Killer::Ramjob);
        }
        let needs_lean = if is_requeued {
            // A GPU compiler needs no lean settings for this, since its grant already gives it one thread.
            self.scheduler.is_single_threaded(id) && task.spec.unit.archs.is_empty()
        } else {
            cause.outcome() == Outcome::OutOfMemory
        };
        if !(may_turn_lean && needs_lean) {
            return is_requeued;
        }
        self.record(id, Outcome::OutOfMemory, exit.largest, builds);
        let Some(task) = self.tasks.get_mut(&id) else { return false };
        task.is_lean = true;
        let source = &task.spec.unit.source;
        let text = format!("{source} did not fit, and ran again with settings that trade time for memory");
        builds.warn(task.build, source, &text);
        self.scheduler.submit(uptime(), id, task.request(Vec::new(), Vec::new()));
        self.scheduler.recall_kill(id, !is_requeued);
        self.outbox.send(id, ToClient::BeLean);
        true
    }
}
