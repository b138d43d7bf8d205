//! Makes a scope of each GPU, and carries out the scheduler's orders for GPU tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use platform::events::uptime;
use platform::gpus::Gpu;

use super::Coordinator;
use crate::brokering::protocol::{GpuShortage, GpuSpec, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::gpus::messages::{self, NoGpuScope};
use crate::brokering::server::gpus::{GpuQuestion, GpuReading, WatchedTask};
use crate::brokering::server::scopes::Layout;
use crate::brokering::server::task::BrokerTask;
use crate::model::{BuildId, Bytes, Event, GpuSample, GpuScope, GpuUse, Killer, TaskId, TaskState};
use crate::scheduling::{Decision, GpuOrder, Observation};

impl Coordinator {
    /// The tasks that may use a GPU.
    fn gpu_tasks(&self) -> impl Iterator<Item = (TaskId, &BrokerTask, &GpuSpec)> {
        self.tasks.iter().filter_map(|(&id, task)| Some((id, task, task.spec.gpu.as_ref()?)))
    }

    /// The tests of a pytest worker are tasks, so neither the worker nor what a test starts is one for having opened
    /// the device. Releases such a process, and returns whether that is the `new` task's.
    pub(super) fn leave_to_a_worker(&self, id: TaskId, new: &BrokerTask) -> bool {
        let is_a_test = |task: &BrokerTask| task.spec.gpu.as_ref().is_some_and(|gpu| gpu.is_in_a_worker);
        let encloses = |test: &BrokerTask, task: &BrokerTask| {
            is_a_test(test)
                && task.is_held_at_device()
                && task.tree.root().ancestry().any(|above| above.process.pid == test.tree.root())
        };
        if new.spec.gpu.is_none() {
            return false;
        }
        let is_enclosed = self.gpu_tasks().any(|(_, test, _)| encloses(test, new));
        let enclosed = self.gpu_tasks().filter(|(_, task, _)| encloses(new, task)).map(|(id, ..)| id);
        enclosed.chain(is_enclosed.then_some(id)).for_each(|id| self.outbox.send(id, ToClient::Inside));
        is_enclosed
    }

    /// The variables that put a task on `gpu`. A process that is held at the device may have counted the GPUs
    /// already, so it keeps them all, with `gpu` as the first.
    fn variables_for(&self, task: TaskId, gpu: &str) -> Vec<(String, Option<String>)> {
        let mut variables = self.gpu(gpu).map(Gpu::variables).unwrap_or_default();
        let spec = self.tasks.get(&task).and_then(|task| task.spec.gpu.as_ref());
        if let Some(spec) = spec.filter(|spec| spec.is_held_at_device) {
            let others = self.visible_to(spec).into_iter().filter(|other| other.id != gpu);
            let rest: String = others.flat_map(|other| [",", &other.id]).collect();
            variables.retain(|_| !rest.is_empty());
            variables.iter_mut().flat_map(|(_, value)| value).for_each(|list| *list += &rest);
        }
        variables
    }

    /// The GPUs on which a task may be placed.
    fn visible_to(&self, spec: &GpuSpec) -> Vec<&Gpu> {
        match spec.keeps_first_gpu {
            true => spec.filter.first(&self.gpus).into_iter().collect(),
            false => spec.filter.apply(&self.gpus),
        }
    }

    /// Asks for a reading of the GPUs, if one is due.
    pub(super) fn watch_gpus(&mut self, now: Duration, builds: &mut Builds) {
        if self.gpu_watch.hangs(now) {
            let all: Vec<_> = self.gpu_tasks().map(|(id, ..)| id).collect();
            all.into_iter().for_each(|id| self.do_without_gpu(id, &NoGpuScope::DriverHangs, builds));
        }
        if self.gpu_watch.due_at().is_none_or(|at| now < at) {
            return;
        }
        let Some((.., newest)) = self.gpu_tasks().last() else { return self.gpu_watch.stop() };
        let watched = |(id, task, _): (TaskId, &BrokerTask, _)| WatchedTask {
            id,
            root: task.has_processes_to_watch().then(|| task.tree.root()),
            may_open: !task.attempt.waits_for_gpu
                && self.scheduler.gpu_use(id).is_some_and(|usage| usage.used == Bytes::ZERO),
        };
        let tasks = self.gpu_tasks().map(watched).collect();
        let library_path = newest.library_path.0.clone().into();
        self.gpu_watch.ask(now, GpuQuestion { library_path, tasks });
    }

    pub fn collect_gpu_reading(&mut self, builds: &mut Builds) {
        self.collect_failed_moves(builds);
        let now = uptime();
        let Some(GpuReading { tasks, gpus, failure, open_files, stopped, preallocators }) =
            self.gpu_watch.answer(now)
        else {
            return;
        };
        let shares;
        (self.gpus, shares) = gpus.into_iter().unzip::<_, _, _, Vec<_>>();
        let stated = self.gpu_tasks().filter_map(|(.., spec)| spec.limits.budget).max();
        let idle: BTreeSet<_> = tasks.iter().copied().filter(|id| !self.tasks.contains_key(id)).collect();
        let scope = |(gpu, shares): (&Gpu, _)| {
            let (id, total, open_files) = (gpu.id.clone(), gpu.total.or(stated)?, open_files.clone());
            let (free, idle, contexts) = (total - gpu.used, idle.clone(), gpu.contexts);
            let (tasks, stopped) = (BTreeSet::new(), stopped.clone());
            Some(GpuScope { id, total, free, tasks, shares, open_files, idle, stopped, contexts })
        };
        let mut scopes: Vec<_> = self.gpus.iter().zip(shares).filter_map(scope).collect();
        for id in tasks {
            let Some(spec) = self.tasks.get(&id).and_then(|task| task.spec.gpu.as_ref()) else { continue };
            let visible = self.visible_to(spec);
            let own = scopes.iter_mut().filter(|scope| visible.iter().any(|gpu| gpu.id == scope.id));
            own.for_each(|scope| _ = scope.tasks.insert(id));
            if !scopes.iter().any(|scope| scope.tasks.contains(&id)) {
                let why = match &failure {
                    Some(failure) => NoGpuScope::Unreadable(failure.clone()),
                    None if visible.is_empty() => NoGpuScope::NoneVisible,
                    None => NoGpuScope::SizeUnknown,
                };
                self.do_without_gpu(id, &why, builds);
            }
        }
        for (id, framework, used) in preallocators {
            self.warn(id, framework.name, |task| messages::preallocates(task, framework, used), builds);
        }
        self.scheduler.observe(now, Observation::Gpus(scopes.clone()));
        scopes.iter().for_each(|scope| self.log_gpu(now, scope, builds));
        (self.gpu_scopes, self.has_news) = (scopes, true);
    }

    fn log_gpu(&self, now: Duration, scope: &GpuScope, builds: &mut Builds) {
        let placed = |(id, task, spec)| {
            let usage = self.scheduler.gpu_use(id).filter(|usage| usage.gpu == scope.id)?;
            Some((id, task, spec, usage.used))
        };
        let placed: Vec<(_, &BrokerTask, &GpuSpec, _)> = self.gpu_tasks().filter_map(placed).collect();
        let available = scope.free + placed.iter().map(|&(.., used)| used).sum();
        let mut samples = BTreeMap::<BuildId, GpuSample>::new();
        for (id, task, spec, used) in placed {
            let sample = samples.entry(task.build).or_insert_with(|| GpuSample {
                gpu: scope.id.clone(),
                name: self.gpu(&scope.id).map(Gpu::name).unwrap_or_default(),
                total: scope.total,
                free: scope.free,
                budget: spec.limits.planned(available),
                jobs: Vec::new(),
            });
            sample.jobs.extend((used > Bytes::ZERO).then_some((id, used)));
        }
        for (build, sample) in samples {
            if let Some(build) = builds.get_mut(build) {
                build.log.sample_gpu(now, sample);
            }
        }
    }

    pub(super) fn gpu(&self, id: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.id == id)
    }

    /// Gives up on scheduling a task's GPU memory, and warns why. The task then runs as any other does.
    fn do_without_gpu(&mut self, id: TaskId, why: &NoGpuScope, builds: &mut Builds) {
        let text = format!("GPU memory is not scheduled: {why}");
        self.warn(id, &text, |_| text.clone(), builds);
        self.set_gpu_wait(id, false, builds);
        self.scheduler.observe(uptime(), Observation::NoGpu(id));
        self.tasks.entry(id).and_modify(|task| task.spec.gpu = None);
        self.has_news = true;
    }

    pub(super) fn obey_gpu_orders(&mut self, decision: &Decision, layout: &Layout, builds: &mut Builds) {
        for order in decision.gpu_orders.iter().cloned() {
            match order {
                GpuOrder::Place { task, gpu } => {
                    let mut variables = self.variables_for(task, &gpu);
                    if let Some(spec) = self.tasks.get(&task).and_then(|task| task.spec.gpu.as_ref())
                        && let Some(notice) = spec.switches.notice()
                    {
                        variables.extend(
                            spec.switches.variables().map(|(name, value)| (name.into(), Some(value.into()))),
                        );
                        self.warn(task, "switches", |_| notice, builds);
                    }
                    // The task may be over before the next reading.
                    if let Some(scope) = self.gpu_scopes.iter().find(|scope| scope.id == gpu) {
                        self.log_gpu(uptime(), scope, builds);
                    }
                    self.outbox.send(task, ToClient::UseGpu { gpu, variables });
                }
                GpuOrder::Wait { task, waits } => self.set_gpu_wait(task, waits, builds),
                GpuOrder::FreeKept { task } => self.outbox.send(task, ToClient::FreeGpuMemory),
                GpuOrder::MoveToHost { task } => {
                    let budget = self.tasks.get(&task).map(|task| layout.budget(decision, &[task.group]));
                    self.move_to_host(task, budget.unwrap_or_default(), builds);
                }
                GpuOrder::KeepsMemory { task, kept } => {
                    self.warn(task, "keeps memory", |name| messages::keeps_memory(name, kept), builds);
                }
                GpuOrder::AwaitTenant { task: id, gpu, need, free } => {
                    let Some((task, gpu)) = self.tasks.get(&id).zip(self.gpu(&gpu)) else { continue };
                    let text = messages::awaits_tenant(&task.spec.unit.source, gpu, need, free);
                    builds.warn(task.build, "tenant", &text);
                    self.outbox.send(id, ToClient::Tell(text));
                }
            }
        }
    }

    /// Pauses or resumes a started task that waits for GPU memory. The task stays paused while it waits for
    /// either GPU memory or host memory.
    fn set_gpu_wait(&mut self, job: TaskId, waits: bool, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&job) else { return };
        builds.log(task.build, Event::GpuWait { job, waits });
        if waits && task.spec.traits.is_timed {
            builds.warn(task.build, "timed on a GPU", messages::TIME_LIMITS);
        }
        // A task that is being moved gets no SIGSTOP. The driver needs the process to run during the move,
        // and blocks the process's CUDA calls by itself.
        if task.attempt.checkpoint.is_some() {
            builds.log(task.build, if waits { Event::Paused { job } } else { Event::Resumed { job } });
            task.attempt.checkpoint.take_if(|_| !waits);
            return;
        }
        let waits_for_gpu = waits && task.state != TaskState::Waiting;
        if std::mem::replace(&mut task.attempt.waits_for_gpu, waits_for_gpu) != waits_for_gpu
            && task.state == TaskState::Running
        {
            self.outbox.send(job, if waits_for_gpu { ToClient::Pause } else { ToClient::Resume });
            builds
                .log(task.build, if waits_for_gpu { Event::Paused { job } } else { Event::Resumed { job } });
        }
    }

    /// Queues a task again whose output tells of a `shortage` of GPU memory, if a retry can help. Returns `true`
    /// if the task was queued.
    pub(super) fn retry_for_gpu(&mut self, id: TaskId, shortage: GpuShortage, builds: &mut Builds) -> bool {
        let (Some(task), Some(usage)) = (self.tasks.get_mut(&id), self.scheduler.gpu_use(id)) else {
            return false;
        };
        let is_exclusive = self.gpus.iter().any(|gpu| gpu.id == usage.gpu && gpu.contexts.is_some());
        if (!shortage.names_the_gpu && usage.peak == Bytes::ZERO) || (shortage.is_only_busy && !is_exclusive)
        {
            return false;
        }
        task.attempt.ran_out_on_gpu = true;
        let task = &self.tasks[&id];
        let build = task.build;
        builds.log(build, end_of_attempt(id, &usage, true));
        self.scheduler.observe(uptime(), Observation::OutOfGpuMemory { task: id, asked: shortage.asked });
        if !builds.of(task).is_aborted && self.scheduler.requeue(uptime(), id, Killer::Ramjob) {
            return true;
        }
        if let Some((gpu, spec)) = self.gpu(&usage.gpu).zip(task.spec.gpu.as_ref()) {
            let text = messages::ran_out(&task.spec.unit.source, gpu, &usage, shortage, spec.may_retry);
            builds.warn(build, &text, &text);
            self.outbox.send(id, ToClient::Warn(text));
        }
        false
    }

    /// Logs what a task that is over has used of its GPU, unless that was logged when the task ran out.
    pub(super) fn log_gpu_use(&self, id: TaskId, builds: &mut Builds) {
        let unlogged = self.tasks.get(&id).filter(|task| !task.attempt.ran_out_on_gpu);
        if let Some((task, usage)) = unlogged.zip(self.scheduler.gpu_use(id)) {
            builds.log(task.build, end_of_attempt(id, &usage, false));
        }
    }
}

fn end_of_attempt(job: TaskId, usage: &GpuUse, ran_out: bool) -> Event {
    let peak = usage.is_measured.then_some(usage.peak);
    Event::GpuUsed { job, gpu: usage.gpu.clone(), peak, ran_out, opened: usage.has_opened }
}
