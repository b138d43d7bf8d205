//! The broker's state: takes in requests, asks the scheduler, and queues the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::build::Build;
use super::job::{Attempt, INFANCY, Job, Stage, dropped_architectures};
use super::rooms::{Layout, Seats, Tenant};
use crate::client::Address;
use crate::event::{Binding, Event, Killer, Outcome, Route};
use crate::history::History;
use crate::protocol::{BuildSpec, Exit, JobSpec, ToBroker, ToClient, uptime};
use crate::quantity::{BuildId, Bytes, JobId};
use crate::recording::Record;
use crate::scheduler::{Action, Decision, Request, Scheduler};
use crate::tree::Tree;
use crate::unit::Kind;
use crate::{process, runtime};

pub struct Ledger {
    pub outbox: Vec<(JobId, ToClient)>,
    address: Address,
    scheduler: Scheduler,
    history: History,
    builds: BTreeMap<BuildId, Build>,
    jobs: BTreeMap<JobId, Job>,
    seats: Seats,
    descriptors: u64,
    /// Something has happened that the scheduler has not yet decided on.
    changed: bool,
    look_at: Duration,
    /// The scheduler is in no hurry for samples, so a job that has only just begun can miss a round.
    calm: bool,
    closing: Vec<(JobId, i32)>,
    /// Directories in which a killed process has left its scratch.
    littered: BTreeSet<PathBuf>,
}

