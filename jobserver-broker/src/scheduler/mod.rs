//! Which jobs run, pause or are killed: a pure function from events to actions.
//!
//! Samples become phases (`recorder`). A job's own history (`guide`) or its most alike sibling
//! (`kinship`) is lined up with them (`alignment`) to draw its future (`forecast`, `curve`). A decision
//! adds the futures up for each room (`timeline`, `ledger`), settles which started jobs go on
//! (`pacing`), and then which waiting ones begin (`queue`, `admission`). `stall` keeps it all from
//! waiting for ever.

mod admission;
mod alignment;
mod curve;
mod drift;
mod forecast;
mod gauge;
mod guide;
mod job;
mod kinship;
mod ledger;
mod pacing;
mod queue;
mod recorder;
mod reflex;
mod stall;
mod terms;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

pub use stall::{Idleness, LONG_STALL, SHORT_STALL};
pub use terms::{Action, Decision, Request, Room, Sample, Threads, Worker};

use self::admission::{Admission, LULL};
use self::drift::Drifts;
use self::gauge::Gauge;
use self::guide::Shape;
use self::job::{Job, State};
use self::kinship::{ALIKE, Elders, Kin, Sibling};
use self::ledger::Ledger;
use self::pacing::Pacing;
use self::reflex::Reflex;
use crate::event::{Binding, Killer, Outcome, Route};
use crate::quantity::{BuildId, Bytes, JobId};
use crate::recording::Recording;
use crate::unit::Kind;

/// After this many kills, by anyone, a job runs alone.
const MOST_KILLS: u32 = 4;
/// History that a job has passed by this ratio is dropped, and its siblings guide it instead.
const REFUTED: f32 = 2.7;

/// Jobs that end within this many seconds come by the thousand. Telling every other job of one in
/// so many is enough.
const BRIEF: f32 = 0.1;
const BRIEF_STRIDE: usize = 8;

/// Every `now` is the time since one fixed moment, and never goes back.
#[derive(Default)]
pub struct Scheduler {
    waiting: BTreeMap<JobId, Box<Job>>,
    started: BTreeMap<JobId, Box<Job>>,
    elders: Elders,
    drifts: Drifts,
    reflex: Reflex,
    arrivals: u64,
    last_arrival: Duration,
    /// Whether jobs have been arriving since there were none, and none has finished.
    opening: bool,
    starts: u64,
    /// One for each room.
    gauges: Vec<Gauge>,
    /// Whether a sample has come since the last decision.
    sampled: bool,
    yields: bool,
}

impl Scheduler {
    /// Queues a job. An adopted one is already there, stopped, and is sampled while it waits.
    pub fn submit(&mut self, now: Duration, job: JobId, request: Request) {
        let job = self.welcome(now, job, request);
        self.waiting.insert(job.id, job);
    }

    /// Takes over a job that is running already, part of the way through. It teaches nothing.
    pub fn rejoin(&mut self, now: Duration, job: JobId, request: Request) {
        let mut job = self.welcome(now, job, request);
        job.use_threads(match job.threads {
            Threads::Exactly(count) => count.clamp(1, job.most_threads()),
            Threads::UpTo(_) => 1,
        });
        job.enter(now, State::Running);
        (job.partial, job.attempt.accompanied) = (true, true);
        self.started.insert(job.id, job);
    }

    fn welcome(&mut self, now: Duration, id: JobId, request: Request) -> Box<Job> {
        self.opening |= self.waiting.is_empty() && self.started.is_empty();
        (self.arrivals, self.last_arrival) = (self.arrivals + 1, now);
        let mut job = Box::new(Job::new(now, id, request, self.arrivals));
        job.held_back_at = self.starts;
        job.adopt(self.kin_of(&job));
        job
    }

    pub fn observe(&mut self, now: Duration, job: JobId, sample: &Sample) {
        let id = job;
        self.sampled = true;
        let Some(job) = self.started.get_mut(&id) else {
            if let Some(job) = self.waiting.get_mut(&id).filter(|job| job.route == Route::Adopted) {
                job.observe(now, sample);
            }
            return;
        };
        let news = job.route != Route::Unwatched && job.observe(now, sample);
        self.reflex.sharpest = self.reflex.sharpest.max(job.attempt.surge.bytes);
        if !news {
            return;
        }
        let scale = self.drifts.of(job).scale.max(1.0);
        if job.history.as_ref().is_some_and(|guide| job.reached > REFUTED * scale * guide.shape.peak) {
            job.history = None;
        }
        if let Some(sibling) = job.show() {
            self.introduce(&sibling);
        }
        let kin = self.kin_of(&self.started[&id]);
        self.started.entry(id).and_modify(|job| job.adopt(kin));
    }

