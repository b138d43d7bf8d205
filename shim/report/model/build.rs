//! A build, put together from its log's events. Every report is a view of this.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jobserver_broker::model::{
    Binding, Bypass, Bytes, Event, GpuSample, Limit, LogEntry, LogHeader, Millis, Outcome, Route, TaskId,
    Unit,
};
use jobserver_broker::store::event_log;

use super::gpu::LoggedGpu;
use super::log::LogReader;
use super::machine::MachineLoad;
use super::task::{LoggedState, LoggedTask, StepName};

#[derive(Clone, Debug)]
pub struct LoggedBuild {
    pub header: LogHeader,
    /// The time of the latest event.
    pub now: Millis,
    pub status: BuildStatus,
    /// In the order queued. A task that came back after a suspension or a broker's death is one task.
    pub tasks: Vec<LoggedTask>,
    /// The compiles that never reached the scheduler, by source.
    pub bypassed: Vec<(String, Bypass)>,
    /// The tasks that build tools have announced.
    pub expected: usize,
    /// Where the command started, and when.
    pub tree: Option<(PathBuf, SystemTime)>,
    pub limit: Option<Limit>,
    /// The latest sample.
    pub memory: Option<MemoryUse>,
    /// The sample at which the tasks held most.
    pub fullest: Option<MemoryUse>,
    /// What kept the build from running wider, each from its time until the next one's.
    pub bindings: Vec<(Millis, Binding)>,
    /// The most tasks that ran at once, paused ones aside.
    pub widest: usize,
    pub machine: MachineLoad,
    /// Each text once, in order.
    pub warnings: Vec<String>,
    /// How many processes the kernel has killed for memory, and the places in `tasks` of the known victims.
    pub kernel_kills: usize,
    pub victims: Vec<usize>,
    pub damaged_lines: usize,
    pub has_serial_make: bool,
    /// The largest budget of any sample.
    pub most_budget: Bytes,
    /// The GPUs on which its tasks have been placed.
    pub gpus: Vec<LoggedGpu>,

    ids: HashMap<TaskId, usize>,
    abandoned: HashMap<Unit, Vec<usize>>,
    warned: HashSet<String>,
    /// The tasks that hold memory.
    started: BTreeSet<usize>,
    running: usize,
    threads: u32,
    /// The time in which some task ran, and the sum of all tasks' running time, in seconds.
    busy: f64,
    worked: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildStatus {
    Running,
    /// The log has no end, and nothing writes to it: it is truncated, or the build was killed.
    CutShort,
    /// With the command's exit status, if ramjob ran the command.
    Ended(Option<i32>),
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
    pub held: Bytes,
    pub budget: Bytes,
}

impl LoggedBuild {
    /// Reads whatever is whole in a log.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::read_observing(path, |_, _| {})
    }

    pub(super) fn read_observing(path: &Path, observe: impl FnMut(&Self, &Event)) -> anyhow::Result<Self> {
        // Asked first, so that a build that ends meanwhile is not taken for a killed one.
        let is_live = path.is_file() && event_log::is_live(path);
        let (mut log, header) = LogReader::open(path)?;
        let mut build = Self::new(header);
        build.catch_up(&mut log, observe)?;
        if build.status == BuildStatus::Running && !is_live {
            build.abandon_all();
            build.status = BuildStatus::CutShort;
        }
        Ok(build)
    }

    pub fn new(header: LogHeader) -> Self {
        Self {
            header,
            now: Millis(0),
            status: BuildStatus::Running,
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
            most_budget: Bytes::ZERO,
            gpus: Vec::new(),
            ids: HashMap::new(),
            abandoned: HashMap::new(),
            warned: HashSet::new(),
            started: BTreeSet::new(),
            running: 0,
            threads: 0,
            busy: 0.0,
            worked: 0.0,
        }
    }

