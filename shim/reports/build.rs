//! A build, put together from its log's events. Every report is a view of this.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use jobserver_broker::event::{Binding, Bypass, Entry, Event, Header, Limit, Outcome, Route};
use jobserver_broker::journal;
use jobserver_broker::quantity::{Bytes, JobId, Millis};
use jobserver_broker::unit::Unit;

use super::job::{Job, Phase, State};
use super::log::Log;
use super::machine::Machine;

#[derive(Clone, Debug)]
pub struct Build {
    pub header: Header,
    /// The time of the latest event.
    pub now: Millis,
    pub fate: Fate,
    /// In the order queued. A job that came back after a suspension or a broker's death is one job.
    pub jobs: Vec<Job>,
    /// The compiles that never reached the scheduler, by source.
    pub bypassed: Vec<(String, Bypass)>,
    /// The jobs that build tools have announced.
    pub expected: usize,
    pub limit: Option<Limit>,
    /// The latest sample.
    pub memory: Option<Memory>,
    /// The sample at which the jobs held most.
    pub fullest: Option<Memory>,
    /// What kept the build from running wider, each from its time until the next one's.
    pub bindings: Vec<(Millis, Binding)>,
    /// The most jobs that ran at once, paused ones aside.
    pub widest: usize,
    pub machine: Machine,
    /// Each text once, in order.
    pub warnings: Vec<String>,
    pub damaged_lines: usize,
    pub has_serial_make: bool,
    /// The largest budget of any sample.
    pub most_budget: Bytes,

    ids: HashMap<JobId, usize>,
    abandoned: HashMap<Unit, Vec<usize>>,
    warned: HashSet<String>,
    /// The jobs that hold memory.
    started: BTreeSet<usize>,
    running: usize,
    threads: u32,
    /// The time in which some job ran, and the sum of all jobs' running time, in seconds.
    busy: f64,
    worked: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Running,
    /// The log has no end, and nothing writes to it: it is truncated, or the build was killed.
    CutShort,
    /// With the command's exit status, if ramjob ran the command.
    Ended(Option<i32>),
}

impl fmt::Display for Fate {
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
pub struct Memory {
    pub held: Bytes,
    pub budget: Bytes,
}

impl Build {
    /// Reads whatever is whole in a log.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::read_observing(path, |_, _| {})
    }

    pub(super) fn read_observing(path: &Path, observe: impl FnMut(&Self, &Event)) -> anyhow::Result<Self> {
        // Asked first, so that a build that ends meanwhile is not taken for a killed one.
        let is_live = path.is_file() && journal::is_live(path);
        let (mut log, header) = Log::open(path)?;
        let mut build = Self::new(header);
        build.catch_up(&mut log, observe)?;
        if build.fate == Fate::Running && !is_live {
            build.abandon_all();
            build.fate = Fate::CutShort;
        }
        Ok(build)
    }

    pub(super) fn new(header: Header) -> Self {
        Self {
            header,
            now: Millis(0),
            fate: Fate::Running,
            jobs: Vec::new(),
            bypassed: Vec::new(),
            expected: 0,
            limit: None,
            memory: None,
            fullest: None,
            bindings: vec![(Millis(0), Binding::Dependencies)],
            widest: 0,
            machine: Machine::default(),
            warnings: Vec::new(),
            damaged_lines: 0,
            has_serial_make: false,
            most_budget: Bytes::ZERO,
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
    pub(super) fn catch_up(
        &mut self,
        log: &mut Log,
        mut observe: impl FnMut(&Self, &Event),
    ) -> anyhow::Result<()> {
        while let Some(Entry { at, event }) = log.next_entry()? {
            self.advance(at);
            self.apply(&event);
            observe(self, &event);
        }
        (self.damaged_lines, self.has_serial_make) = (log.damaged_lines(), log.has_serial_make);
        Ok(())
    }

    /// A job's place in `jobs`.
    pub(super) fn index(&self, id: JobId) -> Option<usize> {
        self.ids.get(&id).copied()
    }

    /// The mean number of running jobs, over the time in which any ran.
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
            // A new broker has taken over, and the old one's jobs come back under new ids.
            Event::Began(_) => {
                self.abandon_all();
                self.machine.change_brokers();
                self.fate = Fate::Running;
            }
            Event::Limited(ref limit) => self.limit = Some(limit.clone()),
            Event::Expected { jobs } => self.expected += jobs as usize,
            Event::Queued { job, ref unit, route, length, peak } => {
                self.queue(job, unit, route, length, peak)
            }
            Event::Started { job, threads } => self.change(job, |job| {
                job.lose_attempt();
                job.threads = threads.clamp(1, u16::MAX.into());
                job.phase = None;
                job.had_company = false;
                job.enter(State::Running, now);
            }),
            Event::Phase { job, ref tool, ref arch } => {
                self.change(job, |job| {
                    job.begin_phase(Phase { tool: tool.clone(), arch: arch.clone() }, now)
                });
            }
            Event::Paused { job } => self.change(job, |job| {
                if job.state == State::Running {
                    job.pauses += 1;
                    job.enter(State::Paused, now);
                }
            }),
            Event::Resumed { job } => self.change(job, |job| {
                if job.state == State::Paused {
                    job.enter(State::Running, now);
                }
            }),
            Event::Retried { job, reached, .. } => self.change(job, |job| {
                job.retries += 1;
                job.reach(reached, true);
                job.enter(State::Waiting, now);
                job.lose_attempt();
            }),
            Event::Finished { job, outcome, peak } => self.finish(job, outcome, peak),
            Event::Bypassed { ref source, why } => self.bypassed.push((source.clone(), why)),
            Event::Bound { by } if by != self.binding() => self.bindings.push((now, by)),
            Event::Sample { budget, held, ref jobs } => self.sample(Memory { held, budget }, jobs),
            Event::Machine(vitals) => self.machine.read(vitals, self.threads),
            Event::Warning { ref text } if self.warned.insert(text.clone()) => {
                self.warnings.push(text.clone())
            }
            Event::Ended { status } => {
                self.abandon_all();
                self.fate = Fate::Ended(status);
            }
            Event::Bound { .. } | Event::Warning { .. } | Event::Unknown => {}
        }
    }

