//! A build, put together from the events in its log. Every report is a view of a [`LoggedBuild`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use jobserver_broker::model::{
    Binding, Bypass, Bytes, Event, GpuSample, Limit, LogEntry, LogHeader, Millis, Outcome, Route, TaskId,
    Unit,
};
use jobserver_broker::store::event_log;
use platform::process::Process;

use super::gpu::LoggedGpu;
use super::graph::{GraphPlace, LoggedGraph, WorkIndex};
use super::log::LogReader;
use super::machine::MachineLoad;
use super::part::{BuildPart, MOST_SHARDS};
use super::task::{LoggedState, LoggedTask, StepName};
use crate::context::callers;
use crate::report::compare::ComparedBaseline;

#[derive(Clone, Debug)]
pub struct LoggedBuild {
    pub header: LogHeader,
    /// The time of the latest event.
    pub now: Millis,
    pub status: BuildStatus,
    pub part: BuildPart,
    /// In the order queued. A task that is queued again after Ctrl-Z, or with a new broker, is still one task.
    pub tasks: Vec<LoggedTask>,
    /// The sources that did not have to be compiled, each with the reason: a cache hit, or another shard's file.
    pub bypassed: Vec<(String, Bypass)>,
    /// How many tasks the build tools have said that they will run.
    pub expected: usize,
    /// The directory in which the build's command started, and when it started.
    pub tree: Option<(PathBuf, SystemTime)>,
    /// The tightest memory limit, as of the latest event.
    pub limit: Option<Limit>,
    /// The latest sample.
    pub memory: Option<MemoryUse>,
    /// The sample in which the tasks together used the most memory.
    pub fullest: Option<MemoryUse>,
    /// What kept the build from running wider. Each entry applies from its own time until that of the next.
    pub bindings: Vec<(Millis, Binding)>,
    /// The most tasks that ran at once, not counting paused ones.
    pub widest: usize,
    pub machine: MachineLoad,
    /// The warnings in order, without repeats.
    pub warnings: Vec<String>,
    /// How many OOM kills the kernel has counted during the build.
    pub kernel_kills: usize,
    /// The indexes in `tasks` of the tasks that are known to have been OOM-killed.
    pub victims: Vec<usize>,
    pub damaged_lines: usize,
    /// `true` if a make has run serially, because it had no `-j`.
    pub has_serial_make: bool,
    /// The largest budget in any sample.
    pub largest_budget: Bytes,
    /// The GPUs on which the build's tasks have been placed.
    pub gpus: Vec<LoggedGpu>,
    pub(super) graph: LoggedGraph,
    /// What `--against` compares the build with. It does not come from the log.
    pub baseline: Option<Arc<ComparedBaseline>>,

    /// The process above the compiles of a build that has no supervisor.
    anchor: Option<Process>,
    /// The time of the latest event that shows the build at work.
    active_at: Millis,
    /// The index in `tasks` for each id of the present broker.
    ids: HashMap<TaskId, usize>,
    /// The indexes of abandoned tasks. If the same unit is queued again, it continues such a task.
    abandoned: HashMap<Unit, Vec<usize>>,
    /// The same texts as `warnings`, to find repeats quickly.
    warned: HashSet<String>,
    /// The indexes of the tasks that are running or paused.
    started: BTreeSet<usize>,
    /// How many tasks are running, not counting paused ones.
    running: usize,
    /// The threads of all running and paused tasks.
    threads: u32,
    /// The time in which at least one task ran.
    busy_seconds: f64,
    /// The sum of all tasks' running times.
    task_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildStatus {
    Running,
    /// The log has no `ended` event, and no broker is writing to it: the file is truncated, or the broker was killed.
    CutShort,
    /// The exit status is `None` if ramjob did not run the build's command.
    Ended(Option<i32>),
}

impl BuildStatus {
    pub fn exit_status(self) -> Option<i32> {
        if let Self::Ended(status) = self { status } else { None }
    }

    /// The exit status, if the build's command has failed.
    pub fn failure(self) -> Option<i32> {
        self.exit_status().filter(|&status| status != 0)
    }
}

impl fmt::Display for BuildStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&match self {
            Self::Running => "running".to_owned(),
            Self::CutShort => "cut short".to_owned(),
            Self::Ended(None) => "ended".to_owned(),
            Self::Ended(Some(0)) => "succeeded".to_owned(),
            Self::Ended(Some(status)) => format!("failed with status {status}"),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    /// The memory of all tasks together.
    pub used: Bytes,
    pub budget: Bytes,
}

impl LoggedBuild {
    /// Reads a log, which may be damaged or still growing. Damaged lines are skipped and counted.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::read_observing(path, |_, _| {})
    }