impl Ledger {
    /// `descriptors` is how many files this process may have open.
    pub fn new(address: &Address, descriptors: u64) -> Self {
        Self {
            outbox: Vec::new(),
            address: address.clone(),
            scheduler: Scheduler::default(),
            history: History::new(&address.state),
            builds: BTreeMap::new(),
            jobs: BTreeMap::new(),
            seats: Seats::default(),
            descriptors,
            changed: false,
            look_at: Duration::ZERO,
            calm: false,
            closing: Vec::new(),
            littered: [address.runtime.path().to_owned()].into(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.builds.is_empty()
    }

    pub fn is_closing(&self) -> bool {
        !self.closing.is_empty()
    }

    /// When [`Self::schedule`] next has work, if no request comes first.
    pub fn next_look(&self) -> Option<Duration> {
        (!self.jobs.is_empty()).then_some(if self.changed { Duration::ZERO } else { self.look_at })
    }

    pub fn handle(&mut self, peer: JobId, pid: i32, message: ToBroker) {
        match message {
            ToBroker::Open(spec) => {
                let build = self.enter(spec, pid);
                build.holders.insert(peer);
                let log = build.log_path();
                self.outbox.push((peer, ToClient::Opened { log }));
            }
            ToBroker::Abort => self.abort(peer),
            ToBroker::Close { status } => self.closing.push((peer, status)),
            ToBroker::Note(spec, event) => self.enter(spec, pid).log(event),
            ToBroker::Acquire(build, job) if !self.jobs.contains_key(&peer) => {
                self.acquire(peer, pid, build, job)
            }
            ToBroker::Acquire(..) => {}
            ToBroker::Exited(exit) if exit.success => self.finish(peer, Outcome::Succeeded, exit.largest),
            ToBroker::Exited(exit) => self.judge_failure(peer, &exit),
            ToBroker::Leave => self.finish(peer, Outcome::Abandoned, Bytes::ZERO),
        }
    }

    /// A connection has closed. If it still had a job or a build, its process was killed.
    pub fn lose(&mut self, peer: JobId) {
        if let Some(job) = self.jobs.get(&peer) {
            job.tidy_up();
            self.littered.extend(job.spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
            self.finish(peer, Outcome::Abandoned, Bytes::ZERO);
        }
        if self.held_by(peer).is_some_and(|build| build.spec.owned_since.is_some()) {
            self.abort(peer);
        }
        self.held_by(peer).map(|build| build.holders.remove(&peer));
    }

    /// Answers the requests to close.
    pub fn close(&mut self) {
        for (peer, status) in mem::take(&mut self.closing) {
            if let Some(build) = self.held_by(peer) {
                build.holders.remove(&peer);
                if build.spec.owned_since.is_some() { build.end(Some(status)) } else { build.flush() }
            }
            self.outbox.push((peer, ToClient::Closed));
        }
    }

    pub fn upkeep(&mut self) {
        // A round later than the loss, so that the killed have stopped writing.
        mem::take(&mut self.littered).iter().for_each(|dir| runtime::sweep(dir));
        let now = uptime();
        let busy: BTreeSet<_> = self.jobs.values().map(|job| job.build).collect();
        self.builds.retain(|id, build| {
            let over = !busy.contains(id) && build.is_over(now);
            if over {
                build.end(None);
                self.seats.forget(*id);
                self.littered.append(&mut build.temp_dirs);
                self.littered.insert(self.address.runtime.path().to_owned());
            } else {
                build.watch_machine();
                build.flush();
            }
            !over
        });
    }

    /// Samples the jobs if it is time, and carries out what the scheduler makes of the news.
    pub fn schedule(&mut self) {
        let now = uptime();
        let due = now >= self.look_at;
        if !(mem::take(&mut self.changed) || due) || self.jobs.is_empty() {
            return;
        }
        if due {
            self.sample(now);
        }
        let mut held = BTreeMap::new();
        for job in self.jobs.values() {
            *held.entry((job.seat, job.build)).or_default() += job.attempt.held;
        }
        let tenant = |((seat, build), held)| Tenant { seat, spec: &self.builds[&build].spec, held };
        let layout = self.seats.lay_out(&held.into_iter().map(tenant).collect::<Vec<_>>(), due);
        let decision = self.scheduler.decide(now, &layout.rooms);
        self.calm = decision.next_look > INFANCY;
        let asked = now + decision.next_look;
        self.look_at = if due { asked } else { asked.min(self.look_at) };
        decision.actions.iter().for_each(|&action| self.act(action));
        self.log_state(now, &layout, &decision, due);
    }

    fn enter(&mut self, spec: BuildSpec, pid: i32) -> &mut Build {
        let build = self.builds.entry(spec.id).or_insert_with(|| Build::new(spec, pid, &self.address.state));
        build.active_at = uptime();
        build
    }

    fn held_by(&mut self, peer: JobId) -> Option<&mut Build> {
        self.builds.values_mut().find(|build| build.holders.contains(&peer))
    }

    fn log(&mut self, build: BuildId, event: Event) {
        self.builds.entry(build).and_modify(|build| build.log(event));
    }

    fn abort(&mut self, holder: JobId) {
        let Some(build) = self.held_by(holder) else { return };
        (build.aborted, build.active_at) = (true, uptime());
        let id = build.spec.id;
        self.outbox.extend(
            self.jobs.iter().filter(|(_, job)| job.build == id).map(|(&job, _)| (job, ToClient::Abort)),
        );
    }

    fn acquire(&mut self, id: JobId, pid: i32, build: BuildSpec, spec: JobSpec) {
        let adopted: Vec<_> = self.jobs.values().filter_map(|job| job.spec.adopted).collect();
        if !adopted.is_empty() && process::lineage(pid).any(|status| adopted.contains(&status.process)) {
            return self.outbox.push((id, ToClient::Inside));
        }
        let unit = spec.unit.clone();
        let mut known = self.history.about(&unit.source);
        known.retain(|record| record.unit.kind == unit.kind);
        let build = self.enter(build, pid);
        build.temp_dirs.extend(spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
        if build.aborted {
            return self.outbox.push((id, ToClient::Abort));
        }
        let profiled = build.profiled(&unit);
        let dropped = [&known, &profiled].map(|records| dropped_architectures(&unit, records).join(", "));
        let warning = dropped.iter().find(|archs| !archs.is_empty()).and_then(|archs| {
            let text =
                format!("{} is no longer built for {archs}: the architecture list has shrunk", unit.source);
            // An owned build ends with a summary, which repeats its warnings.
            (build.warn(archs, &text) && build.spec.owned_since.is_none()).then_some(text)
        });
        known.extend(profiled);
        let guide =
            known.iter().find(|record| record.unit == unit).or(known.first()).map(|record| &record.recording);
        let (length, peak) = guide.map(|recording| (recording.length(), recording.peak())).unzip();
        build.log(Event::Queued { job: id, unit: unit.clone(), route: spec.route, length, peak });

        let (build, stopping) = (build.spec.id, build.stopping);
        self.outbox.extend(stopping.map(|tool| (id, ToClient::Withdraw(tool))));
        self.outbox.extend(warning.map(|text| (id, ToClient::Warn(text))));
        let seat = self.seats.find(build, spec.adopted.map_or(pid, |compiler| compiler.pid));
        let JobSpec { source_size, route, threads, running, .. } = spec;
        let request = Request { build: seat, unit, source_size, route, threads, known };
        self.jobs.insert(id, Job::new(build, seat, spec, pid));
        if running {
            self.scheduler.rejoin(uptime(), id, request);
            self.begin_attempt(id, 1);
        } else {
            self.scheduler.submit(uptime(), id, request);
        }
        if running || route == Route::Adopted {
            // It holds memory already, which must be known before anything is decided.
            self.look_at = Duration::ZERO;
        }
        self.changed = true;
    }

    fn begin_attempt(&mut self, id: JobId, threads: u32) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.stage = Stage::Running;
        job.attempt.began = Some(SystemTime::now());
        job.attempt.threads = threads;
        job.attempt.oom_kills = self.seats.get(job.seat).limits.oom_kills();
        let build = job.build;
        self.log(build, Event::Started { job: id, threads });
    }

    fn act(&mut self, action: Action) {
        let (id, stage, order, event) = match action {
            Action::Start { job, threads } => {
                self.outbox.push((job, ToClient::Grant { threads }));
                return self.begin_attempt(job, threads);
            }
            Action::Pause(job) => (job, Stage::Paused, ToClient::Pause, Some(Event::Paused { job })),
            Action::Resume(job) => (job, Stage::Running, ToClient::Resume, Some(Event::Resumed { job })),
            Action::Kill(job) => (job, Stage::Dying, ToClient::Kill, None),
        };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.stage = stage;
        let build = job.build;
        self.outbox.push((id, order));
        event.into_iter().for_each(|event| self.log(build, event));
    }

    /// A compiler's exit status and message do not tell an error from a kill; the kernel's counter does.
    fn judge_failure(&mut self, id: JobId, &Exit { by_sigkill, largest, stops, .. }: &Exit) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage != Stage::Waiting) else {
            self.outbox.push((id, ToClient::Final));
            return self.finish(id, Outcome::Failed, largest);
        };
        job.attempt.peak = job.attempt.peak.max(largest);
        let limits = &self.seats.get(job.seat).limits;
        let by_kernel =
            limits.oom_kills().zip(job.attempt.oom_kills).map_or(by_sigkill, |(now, before)| now > before);
        let killer = if job.stage == Stage::Dying {
            Some(Killer::Ramjob)
        } else {
            by_kernel.then_some(Killer::Kernel)
        };
        let build = job.build;
        let outcome = match killer {
            Some(killer) if job.spec.route == Route::Shim && self.scheduler.requeue(uptime(), id, killer) => {
                let reached = mem::take::<Attempt>(&mut job.attempt).peak;
                (job.stage, self.changed) = (Stage::Waiting, true);
                self.log(build, Event::Retried { job: id, killer, reached });
                return self.outbox.push((id, ToClient::Again));
            }
            Some(_) => {
                self.outbox.push((id, ToClient::Warn(job.epitaph(limits.tightest()))));
                Outcome::OutOfMemory
            }
            None => Outcome::Failed,
        };
        self.outbox.push((id, ToClient::Final));
        self.finish(id, outcome, largest);
        if let Some(tool) = stops {
            self.builds.entry(build).and_modify(|build| build.stopping = Some(tool));
            let waiting =
                self.jobs.iter().filter(|(_, job)| job.build == build && job.stage == Stage::Waiting);
            self.outbox.extend(waiting.map(|(&job, _)| (job, ToClient::Withdraw(tool))));
        }
    }

    fn finish(&mut self, id: JobId, outcome: Outcome, largest: Bytes) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.changed = true;
        // The kernel's figure counts mapped libraries too, so it stands in only where samples saw too little.
        let peak = if job.attempt.peak > largest.scaled(0.5) { job.attempt.peak } else { largest };
        let learnt = self
            .scheduler
            .finish(uptime(), id, outcome, largest)
            .filter(|_| job.spec.unit.kind != Kind::Preprocess);
        let JobSpec { unit, source_size, .. } = job.spec;
        let saved =
            learnt.map_or(Ok(()), |recording| self.history.save(&Record { unit, source_size, recording }));
        let Some(build) = self.builds.get_mut(&job.build) else { return };
        build.active_at = uptime();
        build.log(Event::Finished { job: id, outcome, peak });
        if !self.jobs.values().any(|other| other.build == job.build) {
            build.set_binding(Binding::Dependencies);
            build.flush();
        }
        if let Err(error) = saved {
            let dir = self.address.state.path().display();
            build.warn(
                "history",
                &format!("history cannot be saved in {dir} ({error}); set RAMJOB_STATE_DIR"),
            );
        }
    }

