//! Tells the scheduler what happens to the tasks, and passes the scheduler's decisions on to the shims and
//! the logs.

mod backlog;
mod callers;
mod checkpoints;
mod cores;
mod gpus;
mod losses;
mod order;
mod retries;
mod steps;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{io, mem};

use platform::events::uptime;
use platform::gpus::Gpu;
use platform::memory::LimitId;
use platform::process::ProcessId;

use self::backlog::Backlog;
use self::checkpoints::FailedMove;
use super::builds::{Builds, OpenBuild};
use super::chains::Chains;
use super::core_queue::CoreQueue;
use super::costs::TaskCosts;
use super::gpus::GpuWatch;
use super::outbox::Outbox;
use super::priority::Priority;
use super::sampler::Sampler;
use super::scopes::{Groups, Layout};
use super::storage::Known;
use super::task::BrokerTask;
use crate::brokering::protocol::{TaskSpec, ToClient};
use crate::model::{
    Binding, BuildId, Bytes, Event, GpuScope, GroupId, Mechanism, Millis, Outcome, Record, Recording, Route,
    TaskId, TaskRequest, TaskState,
};
use crate::scheduling::{Action, Decision, Recordings, Scheduler, StepPause};

pub struct Coordinator {
    pub tasks: BTreeMap<TaskId, BrokerTask>,
    pub backlog: Backlog,
    pub groups: Groups,
    pub core_queue: CoreQueue,
    chains: Chains,
    /// The GPUs as they were last read.
    gpus: Vec<Gpu>,
    /// The last reading of each GPU whose size is known.
    gpu_scopes: Vec<GpuScope>,
    pub gpu_watch: GpuWatch,
    /// Moves to the host fail on another thread, which reports here. The channel is emptied at every reading
    /// of the GPUs.
    failed_moves: (mpsc::Sender<FailedMove>, mpsc::Receiver<FailedMove>),
    scheduler: Scheduler,
    sampler: Sampler,
    priority: Priority,
    outbox: Outbox,
    /// Something has happened that the scheduler has not yet decided on.
    has_news: bool,
    /// Some build has lost a mechanism.
    has_losses: bool,
    /// The broker cannot even measure its own memory.
    is_blind: bool,
    /// The groups that had no idle core after the last decision.
    full_groups: Vec<GroupId>,
}

impl Coordinator {
    pub fn new(outbox: Outbox, open_files: u64) -> io::Result<Self> {
        let (tasks, groups, scheduler, priority) = Default::default();
        Ok(Self {
            tasks,
            backlog: Backlog::default(),
            groups,
            core_queue: CoreQueue::default(),
            chains: Chains::default(),
            gpus: Vec::new(),
            gpu_scopes: Vec::new(),
            gpu_watch: GpuWatch::new()?,
            failed_moves: mpsc::channel(),
            scheduler,
            sampler: Sampler::new(open_files),
            priority,
            outbox,
            has_news: false,
            has_losses: false,
            is_blind: ProcessId::current().memory() == Bytes::ZERO,
            full_groups: Vec::new(),
        })
    }

    pub fn next_decision(&self) -> Option<Duration> {
        let due_at = self.gpu_watch.due_at().unwrap_or(Duration::MAX).min(self.sampler.due_at);
        let due_at = due_at.min(self.chains.expires_at().unwrap_or(Duration::MAX));
        if self.has_news { Some(Duration::ZERO) } else { (!self.tasks.is_empty()).then_some(due_at) }
    }

    pub fn submit(&mut self, id: TaskId, mut task: BrokerTask, known: Known, builds: &mut Builds) {
        if self.leave_to_a_worker(id, &task) {
            return;
        }
        let Some(build) = builds.get_mut(task.build) else { return };
        let TaskSpec { unit, route, running, .. } = task.spec.clone();
        let dropped = known.dropped_architectures(&unit);
        let (on_gpu, mut known): (Vec<_>, Vec<_>) =
            known.history.into_iter().chain(known.profile).partition(|record| record.unit.is_on_gpu);
        task.costs = TaskCosts::new(&task.spec, task.tree.root(), &known);
        task.is_lean = !running && retries::has_needed_lean(&task, &known, self.groups.limits(task.group));
        if task.is_lean {
            known.retain(|record| record.unit == unit.lean());
            self.outbox.send(id, ToClient::BeLean);
        }
        let usual = known.iter().find(|record| record.unit == unit).or(known.first());
        let (length, peak) =
            usual.map(|record| (record.recording.length(), record.recording.stated_peak())).unzip();
        build.log.add(Event::Queued { job: id, unit: unit.clone(), route, length, peak });

        if !task.is_adopted_command() {
            self.core_queue.note_below(id, task.tree.root());
        }
        if let Some(stopping) = build.stopping {
            self.withdraw(id, stopping);
        }
        self.note_caller(&mut task);
        let request =
            TaskRequest { chain: self.place_task(id, &task, &build.spec), ..task.request(known, on_gpu) };
        if request.gpu.is_some() {
            self.gpu_watch.hurry();
        }
        if self.goes_to_the_backlog(id, &task, length) {
            return self.backlog.add(id, task, request);
        }
        self.has_news |= self.might_start_at_once(&task);
        self.tasks.insert(id, task);
        if self.is_blind {
            self.lose(id, Mechanism::Measuring, builds);
        }
        if let Some(archs) = dropped {
            let text = |task: &str| {
                format!("{task} is no longer built for {archs}: the architecture list has shrunk")
            };
            self.warn(id, &archs, text, builds);
        }
        if running {
            self.scheduler.rejoin(uptime(), id, request);
            self.begin_attempt(id, 1, builds);
        } else if route == Route::Adopted {
            // An adopted process is left running when it is found, since its parent might notice a SIGSTOP,
            // and most need no pause at all.
            self.scheduler.join(uptime(), id, request);
            self.act(Action::Start { task: id, threads: 1 }, builds);
        } else {
            self.scheduler.submit(uptime(), id, request);
        }
        if running || route == Route::Adopted {
            // The task uses memory already, so it must be sampled before the next decision.
            self.sampler.due_at = Duration::ZERO;
        }
    }