    /// Says for how long a started job has made no progress. A job of which this is never said counts
    /// as working.
    pub fn observe_idleness(&mut self, job: JobId, idleness: Idleness) {
        self.started.entry(job).and_modify(|job| job.attempt.stall.observe(idleness));
    }

    /// Says whether another program goes first. While it does, even a job that is alone runs only as long
    /// as it fits, so the caller must not leave this set for ever.
    pub fn set_yielding(&mut self, yields: bool) {
        self.yields = yields;
    }

    fn kin_of(&self, job: &Job) -> Kin {
        let mut kin = Kin::default();
        if job.history.is_none() {
            for elder in self.elders.iter() {
                kin.consider(&job.traits, job.attempt.worked, job.reached, elder);
            }
            for other in self.started.values().filter(|other| other.id != job.id) {
                kin.notice(&job.traits, &other.traits);
                if let Some(sibling) = &other.attempt.shown {
                    kin.consider(&job.traits, job.attempt.worked, job.reached, sibling);
                }
            }
        }
        kin
    }

    fn introduce(&mut self, sibling: &Sibling) {
        self.started.values_mut().chain(self.waiting.values_mut()).for_each(|job| job.consider(sibling));
    }

    /// Puts a killed job back in the queue. Returns false, and leaves the job for [`Self::finish`],
    /// if the kernel killed it while it ran alone, on one thread, so that a retry cannot help.
    pub fn requeue(&mut self, now: Duration, job: JobId, killer: Killer) -> bool {
        let by_kernel = killer == Killer::Kernel;
        let hopeless =
            |job: &Job| by_kernel && (job.solitary || (!job.attempt.accompanied && job.attempt.threads == 1));
        if self.started.get(&job).is_none_or(|job| hopeless(job)) {
            return false;
        }
        let Some(mut job) = self.started.remove(&job) else { return false };
        let memory = self.gauges.first().map_or(0.0, Gauge::steady);
        let suspect = job.kills > 0 || !job.attempt.accompanied || job.reached > 0.5 * memory;
        job.reset(now);
        job.solitary = (by_kernel && suspect) || job.kills >= MOST_KILLS;
        job.adopt(self.kin_of(&job));
        self.waiting.insert(job.id, job);
        true
    }

    /// Forgets a job in any state, and returns what it taught, if anything. `largest` is the peak of
    /// its largest process as the kernel counted it, which samples may have missed; zero if unknown.
    pub fn finish(
        &mut self,
        now: Duration,
        job: JobId,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        self.opening = false;
        self.waiting.remove(&job);
        let mut job = self.started.remove(&job)?;
        let recording = match outcome {
            Outcome::Succeeded => job.close(now, largest, false)?,
            Outcome::OutOfMemory => job.close(now, largest, true)?,
            Outcome::Failed | Outcome::Abandoned => return None,
        };
        let sibling = Sibling { traits: job.traits.clone(), shape: Shape::new(recording.clone()) };
        if let (Some(history), false) = (&job.history, recording.cut_short) {
            self.drifts.note(job.build, &sibling.shape, &history.shape);
        }
        let among_the_first = self.elders.iter().nth(BRIEF_STRIDE).is_none();
        if sibling.shape.length > BRIEF
            || among_the_first
            || job.traits.arrival.is_multiple_of(BRIEF_STRIDE as u64)
        {
            self.introduce(&sibling);
        }
        self.elders.remember(sibling);
        (job.unit.kind != Kind::Preprocess).then_some(recording)
    }