    /// Takes in what the log has gained, showing `observe` each event once it has been applied.
    pub fn catch_up(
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

    /// A task's place in `tasks`.
    pub(super) fn index(&self, id: TaskId) -> Option<usize> {
        self.ids.get(&id).copied()
    }

    /// The mean number of running tasks, over the time in which any ran.
    pub fn mean_width(&self) -> f64 {
        if self.busy > 0.0 { self.worked / self.busy } else { self.widest.min(1) as f64 }
    }

    pub fn binding(&self) -> Binding {
        self.bindings.last().map(|&(_, binding)| binding).unwrap_or_default()
    }

    /// Each stretch of time, with what bound the build in it.
    pub fn stretches(&self) -> impl Iterator<Item = (Millis, Millis, Binding)> {
        let ends = self.bindings.iter().skip(1).map(|&(from, _)| from).chain([self.now]);
        self.bindings.iter().zip(ends).map(|(&(from, binding), to)| (from, to, binding))
    }

    pub fn time_bound_by(&self, binding: Binding) -> Millis {
        Millis(self.stretches().filter(|it| it.2 == binding).map(|(from, to, _)| to.0 - from.0).sum())
    }

    fn advance(&mut self, at: Millis) {
        let passed = Millis(at.0.saturating_sub(self.now.0)).as_secs();
        if self.running > 0 {
            self.busy += passed;
            self.worked += passed * self.running as f64;
        }
        self.now = self.now.max(at);
    }

    fn apply(&mut self, event: &Event) {
        let now = self.now;
        match *event {
            // A new broker has taken over, and the old one's tasks come back under new ids.
            Event::Began(_) => {
                self.abandon_all();
                self.machine.change_brokers();
                self.status = BuildStatus::Running;
            }
            Event::Limited(ref limit) => self.limit = Some(limit.clone()),
            Event::Tree { ref dir, since } => _ = self.tree.get_or_insert((dir.0.clone(), since)),
            Event::Expected { jobs } => self.expected += jobs as usize,
            Event::Queued { job: task, ref unit, route, length, peak } => {
                self.queue(task, unit, route, length, peak)
            }
            Event::Started { job: task, threads } => self.change(task, |task| {
                task.lose_attempt();
                task.threads = threads.clamp(1, u16::MAX.into());
                task.step = None;
                task.had_company = false;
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
                task.reach(reached, true);
                task.enter(LoggedState::Waiting, now);
                task.lose_attempt();
            }),
            Event::Finished { job: task, outcome, peak } => self.finish(task, outcome, peak),
            Event::KernelKills { count } => {
                self.kernel_kills = self.kernel_kills.saturating_add(count.try_into().unwrap_or(usize::MAX))
            }
            Event::Victim { job: task } => self.victims.extend(self.index(task)),
            Event::Bypassed { ref source, why } => self.bypassed.push((source.clone(), why)),
            Event::Bound { by } if by != self.binding() => self.bindings.push((now, by)),
            Event::Sample { budget, held, jobs: ref tasks } => self.sample(MemoryUse { held, budget }, tasks),
            Event::Machine(vitals) => self.machine.read(vitals, self.threads),
            Event::Gpu(ref sample) => self.sample_gpu(sample),
            Event::GpuWait { job: task, waits } => self.change(task, |task| {
                (task.gpu.waits, task.gpu.has_waited) = (waits, task.gpu.has_waited || waits);
            }),
            Event::GpuUsed { job: task, ref gpu, peak, ran_out } => self.change(task, |task| {
                (task.gpu.gpu, task.gpu.peak) = (Some(gpu.clone()), peak);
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
            Event::Bound { .. } | Event::Warning { .. } | Event::Unknown => {}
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
        task.lose_attempt();
        self.ids.insert(id, index);
    }

    fn finish(&mut self, id: TaskId, outcome: Outcome, peak: Bytes) {
        let Some(index) = self.index(id).filter(|&index| self.tasks[index].outcome().is_none()) else {
            return;
        };
        let now = self.now;
        self.change(id, |task| {
            task.reach(peak, outcome == Outcome::OutOfMemory);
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

    /// Edits an unfinished task, and keeps the build's counts in step with it.
    fn change(&mut self, id: TaskId, edit: impl FnOnce(&mut LoggedTask)) {
        let Some(index) = self.index(id).filter(|&index| self.tasks[index].outcome().is_none()) else {
            return;
        };
        let task = &mut self.tasks[index];
        let load = |task: &LoggedTask| {
            (
                usize::from(task.state == LoggedState::Running),
                if task.state.holds_memory() { task.threads } else { 0 },
            )
        };
        let before = load(task);
        edit(task);
        let after = load(task);
        self.running = self.running + after.0 - before.0;
        self.threads = self.threads.saturating_add(after.1).saturating_sub(before.1);
        self.widest = self.widest.max(self.running);
        self.machine.carry(self.threads);

        if !task.state.holds_memory() {
            self.started.remove(&index);
        } else if self.started.insert(index) && self.started.len() > 1 {
            // Of the others, only one that has been alone until now is still unmarked.
            for &other in self.started.iter().take(2).chain([&index]) {
                self.tasks[other].had_company = true;
            }
        }
    }

    fn sample_gpu(&mut self, sample: &GpuSample) {
        let at = self.gpus.iter().position(|gpu| gpu.latest.gpu == sample.gpu).unwrap_or_else(|| {
            self.gpus.push(LoggedGpu::new(sample.clone()));
            self.gpus.len() - 1
        });
        for (id, _) in std::mem::take(&mut self.gpus[at].latest.jobs) {
            self.change(id, |task| task.gpu.held = Bytes::ZERO);
        }
        self.gpus[at].take(sample);
        for &(id, held) in &sample.jobs {
            self.change(id, |task| {
                let usage = &mut task.gpu;
                (usage.gpu, usage.held, usage.peak) =
                    (Some(sample.gpu.clone()), held, usage.peak.max(Some(held)));
            });
        }
    }

    /// What the build's tasks hold on a GPU just now.
    pub fn held_on(&self, gpu: &LoggedGpu) -> Bytes {
        self.started.iter().map(|&at| &self.tasks[at].gpu).filter(|it| it.is_on(gpu)).map(|it| it.held).sum()
    }

    fn sample(&mut self, memory: MemoryUse, tasks: &[(TaskId, Bytes)]) {
        self.memory = Some(memory);
        self.most_budget = self.most_budget.max(memory.budget);
        if self.fullest.is_none_or(|fullest| memory.held > fullest.held) {
            self.fullest = Some(memory);
        }
        for &(id, held) in tasks {
            if let Some(index) = self.index(id) {
                self.tasks[index].sample(held);
            }
        }
    }
}