    fn queue(&mut self, id: JobId, unit: &Unit, route: Route, length: Option<Millis>, peak: Option<Bytes>) {
        self.finish(id, Outcome::Abandoned, Bytes::ZERO);
        let index = self.abandoned.get_mut(unit).and_then(Vec::pop).unwrap_or_else(|| {
            self.jobs.push(Job { unit: unit.clone(), queued: self.now, ..Job::default() });
            self.jobs.len() - 1
        });
        let job = &mut self.jobs[index];
        (job.state, job.route, job.usual_length, job.usual_peak) = (State::Waiting, route, length, peak);
        job.lose_attempt();
        self.ids.insert(id, index);
    }

    fn finish(&mut self, id: JobId, outcome: Outcome, peak: Bytes) {
        let Some(index) = self.index(id).filter(|&index| self.jobs[index].outcome().is_none()) else {
            return;
        };
        let now = self.now;
        self.change(id, |job| {
            job.reach(peak, outcome == Outcome::OutOfMemory);
            job.enter(State::Over(outcome), now);
        });
        match outcome {
            Outcome::OutOfMemory => self.jobs[index].fatal_limit = self.limit.clone(),
            Outcome::Abandoned => {
                self.ids.remove(&id);
                self.abandoned.entry(self.jobs[index].unit.clone()).or_default().push(index);
            }
            Outcome::Succeeded | Outcome::Failed => {}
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

    /// Edits an unfinished job, and keeps the build's counts in step with it.
    fn change(&mut self, id: JobId, edit: impl FnOnce(&mut Job)) {
        let Some(index) = self.index(id).filter(|&index| self.jobs[index].outcome().is_none()) else {
            return;
        };
        let job = &mut self.jobs[index];
        let load = |job: &Job| {
            (usize::from(job.state == State::Running), if job.state.holds_memory() { job.threads } else { 0 })
        };
        let before = load(job);
        edit(job);
        let after = load(job);
        self.running = self.running + after.0 - before.0;
        self.threads = self.threads.saturating_add(after.1).saturating_sub(before.1);
        self.widest = self.widest.max(self.running);
        self.machine.carry(self.threads);

        if !job.state.holds_memory() {
            self.started.remove(&index);
        } else if self.started.insert(index) && self.started.len() > 1 {
            // Of the others, only one that has been alone until now is still unmarked.
            for &other in self.started.iter().take(2).chain([&index]) {
                self.jobs[other].had_company = true;
            }
        }
    }

    fn sample(&mut self, memory: Memory, jobs: &[(JobId, Bytes)]) {
        self.memory = Some(memory);
        self.most_budget = self.most_budget.max(memory.budget);
        if self.fullest.is_none_or(|fullest| memory.held > fullest.held) {
            self.fullest = Some(memory);
        }
        for &(id, held) in jobs {
            if let Some(index) = self.index(id) {
                self.jobs[index].sample(held);
            }
        }
    }
}