    /// `false` if a new task can only join a queue for cores, so that its arrival needs no decision. In a build of
    /// tiny files that saves one decision in three.
    fn might_start_at_once(&self, task: &BrokerTask) -> bool {
        // A command that is no task gives its core to the tasks that it starts.
        !(task.waits_for_a_core()
            && self.full_groups.contains(&task.group)
            && self.core_queue.builds().is_empty())
    }

    /// Warns once in a build on each `topic`. `text` is given the task's name.
    fn warn(&self, id: TaskId, topic: &str, text: impl FnOnce(&str) -> String, builds: &mut Builds) {
        let Some(task) = self.tasks.get(&id) else { return };
        let (Some(build), text) = (builds.get_mut(task.build), text(&task.spec.unit.source)) else { return };
        // A supervisor prints the log's warnings in its summary. Without one, the task's shim prints the
        // warning.
        if build.log.warn(topic, &text) && build.spec.owned_since.is_none() {
            self.outbox.send(id, ToClient::Warn(text));
        }
    }

    /// Samples the tasks if that is due. After a sample or any other news, asks the scheduler and carries out
    /// its decision.
    pub fn decide(&mut self, builds: &mut Builds) {
        let now = uptime();
        self.watch_gpus(now, builds);
        self.order_commands(now, builds);
        self.hand_out_cores(now, builds);
        let is_due = now >= self.sampler.due_at;
        if !(mem::take(&mut self.has_news) || is_due) || self.tasks.is_empty() {
            return;
        }
        self.take_step_reports(builds);
        if is_due {
            for id in self.sampler.sample(now, &mut self.tasks, &mut self.scheduler, builds) {
                self.lose(id, Mechanism::Measuring, builds);
            }
        }
        let layout = self.groups.lay_out(self.tasks.values(), builds, is_due);
        for &group in &layout.unlimited {
            if let Some((&id, _)) = self.tasks.iter().find(|(_, task)| task.group == group) {
                self.lose(id, Mechanism::ReadingLimits, builds);
            }
        }
        self.report_losses(builds);
        let awaits_memory =
            self.tasks.values().any(|task| task.state == TaskState::Waiting && task.displacements > 0);
        let must_yield =
            |(limit, free): &(LimitId, Bytes)| self.priority.must_yield(now, limit, *free, awaits_memory);
        let yields = layout.least_free.as_ref().is_some_and(must_yield);
        self.scheduler.set_memberships(self.groups.memberships());
        self.scheduler.set_yielding(yields);
        self.scheduler.set_following(yields && self.priority.another_leads(now));
        let decision = self.scheduler.decide(now, &layout.scopes);
        self.sampler.plan_next(now, decision.next_sample);
        if layout.wants_reasons {
            self.explain(&layout, &decision, builds);
        }
        for StepPause { task, steps } in &decision.step_pauses {
            self.tasks.entry(*task).and_modify(|task| task.attempt.paused_steps.clone_from(steps));
            self.outbox.send(*task, ToClient::PauseSteps(steps.clone()));
        }
        self.obey_gpu_orders(&decision, &layout, builds);
        decision.actions.iter().for_each(|&action| self.act(action, builds));
        decision.shim_orders.iter().for_each(|&order| self.order_step(order, builds));
        self.log_state(is_due.then_some(now), &layout, &decision, builds);
        let full = decision.bindings.iter().filter(|(_, binding)| *binding == Binding::Cores);
        self.full_groups = full.map(|&(group, _)| group).collect();
        self.refill_from_backlog();
    }