    /// Like [`Self::read`], but calls `observe` after each event has been applied.
    pub(super) fn read_observing(path: &Path, observe: impl FnMut(&Self, &Event)) -> anyhow::Result<Self> {
        // This is checked before the log is read. Otherwise a build that ends in between would seem to be cut short.
        let is_live = path.is_file() && event_log::is_live(path);
        let (mut log, header) = LogReader::open(path)?;
        let mut build = Self::new(header);
        build.catch_up(&mut log, observe)?;
        if build.status == BuildStatus::Running && !is_live {
            build.abandon_all();
            build.status = BuildStatus::CutShort;
        } else if build.is_at_rest() {
            // The wait for further commands is no part of the build.
            (build.status, build.now) = (BuildStatus::Ended(None), build.active_at);
        }
        Ok(build)
    }

    /// Whether a build with no supervisor is over as far as anybody knows, as after `ramjob g++ ...` in a shell. Its log
    /// may still be open, since the shell's next compile would join it.
    pub fn is_at_rest(&self) -> bool {
        let is_idle = || self.tasks.iter().all(|task| task.outcome().is_some());
        self.anchor.is_some_and(|anchor| match self.status {
            BuildStatus::Running => is_idle() && !callers::is_a_live_builder(anchor),
            BuildStatus::CutShort => false,
            BuildStatus::Ended(_) => is_idle(),
        })
    }

    pub(super) fn new(header: LogHeader) -> Self {
        Self {
            header,
            now: Millis(0),
            status: BuildStatus::Running,
            part: BuildPart::Whole,
            tasks: Vec::new(),
            bypassed: Vec::new(),
            expected: 0,
            tree: None,
            limit: None,
            memory: None,
            fullest: None,
            bindings: vec![(Millis(0), Binding::Dependencies)],
            widest: 0,
            machine: MachineLoad::default(),
            warnings: Vec::new(),
            kernel_kills: 0,
            victims: Vec::new(),
            damaged_lines: 0,
            has_serial_make: false,
            largest_budget: Bytes::ZERO,
            gpus: Vec::new(),
            graph: LoggedGraph::default(),
            anchor: None,
            active_at: Millis(0),
            baseline: None,
            ids: HashMap::new(),
            abandoned: HashMap::new(),
            warned: HashSet::new(),
            started: BTreeSet::new(),
            running: 0,
            threads: 0,
            busy_seconds: 0.0,
            task_seconds: 0.0,
        }
    }

    /// Applies the log's unread entries, and calls `observe` after each.
    pub(super) fn catch_up(
        &mut self,
        log: &mut LogReader,
        mut observe: impl FnMut(&Self, &Event),
    ) -> anyhow::Result<()> {
        while let Some(LogEntry { at, event }) = log.next_entry()? {
            self.advance(at);
            self.apply(&event);
            observe(self, &event);
        }
        self.damaged_lines = log.damaged_lines();
        Ok(())
    }

    /// A task's index in `tasks`.
    pub(super) fn index(&self, id: TaskId) -> Option<usize> {
        self.ids.get(&id).copied()
    }

    /// The index of a task that is borrowed from `tasks`.
    pub fn index_of(&self, task: &LoggedTask) -> Option<usize> {
        self.tasks.iter().position(|other| std::ptr::eq(other, task))
    }

    /// The mean number of running tasks, over the time in which any ran.
    pub fn mean_width(&self) -> f64 {
        if self.busy_seconds > 0.0 {
            self.task_seconds / self.busy_seconds
        } else {
            self.widest.min(1) as f64
        }
    }

    /// What keeps the build from running wider now.
    pub fn binding(&self) -> Binding {
        self.bindings.last().map(|&(_, binding)| binding).unwrap_or_default()
    }

    /// The build's time as `(from, to, what kept the build from running wider)`.
    pub fn stretches(&self) -> impl Iterator<Item = (Millis, Millis, Binding)> {
        let ends = self.bindings.iter().skip(1).map(|&(from, _)| from).chain([self.now]);
        self.bindings.iter().zip(ends).map(|(&(from, binding), to)| (from, to, binding))
    }

    pub fn time_bound_by(&self, binding: Binding) -> Millis {
        Millis(self.stretches().filter(|&(_, _, by)| by == binding).map(|(from, to, _)| to.0 - from.0).sum())
    }

    fn advance(&mut self, at: Millis) {
        let passed = Millis(at.0.saturating_sub(self.now.0)).as_secs();
        if self.running > 0 {
            self.busy_seconds += passed;
            self.task_seconds += passed * self.running as f64;
        }
        self.now = self.now.max(at);
    }

