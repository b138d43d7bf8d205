//! Makes a scope of each GPU, and passes on what the scheduler decides about them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use platform::events::uptime;
use platform::gpus::Gpu;

use super::Coordinator;
use crate::brokering::protocol::{AttemptExit, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::gpus::{GpuQuestion, GpuReading, WatchedTask, messages};
use crate::brokering::server::task::BrokerTask;
use crate::model::{
    BuildId, Bytes, Event, GpuRequest, GpuSample, GpuScope, GroupId, Killer, Outcome, Record, TaskId,
};
use crate::scheduling::{GpuOrder, TaskState};

impl Coordinator {
    pub fn note_gpu_use(&mut self, id: TaskId, exit: &AttemptExit) {
        exit.gpu_peak.into_iter().for_each(|peak| self.scheduler.note_gpu_peak(id, peak));
        self.tasks.entry(id).and_modify(|task| task.attempt.gpu_shortage = exit.gpu_shortage);
    }

    /// `known` is what is recorded of GPU memory under the task's name.
    pub(super) fn request_gpu(&mut self, id: TaskId, known: Vec<Record>) {
        let Some(spec) = self.gpu_wishes.get(&id) else { return };
        let (limits, may_retry, is_in_a_worker) = (spec.limits, spec.may_retry, spec.is_in_a_worker);
        let request = GpuRequest { limits, may_retry, is_in_a_worker, placed: spec.placed.clone(), known };
        self.scheduler.request_gpu(uptime(), id, request);
        if spec.may_move {
            self.scheduler.allow_gpu_moves(id);
        }
        self.gpu_watch.hurry();
    }

    /// The tasks that may use a GPU.
    fn gpu_tasks(&self) -> impl Iterator<Item = (TaskId, &BrokerTask)> {
        self.gpu_wishes.keys().filter_map(|&id| Some((id, self.tasks.get(&id)?)))
    }

    pub(super) fn next_gpu_reading(&self) -> Option<Duration> {
        self.gpu_tasks().next().and(self.gpu_watch.due_at())
    }

    /// Asks for a reading, if one is due.
    pub(super) fn watch_gpus(&mut self, now: Duration, builds: &mut Builds) {
        if self.gpu_watch.hangs(now) {
            let all: Vec<_> = self.gpu_tasks().map(|(id, _)| id).collect();
            all.into_iter().for_each(|id| self.do_without_gpu(id, messages::HANGS, builds));
        }
        if self.next_gpu_reading().is_none_or(|at| now < at) {
            return;
        }
        let watched = |(id, task): (TaskId, &BrokerTask)| WatchedTask {
            id,
            root: task.has_processes_to_watch().then(|| task.tree.root()),
            may_open: !task.attempt.is_gated
                && self.scheduler.gpu_use(id).is_some_and(|it| it.held == Bytes::ZERO),
        };
        let tasks = self.gpu_tasks().map(watched).collect();
        let library_path =
            self.gpu_wishes.values().next_back().map(|spec| spec.library_path.0.clone().into());
        self.gpu_watch.ask(now, GpuQuestion { library_path: library_path.unwrap_or_default(), tasks });
    }

    pub fn collect_gpu_reading(&mut self, builds: &mut Builds) {
        self.collect_failed_moves(builds);
        let now = uptime();
        let Some(GpuReading { tasks, gpus, failure, open_files, hoarders }) = self.gpu_watch.answer(now)
        else {
            return;
        };
        let shares;
        (self.gpus, shares) = gpus.into_iter().unzip::<_, _, _, Vec<_>>();
        let stated = self.gpu_wishes.values().filter_map(|spec| spec.limits.budget).max();
        let scope = |(gpu, shares): (&Gpu, _)| {
            let (id, total, open_files) = (gpu.id.clone(), gpu.total.or(stated)?, open_files.clone());
            Some(GpuScope { id, total, free: total - gpu.used, tasks: BTreeSet::new(), shares, open_files })
        };
        let mut scopes: Vec<_> = self.gpus.iter().zip(shares).filter_map(scope).collect();
        for id in tasks {
            let Some(spec) = self.gpu_wishes.get(&id) else { continue };
            let visible = spec.filter.apply(&self.gpus);
            let own = scopes.iter_mut().filter(|scope| visible.iter().any(|gpu| gpu.id == scope.id));
            own.for_each(|scope| _ = scope.tasks.insert(id));
            if !scopes.iter().any(|scope| scope.tasks.contains(&id)) {
                self.do_without_gpu(
                    id,
                    failure.as_deref().unwrap_or(messages::no_gpu_among(&visible)),
                    builds,
                );
            }
        }
        for (id, framework, held) in hoarders {
            self.warn(id, framework.name, |task| messages::hoards(task, framework, held), builds);
        }
        self.scheduler.observe_gpus(now, scopes.clone());
        scopes.iter().for_each(|scope| self.log_gpu(now, scope, builds));
        self.has_news = true;
    }

    fn log_gpu(&self, now: Duration, scope: &GpuScope, builds: &mut Builds) {
        let mut samples = BTreeMap::<BuildId, GpuSample>::new();
        for (id, task) in self.gpu_tasks() {
            let Some(usage) = self.scheduler.gpu_use(id).filter(|usage| usage.gpu == scope.id) else {
                continue;
            };
            let sample = samples.entry(task.build).or_insert_with(|| GpuSample {
                gpu: scope.id.clone(),
                name: self.gpu(&scope.id).map(Gpu::name).unwrap_or_default(),
                total: scope.total,
                free: scope.free,
                budget: self.scheduler.gpu_budget(&scope.id, self.gpu_wishes[&id].limits),
                jobs: Vec::new(),
            });
            sample.jobs.extend((usage.held > Bytes::ZERO).then_some((id, usage.held)));
        }
        for (build, sample) in samples {
            builds.get_mut(build).into_iter().for_each(|build| build.log.sample_gpu(now, sample.clone()));
        }
    }

    pub(super) fn gpu(&self, id: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.id == id)
    }

    /// Lets a task run as any other does.
    fn do_without_gpu(&mut self, id: TaskId, why: &str, builds: &mut Builds) {
        self.warn(id, why, |_| messages::unscheduled(why), builds);
        self.set_gpu_wait(id, false, builds);
        self.scheduler.finish_on_gpu(uptime(), id, Outcome::Abandoned);
        self.gpu_wishes.remove(&id);
        self.has_news = true;
    }

    pub(super) fn pass_gpu_orders_on(&mut self, host_budget: impl Fn(GroupId) -> Bytes, builds: &mut Builds) {
        for order in self.scheduler.take_gpu_orders() {
            match order {
                GpuOrder::Place { task, gpu } => {
                    let variables = self.gpu(&gpu).map(Gpu::variables).unwrap_or_default();
                    self.outbox.send(task, ToClient::UseGpu { gpu, variables });
                }
                GpuOrder::Wait { task, waits } => self.set_gpu_wait(task, waits, builds),
                GpuOrder::MoveToHost { task } => {
                    let budget = self.tasks.get(&task).map(|task| host_budget(task.group));
                    self.move_to_host(task, budget.unwrap_or_default(), builds);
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

    /// A started task that waits stands still, whether or not it is paused for host memory too.
    fn set_gpu_wait(&mut self, job: TaskId, waits: bool, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&job) else { return };
        builds.log(task.build, Event::GpuWait { job, waits });
        if waits && task.spec.traits.is_timed {
            builds.warn(task.build, "timed on a GPU", messages::TIME_LIMITS);
        }
        // The driver needs the process to run while it moves the memory, and blocks its CUDA calls by itself.
        if task.attempt.checkpoint.is_some() {
            builds.log(task.build, if waits { Event::Paused { job } } else { Event::Resumed { job } });
            task.attempt.checkpoint.take_if(|_| !waits);
            return;
        }
        let is_gated = waits && task.state != TaskState::Waiting;
        if std::mem::replace(&mut task.attempt.is_gated, is_gated) != is_gated
            && task.state == TaskState::Running
        {
            self.outbox.send(job, if is_gated { ToClient::Pause } else { ToClient::Resume });
            builds.log(task.build, if is_gated { Event::Paused { job } } else { Event::Resumed { job } });
        }
    }

    /// Queues a failed task again if it has run out of GPU memory, and that can help. Returns whether it has.
    pub(super) fn retry_for_gpu(&mut self, id: TaskId, builds: &mut Builds) -> bool {
        let (Some(task), Some(usage)) = (self.tasks.get(&id), self.scheduler.gpu_use(id)) else {
            return false;
        };
        let Some(shortage) =
            task.attempt.gpu_shortage.filter(|it| it.names_the_gpu || usage.peak > Bytes::ZERO)
        else {
            return false;
        };
        let (build, peak) = (task.build, usage.is_measured.then_some(usage.peak));
        builds.log(build, Event::GpuUsed { job: id, gpu: usage.gpu.clone(), peak, ran_out: true });
        if self.scheduler.note_gpu_shortage(id, shortage.asked) && !builds.of(task).is_aborted {
            return self.scheduler.requeue(uptime(), id, Killer::Ramjob);
        }
        if let Some((gpu, spec)) = self.gpu(&usage.gpu).zip(self.gpu_wishes.get(&id)) {
            let text = messages::ran_out(&task.spec.unit.source, gpu, &usage, shortage.asked, spec.may_retry);
            builds.warn(build, &text, &text);
            self.outbox.send(id, ToClient::Warn(text));
        }
        false
    }

    /// Logs and saves what a task that is over has used of its GPU.
    pub(super) fn record_gpu(&mut self, id: TaskId, outcome: Outcome, builds: &mut Builds) {
        let (Some(task), Some(_)) = (self.tasks.get(&id), self.gpu_wishes.remove(&id)) else { return };
        if let Some(usage) = self.scheduler.gpu_use(id) {
            let peak = usage.is_measured.then_some(usage.peak);
            builds.log(task.build, Event::GpuUsed { job: id, gpu: usage.gpu, peak, ran_out: false });
        }
        if let Some(recording) = self.scheduler.finish_on_gpu(uptime(), id, outcome) {
            builds
                .storage
                .save(task.build, Record { unit: task.spec.unit.on_gpu(), source_size: 0, recording });
        }
    }
}
