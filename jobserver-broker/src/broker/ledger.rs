//! The broker's state: takes in requests, asks the scheduler, and queues the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{io, mem};

use super::build::Build;
use super::failure::{Cause, Evidence};
use super::job::{Attempt, INFANCY, Job, Stage, dropped_architectures};
use super::priority::Priority;
use super::rooms::{Layout, Seats, Tenant};
use super::storage::{Done, HISTORY_PATIENCE, Known, Storage};
use crate::client::Address;
use crate::event::{Binding, Event, Killer, Outcome, Route};
use crate::protocol::{BuildSpec, Exit, JobSpec, ToBroker, ToClient, uptime};
use crate::quantity::{BuildId, Bytes, JobId};
use crate::raw_path::RawPath;
use crate::recording::Record;
use crate::scheduler::{Action, Decision, Request, Scheduler};
use crate::tree::Tree;
use crate::unit::Kind;
use crate::{process, runtime};

pub struct Ledger {
    pub outbox: Vec<(JobId, ToClient)>,
    pub storage: Storage,
    address: Address,
    scheduler: Scheduler,
    builds: BTreeMap<BuildId, Build>,
    jobs: BTreeMap<JobId, Job>,
    /// The jobs whose history is being read, each with the time at which it came.
    arriving: BTreeMap<JobId, (Duration, Job)>,
    /// The history has not answered in time, so nothing waits for it until it does.
    history_is_stuck: bool,
    seats: Seats,
    priority: Priority,
    descriptors: u64,
    /// Something has happened that the scheduler has not yet decided on.
    changed: bool,
    look_at: Duration,
    /// The scheduler is in no hurry for samples, so a job that has only just begun can miss a round.
    calm: bool,
    /// Requests to close a build, with its exit status: those that have just come, and those that have
    /// waited for the history to be saved since the given time.
    closing: Vec<(JobId, i32)>,
    saving: BTreeMap<JobId, (Duration, i32)>,
    /// Directories in which a killed process has left its scratch.
    littered: BTreeSet<PathBuf>,
}