    fn apply(&mut self, event: &Event) {
        let now = self.now;
        if !(self.started.is_empty() && matches!(event, Event::Machine(_) | Event::Ended { .. })) {
            self.active_at = now;
        }
        match *event {
            // A second `began` means that a new broker has taken over. Unfinished tasks are queued again with new ids.
            Event::Began(_) => {
                self.abandon_all();
                self.machine.change_brokers();
                self.graph.change_brokers();
                self.status = BuildStatus::Running;
            }
            Event::Limited(ref limit) => self.limit = Some(limit.clone()),
            Event::Tree { ref dir, since } => _ = self.tree.get_or_insert((dir.0.clone(), since)),
            Event::Unsupervised { anchor } => self.anchor = Some(anchor),
            Event::Shard { index, count } if (1..=count).contains(&index) && count <= MOST_SHARDS => {
                self.part = BuildPart::Shard { index, count }
            }
            Event::Assembly => self.part = BuildPart::Assembly,
            Event::Slots { jobs } => self.graph.slots = self.graph.slots.max(Some(jobs)),
            Event::Expected { jobs } => self.expected += jobs as usize,
            Event::Queued { job: task, ref unit, route, length, peak } => {
                self.queue(task, unit, route, length, peak)
            }
            Event::Started { job: task, threads } => self.change(task, |task| {
                task.discard_attempt();
                task.threads = threads.clamp(1, u16::MAX.into());
                task.step = None;
                task.ran_beside_others = false;
                task.enter(LoggedState::Running, now);
            }),
            Event::Phase { job: task, ref tool, ref arch } => {
                self.change(task, |task| {
                    task.begin_step(StepName { tool: tool.clone(), arch: arch.clone() }, now)
                });
            }
            Event::Paused { job: task } => self.change(task, |task| {
                if task.state == LoggedState::Running {
                    task.pauses += 1;
                    task.enter(LoggedState::Paused, now);
                }
            }),
            Event::Resumed { job: task } => self.change(task, |task| {
                if task.state == LoggedState::Paused {
                    task.enter(LoggedState::Running, now);
                }
            }),
            Event::Retried { job: task, reached, .. } => self.change(task, |task| {
                task.retries += 1;
                task.end_with_peak(reached, true);
                task.enter(LoggedState::Waiting, now);
                task.discard_attempt();
            }),
            Event::StepRetried { job: task, .. } => self.change(task, |task| task.retries += 1),
            Event::Recorded { job: task, peak, ref tool, ref arch } => self
                .change(task, |task| task.record(peak, StepName { tool: tool.clone(), arch: arch.clone() })),
            Event::CommandRan { job, ref output, length } => self.graph.add_command(job, output, length, now),
            Event::InGraph { job, graph, after } => {
                let work = |id| self.index(id).map(WorkIndex::Task).or_else(|| self.graph.command(id));
                let (own, place) = (work(job), GraphPlace { graph, after: after.and_then(work) });
                self.graph.places.extend(own.map(|own| (own, place)));
            }
            Event::Finished { job: task, outcome, peak } => self.finish(task, outcome, peak),
            Event::Counted { job: task, cost, is_lean, ref earlier } => {
                self.change(task, |task| task.count(cost, is_lean, earlier.clone()))
            }
            Event::KernelKills { count } => {
                self.kernel_kills = self.kernel_kills.saturating_add(count.try_into().unwrap_or(usize::MAX))
            }
            Event::Victim { job: task } => self.victims.extend(self.index(task)),
            Event::Bypassed { ref source, why } => self.bypassed.push((source.clone(), why)),
            Event::Bound { by } if by != self.binding() => self.bindings.push((now, by)),
            Event::Sample { budget, held, jobs: ref tasks } => {
                self.sample(MemoryUse { used: held, budget }, tasks)
            }
            Event::Machine(vitals) => self.machine.read(vitals, self.threads),
            Event::Gpu(ref sample) => self.sample_gpu(sample),
            Event::GpuWait { job: task, waits } => self.change(task, |task| {
                (task.gpu.waits, task.gpu.has_waited) = (waits, task.gpu.has_waited || waits);
            }),
            Event::GpuUsed { job: task, ref gpu, peak, ran_out, opened } => self.change(task, |task| {
                (task.gpu.gpu, task.gpu.peak) = (Some(gpu.clone()), peak);
                task.gpu.has_opened |= opened;
                task.gpu.shortages += usize::from(ran_out);
            }),
            Event::Warning { ref text } if self.warned.insert(text.clone()) => {
                self.warnings.push(text.clone())
            }
            Event::SerialMake => self.has_serial_make = true,
            Event::Ended { status } => {
                self.abandon_all();
                self.status = BuildStatus::Ended(status);
            }
            Event::Bound { .. } | Event::Shard { .. } | Event::Warning { .. } | Event::Unknown => {}
        }
    }

