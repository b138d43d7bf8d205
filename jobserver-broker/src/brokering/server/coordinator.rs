//! Tells the scheduler what happens to the tasks, and passes its decisions on to their shims and their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, SystemTime};

use platform::events::uptime;
use platform::memory::LimitId;

use super::builds::{Builds, OpenBuild};
use super::connections::Outbox;
use super::failure::{self, Cause};
use super::priority::Priority;
use super::sampler::Sampler;
use super::scopes::{Groups, Layout};
use super::storage::Known;
use super::task::BrokerTask;
use crate::brokering::protocol::{AttemptExit, StepOrder, TaskSpec, ToClient};
use crate::model::{Binding, BuildId, Bytes, Event, Killer, Outcome, Record, Route, TaskId, TaskRequest};
use crate::scheduling::{Action, Decision, Hold, Scheduler, TaskState};

pub struct Coordinator {
    pub tasks: BTreeMap<TaskId, BrokerTask>,
    pub groups: Groups,
    /// The clients that can hold single steps.
    pub allowing_holds: BTreeSet<TaskId>,
    scheduler: Scheduler,
    sampler: Sampler,
    priority: Priority,
    outbox: Outbox,
    /// Something has happened that the scheduler has not yet decided on.
    has_news: bool,
}

impl Coordinator {
    pub fn new(outbox: Outbox, open_files: u64) -> Self {
        let (tasks, groups, scheduler, priority) = Default::default();
        Self {
            tasks,
            groups,
            allowing_holds: BTreeSet::new(),
            scheduler,
            sampler: Sampler::new(open_files),
            priority,
            outbox,
            has_news: false,
        }
    }

    pub fn next_decision(&self) -> Option<Duration> {
        (!self.tasks.is_empty()).then_some(if self.has_news { Duration::ZERO } else { self.sampler.due_at })
    }

    pub fn submit(&mut self, id: TaskId, task: BrokerTask, known: Known, builds: &mut Builds) {
        let Some(build) = builds.get_mut(task.build) else { return };
        let TaskSpec { unit, source_size, route, threads, running, .. } = task.spec.clone();
        let dropped = known.dropped_architectures(&unit);
        let known: Vec<_> = known.history.into_iter().chain(known.profile).collect();
        if let Some(archs) = dropped {
            let text =
                format!("{} is no longer built for {archs}: the architecture list has shrunk", unit.source);
            // A build with a supervisor of its own ends with a summary, which has its warnings.
            if build.log.warn(&archs, &text) && build.spec.owned_since.is_none() {
                self.outbox.send(id, ToClient::Warn(text));
            }
        }
        let usual = known.iter().find(|record| record.unit == unit).or(known.first());
        let (length, peak) = usual.map(|record| (record.recording.length(), record.recording.peak())).unzip();
        build.log.add(Event::Queued { job: id, unit: unit.clone(), route, length, peak });
        build.stopping.iter().for_each(|&tool| self.outbox.send(id, ToClient::Withdraw(tool)));

        let request = TaskRequest { group: task.group, unit, source_size, route, threads, known };
        self.tasks.insert(id, task);
        if running {
            self.scheduler.rejoin(uptime(), id, request);
            self.begin_attempt(id, 1, builds);
        } else {
            self.scheduler.submit(uptime(), id, request);
        }
        if self.allowing_holds.contains(&id) {
            self.scheduler.allow_holds(id);
        }
        if running || route == Route::Adopted {
            // It holds memory already, which must be known before anything is decided.
            self.sampler.due_at = Duration::ZERO;
        }
        self.has_news = true;
    }

    /// Samples the tasks if that is due, and carries out what the scheduler makes of it and of any news.
    pub fn decide(&mut self, builds: &mut Builds) {
        let now = uptime();
        let is_due = now >= self.sampler.due_at;
        if !(mem::take(&mut self.has_news) || is_due) || self.tasks.is_empty() {
            return;
        }
        if is_due {
            self.sampler.sample(now, &mut self.tasks, &mut self.scheduler, builds);
        }
        let layout = self.groups.lay_out(self.tasks.values(), builds, is_due);
        let awaits_memory =
            self.tasks.values().any(|task| task.state == TaskState::Waiting && task.displacements > 0);
        let must_yield =
            |(limit, free): &(LimitId, Bytes)| self.priority.must_yield(now, limit, *free, awaits_memory);
        self.scheduler.set_yielding(layout.least_free.as_ref().is_some_and(must_yield));
        let decision = self.scheduler.decide(now, &layout.scopes);
        self.sampler.plan_next(now, decision.next_sample);
        if layout.wants_reasons {
            self.explain(&layout, &decision, builds);
        }
        for Hold { task, steps } in self.scheduler.take_holds() {
            self.tasks.entry(task).and_modify(|task| task.attempt.held_steps.clone_from(&steps));
            self.outbox.order_steps(task, StepOrder::Hold(steps));
        }
        decision.actions.iter().for_each(|&action| self.act(action, builds));
        self.log_state(is_due.then_some(now), &layout, &decision, builds);
    }