impl Ledger {
    /// `descriptors` is how many files this process may have open.
    pub fn new(address: &Address, descriptors: u64) -> io::Result<Self> {
        Ok(Self {
            outbox: Vec::new(),
            storage: Storage::start(&address.state)?,
            address: address.clone(),
            scheduler: Scheduler::default(),
            builds: BTreeMap::new(),
            jobs: BTreeMap::new(),
            arriving: BTreeMap::new(),
            history_is_stuck: false,
            seats: Seats::default(),
            priority: Priority::default(),
            descriptors,
            changed: false,
            look_at: Duration::ZERO,
            calm: false,
            closing: Vec::new(),
            saving: BTreeMap::new(),
            littered: [address.runtime.path().to_owned()].into(),
        })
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
        // A job that is running already may end before its history has been read.
        self.enqueue(peer, Known::default());
        match message {
            ToBroker::Open(spec) => {
                let build = self.enter(spec, pid);
                build.holders.insert(peer);
                let build = build.spec.id;
                self.storage.confirm_log(peer, Some(build), false);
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
        self.enqueue(peer, Known::default());
        if let Some(job) = self.jobs.get(&peer) {
            job.tidy_up(&mut self.storage);
            self.littered.extend(job.spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
            self.finish(peer, Outcome::Abandoned, Bytes::ZERO);
        }
        if self.held_by(peer).is_some_and(|build| build.spec.owned_since.is_some()) {
            self.abort(peer);
        }
        self.held_by(peer).map(|build| build.holders.remove(&peer));
    }

    /// Begins to answer the requests to close.
    pub fn close(&mut self) {
        for (peer, status) in mem::take(&mut self.closing) {
            self.saving.insert(peer, (uptime(), status));
            self.storage.confirm_history(peer);
        }
    }

    fn close_log(&mut self, peer: JobId) {
        let Some((_, status)) = self.saving.remove(&peer) else { return };
        if let Some(build) = self.builds.values_mut().find(|build| build.holders.contains(&peer)) {
            build.holders.remove(&peer);
            match build.spec.owned_since {
                Some(_) => build.end(Some(status), &mut self.storage),
                None => build.flush(&mut self.storage),
            }
        }
        self.storage.confirm_log(peer, None, true);
    }

    /// Takes in what the storage has finished.
    pub fn collect_answers(&mut self) {
        for done in self.storage.answers() {
            self.history_is_stuck &= !matches!(done, Done::LookedUp { .. });
            match done {
                Done::LookedUp { job, known } => self.enqueue(job, known),
                Done::HistorySaved { peer } => self.close_log(peer),
                Done::LogWritten { peer, was_closing: true, .. } => {
                    self.outbox.push((peer, ToClient::Closed))
                }
                Done::LogWritten { peer, path, .. } => {
                    self.outbox.push((peer, ToClient::Opened { log: path.map(RawPath) }))
                }
                Done::Warning { build, topic, text } => self.warn(build, topic, &text),
                Done::StopsOnOom { build } => {
                    _ = self.builds.entry(build).and_modify(|it| it.stops_on_oom = true)
                }
            }
        }
    }

    fn give_up_on_slow_history(&mut self, now: Duration) {
        let is_late = |since: Duration| now > since + HISTORY_PATIENCE;
        self.history_is_stuck |= self.arriving.values().any(|(since, _)| is_late(*since));
        while let Some((&job, (_, Job { build, .. }))) =
            self.arriving.first_key_value().filter(|_| self.history_is_stuck)
        {
            let dir = self.address.state.path().display();
            let text =
                format!("the history in {dir} is too slow to read; set RAMJOB_STATE_DIR to a local disk");
            self.warn(*build, "slow history", &text);
            self.enqueue(job, Known::default());
        }
        let late = self.saving.iter().filter(|(_, (since, _))| self.history_is_stuck || is_late(*since));
        late.map(|(&peer, _)| peer).collect::<Vec<_>>().into_iter().for_each(|peer| self.close_log(peer));
    }

    pub fn upkeep(&mut self) {
        // A round later than the loss, so that the killed have stopped writing.
        for dir in mem::take(&mut self.littered) {
            self.storage.tidy(move || runtime::sweep(&dir));
        }
        let now = uptime();
        self.give_up_on_slow_history(now);
        let busy: BTreeSet<_> = self.all_jobs().map(|(_, job)| job.build).collect();
        self.builds.retain(|id, build| {
            let over = !busy.contains(id) && build.is_over(now);
            if over {
                build.end(None, &mut self.storage);
                self.storage.drop_profile(*id);
                self.seats.forget(*id);
                self.littered.append(&mut build.temp_dirs);
                self.littered.insert(self.address.runtime.path().to_owned());
            } else {
                build.watch_machine();
                build.flush(&mut self.storage);
            }
            !over
        });
    }

    /// The jobs in the scheduler, and those on their way there.
    fn all_jobs(&self) -> impl Iterator<Item = (&JobId, &Job)> {
        self.jobs.iter().chain(self.arriving.iter().map(|(id, (_, job))| (id, job)))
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
        let tenant = |((seat, build), held)| {
            let Build { spec, stops_on_oom, .. } = &self.builds[&build];
            Tenant { seat, spec, held, stops_on_oom: *stops_on_oom }
        };
        let layout = self.seats.lay_out(&held.into_iter().map(tenant).collect::<Vec<_>>(), due);
        let awaits_memory =
            self.jobs.values().any(|job| job.stage == Stage::Waiting && job.displacements > 0);
        let yields = layout.tightest.as_ref().is_some_and(|(cgroup, free)| {
            self.priority.must_yield(now, cgroup.as_deref(), *free, awaits_memory)
        });
        self.scheduler.set_yielding(yields);
        let decision = self.scheduler.decide(now, &layout.rooms);
        self.calm = decision.next_look > INFANCY;
        let asked = now + decision.next_look;
        self.look_at = if due { asked } else { asked.min(self.look_at) };
        decision.actions.iter().for_each(|&action| self.act(action));
        self.log_state(now, &layout, &decision, due);
    }

    fn enter(&mut self, spec: BuildSpec, pid: i32) -> &mut Build {
        let build = self.builds.entry(spec.id).or_insert_with(|| Build::new(spec, pid, &mut self.storage));
        build.active_at = uptime();
        build
    }

    fn held_by(&mut self, peer: JobId) -> Option<&mut Build> {
        self.builds.values_mut().find(|build| build.holders.contains(&peer))
    }

    fn log(&mut self, build: BuildId, event: Event) {
        self.builds.entry(build).and_modify(|build| build.log(event));
    }

    fn warn(&mut self, build: BuildId, topic: &str, text: &str) {
        self.builds.entry(build).and_modify(|build| _ = build.warn(topic, text));
    }

    fn abort(&mut self, holder: JobId) {
        let Some(build) = self.held_by(holder) else { return };
        (build.aborted, build.active_at) = (true, uptime());
        let id = build.spec.id;
        let jobs = self.all_jobs().filter(|(_, job)| job.build == id);
        self.outbox.extend(jobs.map(|(&job, _)| (job, ToClient::Abort)).collect::<Vec<_>>());
    }

    fn acquire(&mut self, id: JobId, pid: i32, build: BuildSpec, spec: JobSpec) {
        if self.is_part_of_a_job(pid, &build) {
            return self.outbox.push((id, ToClient::Inside));
        }
        let build = self.enter(build, pid);
        build.temp_dirs.extend(spec.temp_dir.as_ref().map(|dir| dir.0.clone()));
        if build.aborted {
            return self.outbox.push((id, ToClient::Abort));
        }
        let build = build.spec.id;
        let seat = self.seats.find(build, spec.adopted.map_or(pid, |compiler| compiler.pid));
        if !self.history_is_stuck {
            self.storage.look_up(id, build, &spec.unit);
        }
        self.arriving.insert(id, (uptime(), Job::new(build, seat, spec, pid)));
        if self.history_is_stuck {
            self.give_up_on_slow_history(uptime());
        }
    }

    /// Whether a process that asks for a grant works for a job that has one. A shim's compiler carries a
    /// variable that says so, but an adopted compiler does not, and a wrapper may clear its environment.
    fn is_part_of_a_job(&self, pid: i32, build: &BuildSpec) -> bool {
        let may_have_lost_variables = build.owned_since.is_none() || build.anchor.pid == pid;
        let roots: Vec<_> = (self.all_jobs().map(|(_, job)| job))
            .filter(|job| {
                job.spec.adopted.is_some() || (may_have_lost_variables && job.stage != Stage::Waiting)
            })
            .map(|job| job.tree.root())
            .collect();
        !roots.is_empty() && process::lineage(pid).skip(1).any(|status| roots.contains(&status.process.pid))
    }

    /// Hands a job that is arriving to the scheduler, with what is known of it.
    fn enqueue(&mut self, id: JobId, Known { history: mut known, profile: profiled }: Known) {
        let Some((_, job)) = self.arriving.remove(&id) else { return };
        let Some(build) = self.builds.get_mut(&job.build) else { return };
        let JobSpec { unit, source_size, route, threads, running, .. } = job.spec.clone();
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
        build.log(Event::Queued { job: id, unit: unit.clone(), route, length, peak });

        self.outbox.extend(build.stopping.map(|tool| (id, ToClient::Withdraw(tool))));
        self.outbox.extend(warning.map(|text| (id, ToClient::Warn(text))));
        let request = Request { build: job.seat, unit, source_size, route, threads, known };
        self.jobs.insert(id, job);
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
        job.note_progress(uptime());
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

    /// Has a job that failed try again if it was killed, and that can help. Otherwise the failure stands.
    fn judge_failure(&mut self, id: JobId, &Exit { by_sigkill, largest, stops, .. }: &Exit) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage != Stage::Waiting) else {
            self.outbox.push((id, ToClient::Final));
            return self.finish(id, Outcome::Failed, largest);
        };
        job.attempt.peak = job.attempt.peak.max(largest);
        let (build, limits) = (job.build, &self.seats.get(job.seat).limits);
        let tightest = limits.tightest();
        let evidence = Evidence {
            ramjob_asked: job.stage == Stage::Dying,
            kernel_killed: limits.oom_kills().zip(job.attempt.oom_kills).map(|(now, before)| now > before),
            looks_killed: by_sigkill,
            peak: job.attempt.peak,
            limit: tightest.as_ref().map_or(Bytes::ZERO, |reading| reading.limit.size),
            most_room: self.builds[&build].most_budget,
        };
        let cause = evidence.cause();
        let killer = if cause == Cause::Ramjob { Killer::Ramjob } else { Killer::Kernel };
        if cause != Cause::Error && job.spec.route == Route::Shim && !self.builds[&build].aborted {
            let mut is_requeued = self.scheduler.requeue(uptime(), id, killer);
            // The scheduler refuses a job that the kernel killed while it was alone, unless told otherwise.
            if !is_requeued && job.displacements < cause.retries_alone() {
                job.displacements += 1;
                is_requeued = self.scheduler.requeue(uptime(), id, Killer::Ramjob);
            }
            if is_requeued {
                let reached = mem::take::<Attempt>(&mut job.attempt).peak;
                (job.stage, self.changed) = (Stage::Waiting, true);
                if cause == Cause::Outsider {
                    let source = &job.spec.unit.source;
                    let text =
                        format!("{source} was killed by another program, such as earlyoom, and was retried");
                    self.warn(build, "outsider", &text);
                }
                self.log(build, Event::Retried { job: id, killer, reached });
                return self.outbox.push((id, ToClient::Again));
            }
        }
        let outcome = match cause {
            Cause::Error | Cause::Coincidence | Cause::Outsider => Outcome::Failed,
            Cause::Ramjob | Cause::TooLarge | Cause::Displaced => {
                self.outbox.push((id, ToClient::Warn(job.epitaph(tightest))));
                Outcome::OutOfMemory
            }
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
        if let Some(recording) = learnt {
            self.storage.save(job.build, Record { unit, source_size, recording });
        }
        if self.jobs.is_empty() {
            self.priority.release();
        }
        let is_last = !self.all_jobs().any(|(_, other)| other.build == job.build);
        let Some(build) = self.builds.get_mut(&job.build) else { return };
        build.active_at = uptime();
        build.log(Event::Finished { job: id, outcome, peak });
        if is_last {
            build.set_binding(Binding::Dependencies);
            build.flush(&mut self.storage);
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
            self.scheduler.observe(now, id, &sample);
            *totals.entry(job.build).or_default() += sample.total;
            if let Some((tool, arch)) = job.note(&sample) {
                self.builds
                    .entry(job.build)
                    .and_modify(|build| build.log(Event::Phase { job: id, tool, arch }));
            }
            self.scheduler.observe_idleness(id, job.idleness(now));
            spare = spare.checked_sub(1).unwrap_or_else(|| {
                job.tree.forget();
                0
            });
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
            // A process that is exiting counts as another program's for a moment, which is no fall in the budget.
            build.budget = build.budget.max(rooms.map(|(_, &budget)| budget).min().unwrap_or_default());
            build.most_budget = build.most_budget.max(build.budget);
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
                let (held, budget) = (mem::take(&mut build.held), mem::take(&mut build.budget));
                build.log(Event::Sample { budget, held, jobs });
            }
        }
    }
}