    fn queue(&mut self, id: TaskId, unit: &Unit, route: Route, length: Option<Millis>, peak: Option<Bytes>) {
        self.finish(id, Outcome::Abandoned, Bytes::ZERO);
        let index = self.abandoned.get_mut(unit).and_then(Vec::pop).unwrap_or_else(|| {
            self.tasks.push(LoggedTask { unit: unit.clone(), queued: self.now, ..LoggedTask::default() });
            self.tasks.len() - 1
        });
        let task = &mut self.tasks[index];
        (task.state, task.route, task.usual_length, task.usual_peak) =
            (LoggedState::Waiting, route, length, peak);
        task.discard_attempt();
        self.ids.insert(id, index);
    }

    fn finish(&mut self, id: TaskId, outcome: Outcome, peak: Bytes) {
        let Some(index) = self.index(id).filter(|&index| self.tasks[index].outcome().is_none()) else {
            return;
        };
        let now = self.now;
        self.change(id, |task| {
            task.end_with_peak(peak, outcome == Outcome::OutOfMemory);
            task.enter(LoggedState::Over(outcome), now);
        });
        match outcome {
            Outcome::OutOfMemory => self.tasks[index].fatal_limit = self.limit.clone(),
            Outcome::Abandoned => {
                self.ids.remove(&id);
                self.abandoned.entry(self.tasks[index].unit.clone()).or_default().push(index);
            }
            Outcome::Succeeded | Outcome::Failed | Outcome::Unknown => {}
        }
    }

    fn abandon_all(&mut self) {
        let mut ids: Vec<_> = self.ids.keys().copied().collect();
        ids.sort();
        for id in ids {
            self.finish(id, Outcome::Abandoned, Bytes::ZERO);
        }
        self.ids.clear();
    }

    /// Edits an unfinished task, and updates the build's counts to match. An unknown or finished task is left alone.
    fn change(&mut self, id: TaskId, edit: impl FnOnce(&mut LoggedTask)) {
        let Some(index) = self.index(id).filter(|&index| self.tasks[index].outcome().is_none()) else {
            return;
        };
        let task = &mut self.tasks[index];
        let load = |task: &LoggedTask| {
            (
                usize::from(task.state == LoggedState::Running),
                if task.state.uses_memory() { task.threads } else { 0 },
            )
        };
        let (running_before, threads_before) = load(task);
        edit(task);
        let (running_after, threads_after) = load(task);
        self.running = self.running + running_after - running_before;
        self.threads = self.threads.saturating_add(threads_after).saturating_sub(threads_before);
        self.widest = self.widest.max(self.running);
        self.machine.note_threads(self.threads);

        if !task.state.uses_memory() {
            self.started.remove(&index);
        } else if self.started.insert(index) && self.started.len() > 1 {
            // If two or more tasks had started before, all of them are marked already. So two are enough to look at.
            for &other in self.started.iter().take(2).chain([&index]) {
                self.tasks[other].ran_beside_others = true;
            }
        }
    }

    fn sample_gpu(&mut self, sample: &GpuSample) {
        let at = self.gpus.iter().position(|gpu| gpu.latest.gpu == sample.gpu).unwrap_or_else(|| {
            self.gpus.push(LoggedGpu::new(sample.clone()));
            self.gpus.len() - 1
        });
        for (id, _) in std::mem::take(&mut self.gpus[at].latest.jobs) {
            self.change(id, |task| task.gpu.used = Bytes::ZERO);
        }
        self.gpus[at].update(sample);
        for &(id, used) in &sample.jobs {
            self.change(id, |task| {
                let usage = &mut task.gpu;
                (usage.gpu, usage.used, usage.peak) =
                    (Some(sample.gpu.clone()), used, usage.peak.max(Some(used)));
            });
        }
    }

    /// The memory that the build's tasks use on a GPU now.
    pub fn used_on(&self, gpu: &LoggedGpu) -> Bytes {
        let uses = self.started.iter().map(|&index| &self.tasks[index].gpu);
        uses.filter(|usage| usage.is_on(gpu)).map(|usage| usage.used).sum()
    }

    fn sample(&mut self, memory: MemoryUse, tasks: &[(TaskId, Bytes)]) {
        self.memory = Some(memory);
        self.largest_budget = self.largest_budget.max(memory.budget);
        if self.fullest.is_none_or(|fullest| memory.used > fullest.used) {
            self.fullest = Some(memory);
        }
        for &(id, used) in tasks {
            if let Some(index) = self.index(id) {
                self.tasks[index].sample(used);
            }
        }
    }
}