    /// Has a failed task try again if it was killed, and that can help. Otherwise it returns how it ends.
    pub fn judge_failure(&mut self, id: TaskId, exit: &AttemptExit, builds: &mut Builds) -> Option<Outcome> {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.state != TaskState::Waiting) else {
            self.outbox.send(id, ToClient::Final);
            return Some(Outcome::Failed);
        };
        task.attempt.peak = task.attempt.peak.max(exit.largest);
        let (limits, build) = (self.groups.limits(task.group), builds.get_mut(task.build)?);
        let cause = Cause::of(task, exit, limits, build.log.most_budget);
        if build.spec.wants_reasons {
            self.outbox.send(id, ToClient::Reason(format!("failed at {}: {cause}", task.attempt.peak)));
        }
        let killer = if cause == Cause::Ramjob { Killer::Ramjob } else { Killer::Kernel };
        if cause != Cause::Error && task.spec.route == Route::Shim && !build.is_aborted {
            let mut is_requeued = self.scheduler.requeue(uptime(), id, killer);
            // The scheduler gives up on a task that the kernel killed while it was alone, unless overruled.
            if !is_requeued && task.displacements < cause.retries_alone() {
                task.displacements += 1;
                is_requeued = self.scheduler.requeue(uptime(), id, Killer::Ramjob);
            }
            if is_requeued {
                (task.state, self.has_news) = (TaskState::Waiting, true);
                if cause == Cause::Outsider {
                    let source = &task.spec.unit.source;
                    build.log.warn(
                        "outsider",
                        &format!("{source} was killed by another program, such as earlyoom, and was retried"),
                    );
                }
                build.log.add(Event::Retried { job: id, killer, reached: mem::take(&mut task.attempt).peak });
                self.outbox.send(id, ToClient::Again);
                return None;
            }
        }
        if cause.outcome() == Outcome::OutOfMemory {
            self.outbox.send(id, ToClient::Warn(failure::out_of_memory_message(task, limits)));
        }
        self.outbox.send(id, ToClient::Final);
        if let Some(tool) = exit.stops {
            build.stopping = Some(tool);
            let waiting = self
                .tasks
                .iter()
                .filter(|(_, it)| it.build == build.spec.id && it.state == TaskState::Waiting);
            waiting.for_each(|(&other, _)| self.outbox.send(other, ToClient::Withdraw(tool)));
        }
        Some(cause.outcome())
    }

    /// Forgets a task and saves its recording. Returns its build, if there was such a task.
    pub fn finish(
        &mut self,
        id: TaskId,
        outcome: Outcome,
        largest: Bytes,
        builds: &mut Builds,
    ) -> Option<BuildId> {
        let BrokerTask { build, spec: TaskSpec { unit, source_size, .. }, attempt, .. } =
            self.tasks.remove(&id)?;
        self.has_news = true;
        if let Some(recording) = self.scheduler.finish(uptime(), id, outcome, largest) {
            builds.storage.save(build, Record { unit, source_size, recording });
        }
        if self.tasks.is_empty() {
            self.priority.release();
        }
        // The kernel's figure counts mapped libraries too, so it is used only where samples saw far less.
        let peak = if attempt.peak > largest.scaled(0.5) { attempt.peak } else { largest };
        builds.log(build, Event::Finished { job: id, outcome, peak });
        builds.get_mut(build)?.active_at = uptime();
        Some(build)
    }

    fn begin_attempt(&mut self, id: TaskId, threads: u32, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        (task.state, task.attempt.began, task.attempt.threads) =
            (TaskState::Running, Some(SystemTime::now()), threads);
        task.attempt.oom_kills = self.groups.limits(task.group).oom_kills();
        task.note_progress(uptime());
        builds.log(task.build, Event::Started { job: id, threads });
    }

    fn act(&mut self, action: Action, builds: &mut Builds) {
        let (id, state, order, event) = match action {
            Action::Start { task, threads } => {
                self.outbox.send(task, ToClient::Grant { threads });
                return self.begin_attempt(task, threads, builds);
            }
            Action::Pause(job) => (job, TaskState::Paused, ToClient::Pause, Some(Event::Paused { job })),
            Action::Resume(job) => (job, TaskState::Running, ToClient::Resume, Some(Event::Resumed { job })),
            Action::Kill(job) => (job, TaskState::Dying, ToClient::Kill, None),
        };
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.state = state;
        self.outbox.send(id, order);
        event.into_iter().for_each(|event| builds.log(task.build, event));
    }

    fn explain(&mut self, layout: &Layout, decision: &Decision, builds: &Builds) {
        for explanation in self.scheduler.explain() {
            let Some(task) =
                self.tasks.get(&explanation.task).filter(|task| builds.of(task).spec.wants_reasons)
            else {
                continue;
            };
            let (budget, held) = (
                layout.budget(decision, &[task.group]),
                self.tasks.values().map(|it| it.attempt.held).sum::<Bytes>(),
            );
            let text = format!("{explanation}. All tasks hold {held} of a {budget} budget");
            self.outbox.send(explanation.task, ToClient::Reason(text));
        }
    }

    fn log_state(
        &mut self,
        sampled_at: Option<Duration>,
        layout: &Layout,
        decision: &Decision,
        builds: &mut Builds,
    ) {
        for (&id, (limit, groups)) in &layout.builds {
            let Some(OpenBuild { spec, log, .. }) = builds.get_mut(id) else { continue };
            log.set_limit(limit, layout.budget(decision, groups));
            let running =
                self.tasks.iter().filter(|(_, task)| task.build == id && task.state == TaskState::Running);
            let is_full = running.map(|(&id, _)| self.scheduler.cores_of(id)).sum::<u32>() >= spec.width();
            let scheduled = decision.bindings.iter().find(|(group, _)| groups.contains(group));
            log.set_binding(match (is_full, spec.width() < spec.cores) {
                (true, true) => Binding::Ceiling,
                (true, false) => Binding::Cores,
                (false, _) => scheduled.map(|&(_, binding)| binding).unwrap_or_default(),
            });
            if let Some(now) = sampled_at {
                let watched = self
                    .tasks
                    .iter_mut()
                    .filter(|(_, task)| task.build == id && task.has_processes_to_watch());
                log.sample(now, watched.map(|(&id, task)| (id, mem::take(&mut task.attempt.recent))));
            }
        }
    }
}