    fn sample(&mut self, now: Duration) {
        // Connections come first; the trees share the descriptors that are left.
        let mut spare = self.descriptors.saturating_sub(2 * self.jobs.len() as u64 + 256) / Tree::DESCRIPTORS;
        let mut totals: BTreeMap<BuildId, Bytes> = BTreeMap::new();
        for (&id, job) in self.jobs.iter_mut().filter(|(_, job)| job.has_processes_to_watch()) {
            if self.calm && job.is_infant() {
                continue;
            }
            let sample = job.tree.sample();
            spare = spare.checked_sub(1).unwrap_or_else(|| {
                job.tree.forget();
                0
            });
            self.scheduler.observe(now, id, &sample);
            *totals.entry(job.build).or_default() += sample.total;
            if let Some((tool, arch)) = job.note(&sample) {
                self.builds
                    .entry(job.build)
                    .and_modify(|build| build.log(Event::Phase { job: id, tool, arch }));
            }
        }
        for (build, total) in totals {
            self.builds.entry(build).and_modify(|build| build.held = build.held.max(total));
        }
    }

    fn log_state(&mut self, now: Duration, layout: &Layout, decision: &Decision, sampled: bool) {
        for (id, limit) in &layout.limits {
            let Some(build) = self.builds.get_mut(id) else { continue };
            let is_ours = |seat: &BuildId| self.seats.get(*seat).build == *id;
            let rooms = layout
                .rooms
                .iter()
                .zip(&decision.budgets)
                .filter(|(room, _)| room.builds.iter().any(is_ours));
            build.budget = rooms.map(|(_, &budget)| budget).min().unwrap_or_default();
            build.set_limit(limit);

            let running = self.jobs.values().filter(|job| job.build == *id && job.stage == Stage::Running);
            let full = running.map(|job| job.attempt.threads).sum::<u32>() >= build.spec.width();
            let scheduled =
                decision.bindings.iter().find(|(seat, _)| is_ours(seat)).map(|&(_, binding)| binding);
            build.set_binding(match (full, build.spec.width() < build.spec.cores) {
                (true, true) => Binding::Ceiling,
                (true, false) => Binding::Cores,
                (false, _) => scheduled.unwrap_or_default(),
            });

            if sampled && build.sample_is_due(now) {
                let watched =
                    self.jobs.iter_mut().filter(|(_, job)| job.build == *id && job.has_processes_to_watch());
                let jobs = watched.map(|(&id, job)| (id, mem::take(&mut job.attempt.recent))).collect();
                let held = mem::take(&mut build.held);
                build.log(Event::Sample { budget: build.budget, held, jobs });
            }
        }
    }
}