    /// Decides what changes now. It is asked after every event and every round of samples, and takes
    /// its actions as done. The first room holds every build.
    pub fn decide(&mut self, now: Duration, rooms: &[Room]) -> Decision {
        if rooms.is_empty() {
            return Decision {
                next_look: Duration::from_secs_f32(reflex::LONGEST_LOOK),
                ..Decision::default()
            };
        }
        self.reflex.wake(now.as_secs_f64());
        if !self.waiting.is_empty() || self.started.values().any(|job| job.state == State::Paused) {
            stall::relieve(&mut self.started.values_mut().map(|job| &mut **job).collect::<Vec<_>>());
        }
        let mut ledger = self.open_ledger(now, rooms);
        self.forecast(&mut ledger);

        let mut actions = Vec::new();
        let (reflex, drifts, starts) = (&self.reflex, &self.drifts, self.starts);
        let mut started: Vec<&mut Job> = self.started.values_mut().map(|job| &mut **job).collect();
        Pacing { now, ledger: &mut ledger, reflex, actions: &mut actions, starts }.pace(&mut started);
        let last_arrival = self.last_arrival;
        let admitted = Admission {
            opening: self.opening,
            unprojected: &started,
            now,
            ledger: &mut ledger,
            reflex,
            drifts,
            actions: &mut actions,
            starts,
            last_arrival,
        }
        .admit(&mut self.waiting);
        self.begin(&admitted.jobs);

        let mut look = self.next_look(&ledger);
        if admitted.gathering {
            look = look.min((last_arrival + LULL - now).as_secs_f32() + 1e-3);
        }
        self.reflex.sleep(now.as_secs_f64(), look, !self.started.is_empty());
        Decision {
            actions,
            next_look: Duration::from_secs_f32(look),
            budgets: ledger
                .accounts
                .iter()
                .map(|account| Bytes(account.budget as u64).min(account.room.memory))
                .collect(),
            bindings: self.bindings(&ledger),
        }
    }

    /// Counts what each room holds.
    fn open_ledger<'r>(&mut self, now: Duration, rooms: &'r [Room]) -> Ledger<'r> {
        if self.gauges.len() != rooms.len() {
            self.gauges = vec![Gauge::default(); rooms.len()];
        }
        let reaction = self.reflex.reaction();
        let in_step = std::mem::take(&mut self.sampled) || self.started.is_empty();
        let mut ledger = Ledger::new(rooms, self.yields);
        let adopted = self.waiting.values().filter(|job| job.route == Route::Adopted);
        for job in self.started.values().chain(adopted) {
            for account in ledger.of_mut(job.build) {
                account.held += job.held();
                account.peaks += job.held();
                account.started += u32::from(job.state != State::Waiting);
                account.coreless += u32::from(job.attempt.stall.gave_up_cores);
                account.dying += if job.state == State::Dying { job.held() } else { 0.0 };
            }
        }
        for (account, gauge) in ledger.accounts.iter_mut().zip(&mut self.gauges) {
            account.follow(gauge.read(now.as_secs_f64(), account.memory, account.held, in_step, reaction));
        }
        ledger
    }

    /// Brings the started jobs' curves up to date.
    fn forecast(&mut self, ledger: &mut Ledger) {
        for job in self.started.values_mut() {
            let drift = self.drifts.of(job);
            job.forecast(ledger.prior(job.build), drift);
            ledger.of_mut(job.build).for_each(|account| account.peaks += (job.peak - job.held()).max(0.0));
        }
        ledger.look_ahead(
            self.started
                .values()
                .fold(0.0, |longest, job| longest.max(job.attempt.worked + job.curve.span())),
        );
    }

    fn begin(&mut self, chosen: &[JobId]) {
        for job in chosen.iter().filter_map(|id| self.waiting.remove(id)).collect::<Vec<_>>() {
            for other in self
                .waiting
                .values_mut()
                .filter(|other| other.history.is_none() && other.kin.familiarity < ALIKE)
            {
                other.kin.notice(&other.traits, &job.traits);
            }

            self.starts += 1;
            self.started.insert(job.id, job);
        }
        if self.started.len() > 1 {
            self.started.values_mut().for_each(|job| job.attempt.accompanied = true);
        }
    }

    fn next_look(&self, ledger: &Ledger) -> f32 {
        let rooms = ledger.accounts.iter().filter(|account| account.started > 0);
        let running = self.started.values().filter(|job| job.state == State::Running);
        let looks = rooms
            .map(|account| self.reflex.safe_look(account))
            .chain(running.map(|job| reflex::telling_look(job)));
        reflex::bounded_look(looks.fold(f32::INFINITY, f32::min), self.started.len())
    }

    fn bindings(&self, ledger: &Ledger) -> Vec<(BuildId, Binding)> {
        let binding = |&build: &BuildId| {
            let waits = self.waiting.values().any(|job| job.build == build);
            let mut started = self.started.values().filter(|job| job.build == build).peekable();
            let any = waits || started.peek().is_some();
            let binding = match ledger.idle_cores(build) {
                0 => Binding::Cores,
                _ if waits || started.any(|job| job.state != State::Running) => Binding::Memory,
                _ => Binding::Dependencies,
            };
            any.then_some((build, binding))
        };
        ledger.accounts[0].room.builds.iter().filter_map(binding).collect()
    }
}