    /// Forgets a task and saves its recordings. Returns the task's build, or `None` if there was no such
    /// task.
    pub fn finish(
        &mut self,
        id: TaskId,
        outcome: Outcome,
        largest: Bytes,
        builds: &mut Builds,
    ) -> Option<BuildId> {
        self.log_gpu_use(id, builds);
        let elapsed = self.tasks.get(&id)?.time_since_start();
        let length = self.record(id, outcome, largest, builds).or(elapsed);
        self.leave_chain(id, length.filter(|_| outcome == Outcome::Succeeded), elapsed, builds);
        let BrokerTask { build, attempt, spec, .. } = self.tasks.remove(&id)?;
        self.core_queue.forget_below(id);
        self.forget_caller(id);
        self.full_groups.clear();
        self.refill_from_backlog();
        if self.tasks.is_empty() {
            self.priority.release();
        }
        // The kernel's figure counts mapped libraries too, so it is used only where samples saw far less.
        let is_sampled = attempt.peak > largest.scaled(0.5) || spec.route == Route::Unwatched;
        let peak = if is_sampled { attempt.peak } else { largest };
        let outcome = if attempt.is_end_unseen { Outcome::Unknown } else { outcome };
        builds.log(build, Event::Finished { job: id, outcome, peak });
        builds.get_mut(build)?.active_at = uptime();
        Some(build)
    }

    /// Takes a task out of the scheduler, and saves the recordings of its attempt. Returns the attempt's length, if
    /// it has left a recording.
    fn record(
        &mut self,
        id: TaskId,
        outcome: Outcome,
        largest: Bytes,
        builds: &mut Builds,
    ) -> Option<Millis> {
        let task = self.tasks.get(&id)?;
        // The kernel's figure for a server's client says nothing about the compile in the server.
        let largest = if task.spec.route == Route::Unwatched { Bytes::ZERO } else { largest };
        let usage = self.scheduler.gpu_use(id).filter(|_| task.may_have_run_out_unseen(outcome));
        // Windows and macOS count no OOM kills, and nobody reads an adopted task's output. So any failure of such a task
        // may have been for memory, and what it had reached is a true lower bound either way.
        let may_have_run_out = outcome == Outcome::Failed
            && task.spec.route == Route::Adopted
            && self.groups.limits(task.group).oom_kills().is_none();
        let learnt = if may_have_run_out { Outcome::OutOfMemory } else { outcome };
        let Recordings { host, gpu } = self.scheduler.finish(uptime(), id, learnt, largest);
        let length = host.as_ref().map(Recording::length);
        let (cost, output) = (task.attempt.cost, task.costs.output);
        if let Some(event) = task.costs.event(id, cost, outcome, task.is_lean) {
            builds.log(task.build, event);
        }
        if let Some((usage, build)) = usage.zip(builds.get_mut(task.build)) {
            build.pools.add(task.spec.unit.on_gpu(), &usage, gpu, outcome);
        } else if let Some(recording) = gpu {
            let record =
                Record { unit: task.spec.unit.on_gpu(), source_size: 0, recording, cost: None, output: None };
            builds.storage.save(task.build, record);
        }
        if let Some(recording) = host.filter(|_| !builds.of(task).spec.is_aside) {
            if let Some(step) = recording.phases.iter().max_by_key(|phase| phase.peak()) {
                let (peak, tool, arch) = (recording.stated_peak(), step.tool.clone(), step.arch.clone());
                builds.log(task.build, Event::Recorded { job: id, peak, tool, arch });
            }
            let (unit, source_size) = (task.measured_unit(), task.spec.source_size);
            let record = Record { unit, source_size, recording, cost, output };
            if builds.get_mut(task.build).is_none_or(|build| build.twins.admit(&record)) {
                builds.storage.save(task.build, record);
            }
        }
        self.has_news = true;
        length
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
        // The scheduler does not know of the kills that follow the loss of a mechanism.
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.state != TaskState::Dying) else {
            return;
        };
        task.state = state;
        task.attempt.killed_at = (state == TaskState::Dying).then(uptime).or(task.attempt.killed_at);
        if task.attempt.waits_for_gpu && state != TaskState::Dying {
            return;
        }
        self.outbox.send(id, order);
        if let Some(event) = event {
            builds.log(task.build, event);
        }
    }

    fn explain(&mut self, layout: &Layout, decision: &Decision, builds: &Builds) {
        for explanation in self.scheduler.explain() {
            let Some(task) =
                self.tasks.get(&explanation.task).filter(|task| builds.of(task).spec.wants_reasons)
            else {
                continue;
            };
            let (budget, used) = (
                layout.budget(decision, &[task.group]),
                self.tasks.values().map(|task| task.attempt.used).sum::<Bytes>(),
            );
            let text = format!("{explanation}. All tasks use {used} of a {budget} budget");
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
            let Some(OpenBuild { log, .. }) = builds.get_mut(id) else { continue };
            let specs = groups.iter().map(|&group| self.groups.spec(group));
            let Some(spec) = specs.max_by_key(|spec| spec.width()) else { continue };
            log.set_limit(limit, layout.budget(decision, groups));
            let running =
                self.tasks.iter().filter(|(_, task)| task.build == id && task.state == TaskState::Running);
            let is_full = running.map(|(&id, _)| self.scheduler.cores_of(id)).sum::<u32>() >= spec.width();
            let scheduled = decision.bindings.iter().find(|(group, _)| groups.contains(group));
            log.set_binding(match (is_full, spec.width() < spec.cores) {
                _ if self.tasks.values().any(|task| task.build == id && task.attempt.waits_for_gpu) => {
                    Binding::Memory
                }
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
