//! The first line of defence: which waiting jobs start, and on how many threads.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::drift::Drifts;
use super::job::{Job, State};
use super::kinship::ALIKE;
use super::ledger::Ledger;
use super::queue::{Class, Rank};
use super::reflex::Reflex;
use super::{Action, Threads};
use crate::event::Route;
use crate::quantity::{BuildId, Bytes, JobId};

/// How far over the budget a newcomer's forecast may go, and a booking's.
const START_LEEWAY: f32 = 1.0;
const BOOK_LEEWAY: f32 = 1.12;
/// A booking tries one in this many moments, and fewer when there are many to book.
const BOOK_STRIDE: usize = 3;
/// With more paused jobs than this, and than a quarter of the cores, nothing starts.
const MOST_PAUSED: usize = 16;
/// A job within this much of a core's share may use a paused job's core.
const FILLER: f32 = 0.5;
/// Room is booked for the first job refused once this many starts for each core have passed it.
const BOOK_AFTER: u64 = 8;
/// After this many refusals only clearly smaller jobs are tried.
const MOST_REFUSED: usize = 24;
/// A job that has been passed by this many starts, beyond twice the queue, is passed no more.
const PATIENCE: u64 = 256;
/// The share of a room that jobs which cannot be measured may fill, by their known peaks.
const UNWATCHED_SHARE: f32 = 0.7;
/// A build's jobs arrive one by one. A choice that depends on the rest of them waits until no job has
/// come for this long, or at most for the second time.
pub const LULL: Duration = Duration::from_millis(40);
const LONGEST_GATHERING: Duration = Duration::from_millis(400);
/// The share of the cores that a build with history fills before it has seen its heaviest files.
const EAGER: f32 = 0.25;
/// What an architecture is given room for when nothing is known: most CUDA files need less.
const UNKNOWN_ARCH: Bytes = Bytes::gib(1);

pub struct Admission<'a, 'r> {
    pub now: Duration,
    pub ledger: &'a mut Ledger<'r>,
    pub reflex: &'a Reflex,
    pub drifts: &'a Drifts,
    pub actions: &'a mut Vec<Action>,
    /// How many jobs have been started so far.
    pub starts: u64,
    pub last_arrival: Duration,
    /// Whether jobs have been arriving since there were none, and none has finished.
    pub opening: bool,
    /// The started jobs, until their courses are on the timelines.
    pub unprojected: &'a [&'a mut Job],
}

#[derive(Default)]
pub struct Admitted {
    pub jobs: Vec<JobId>,
    /// Whether a job waits only for a [`LULL`].
    pub gathering: bool,
}

impl Admission<'_, '_> {
    pub fn admit(&mut self, waiting: &mut BTreeMap<JobId, Box<Job>>) -> Admitted {
        let (mut admitted, started) = (Admitted::default(), self.unprojected);
        if waiting.is_empty() || !self.ledger.has_idle_core() {
            return admitted;
        }
        let patience = PATIENCE + 2 * waiting.len() as u64;
        if !started.is_empty() && started.iter().all(|job| job.is_blocked()) {
            admitted.jobs.extend(self.start_despite_memory(waiting, patience));
            return admitted;
        }
        if started.iter().any(|job| job.solitary) {
            return admitted;
        }
        let mut closed = self.closed_for_paused(started, patience);
        let mut unwatched = Unwatched::default();
        started.iter().for_each(|job| unwatched.count(job));

        let mut queue: Vec<_> =
            waiting.values_mut().map(|job| (self.rank(job, patience), &mut **job)).collect();
        // Most often the first job takes the only idle core, and the order of the rest never matters.
        queue.select_nth_unstable_by_key(0, |(rank, _)| *rank);
        let (mut refused, mut smallest_refused) = (0, f32::INFINITY);
        for at in 0..queue.len() {
            if at == 1 {
                queue[1..].sort_unstable_by_key(|(rank, _)| *rank);
            }
            let left = (queue.len() - admitted.jobs.len()) as u32;
            let (Rank { class, .. }, job) = &mut queue[at];
            let peak = job.guide().map_or(f32::INFINITY, |guide| guide.shape.peak);
            let hopeless =
                refused >= MOST_REFUSED && peak >= 0.9 * smallest_refused && self.ledger.is_in_use(job.build);
            if hopeless || closed.contains(&job.build) || !self.has_place(job, peak) {
                if *class == Class::Overdue {
                    self.close(job, &mut closed);
                }
                continue;
            }
            let threads = self.threads(job, left);
            if self.gathers(job, &threads) {
                admitted.gathering = true;
            } else if unwatched.allows(job, self.ledger) && self.try_to_start(job, threads) {
                unwatched.count(job);
                admitted.jobs.push(job.id);
                if job.solitary || !self.ledger.has_idle_core() {
                    break;
                }
                if *class == Class::Scout {
                    // The next scout is one that is unlike this one too.
                    let traits = job.traits.clone();
                    for (rank, job) in
                        queue[at + 1..].iter_mut().filter(|(rank, _)| rank.class == Class::Scout)
                    {
                        job.kin.notice(&job.traits, &traits);
                        *rank = self.rank(job, patience);
                    }
                    queue[at + 1..].sort_by_key(|(rank, _)| *rank);
                }
            } else {
                if *class == Class::Overdue {
                    self.close(job, &mut closed);
                } else if refused == 0 && self.deserves_booking(job) {
                    self.project_started();
                    self.ledger.book(job, BOOK_LEEWAY, BOOK_STRIDE);
                }
                (refused, smallest_refused) = (refused + 1, smallest_refused.min(peak));
            }
        }
        admitted
    }

    /// Starts the first job that has a core, since every started job may be waiting for it.
    fn start_despite_memory(
        &mut self,
        waiting: &mut BTreeMap<JobId, Box<Job>>,
        patience: u64,
    ) -> Option<JobId> {
        let with_a_core = waiting.values_mut().filter(|job| self.ledger.idle_cores(job.build) > 0);
        let job = with_a_core.min_by_key(|job| self.rank(job, patience))?;
        job.use_threads(1);
        job.forecast(self.ledger.prior(job.build), self.drifts.of(job));
        self.start(job, self.reflex.sharpest);
        Some(job.id)
    }

    /// The builds that may start nothing, so that jobs which are paused get their room.
    fn closed_for_paused(&self, started: &[&mut Job], patience: u64) -> Vec<BuildId> {
        let mut closed = Vec::new();
        for (count, job) in started.iter().filter(|job| job.state == State::Paused).enumerate() {
            let most = MOST_PAUSED.max(self.ledger.cores(job.build) as usize / 4);
            if count >= most || self.starts - job.held_back_at > patience {
                self.close(job, &mut closed);
            }
        }
        closed
    }

    /// Puts the started jobs' whole courses on the timelines, a paused one's from when it can go on.
    fn project_started(&mut self) {
        let started = std::mem::take(&mut self.unprojected);
        let in_state = |state| started.iter().filter(move |job| job.state == state);
        for job in in_state(State::Running) {
            let rise = self.ledger.rise(job.curve.whole(), job.held());
            self.ledger.expect(job, &rise);
        }
        let stride = in_state(State::Paused).count().clamp(BOOK_STRIDE, 10 * BOOK_STRIDE);
        in_state(State::Paused).for_each(|job| self.ledger.book(job, BOOK_LEEWAY, stride));
    }

    /// Booking idles memory, so it is for jobs that no gap will open for by chance.
    fn deserves_booking(&self, job: &Job) -> bool {
        self.starts - job.held_back_at >= BOOK_AFTER * u64::from(self.ledger.cores(job.build))
    }

    /// Closes the builds that share a room with the job.
    fn close(&self, job: &Job, closed: &mut Vec<BuildId>) {
        if !closed.contains(&job.build) {
            closed.extend(self.ledger.of(job.build).flat_map(|account| &account.room.builds));
        }
    }

    fn rank(&self, job: &Job, patience: u64) -> Rank {
        Rank::of(job, self.starts - job.held_back_at > patience, self.ledger.prior(job.build).share)
    }

    /// A paused job's core is lent only to a small job: a large one would soon be paused too.
    fn has_place(&self, job: &Job, peak: f32) -> bool {
        self.ledger.of(job.build).all(|account| {
            let cores = account.room.cores.max(1);
            let small = job.is_well_guided() && peak <= FILLER * account.budget / cores as f32;
            account.idle_cores() > 0
                && (account.started - account.coreless < cores || small)
                && !(account.stranded && job.is_unkillable())
        })
    }

    /// The thread counts that the job may have, when `left` jobs wait, itself included.
    fn threads(&self, job: &Job, left: u32) -> RangeInclusive<u32> {
        let archs = job.most_threads();
        match job.threads {
            _ if job.solitary => 1..=1,
            Threads::Exactly(count) => count.clamp(1, archs)..=count.clamp(1, archs),
            Threads::UpTo(_) if job.kills > 0 || job.route != Route::Shim => 1..=1,
            Threads::UpTo(count) => {
                let room = self
                    .ledger
                    .of(job.build)
                    .fold(f32::MAX, |least, account| least.min(account.budget - account.held));
                let affordable =
                    if job.guide().is_some() { archs } else { (room / UNKNOWN_ARCH.0 as f32) as u32 };
                1..=(self.ledger.idle_cores(job.build) / left).min(count).min(affordable).clamp(1, archs)
            }
        }
    }

    /// Whether the job waits to see what else arrives: before it takes idle cores as threads, or
    /// takes a core that a scout or a heavier file could use. Only a job that is slow enough for the
    /// wait not to show does: by its history, or because it is nvcc.
    fn gathers(&self, job: &Job, threads: &RangeInclusive<u32>) -> bool {
        let unproven = job.guide().is_none_or(|guide| guide.shape.recording.cut_short);
        let follower = unproven && job.kin.familiarity >= ALIKE && job.unit.compiler.starts_with("nvcc");
        let long = job
            .history
            .as_ref()
            .is_some_and(|guide| guide.shape.length > LONGEST_GATHERING.as_secs_f32() / 2.0);
        let crowding = self.opening
            && long
            && self
                .ledger
                .of(job.build)
                .any(|account| account.busy as f32 >= EAGER * account.room.cores as f32);
        (threads.start() < threads.end() || follower || crowding)
            && self.now < (self.last_arrival + LULL).min(job.arrived + LONGEST_GATHERING)
    }

    /// Starts the job on as many threads as fit.
    fn try_to_start(&mut self, job: &mut Job, threads: RangeInclusive<u32>) -> bool {
        let (least, archs) = (*threads.start(), job.most_threads());
        // A thread that saves no round of architectures only costs memory.
        let useful = |&count: &u32| count == least || archs.div_ceil(count - 1) > archs.div_ceil(count);
        threads.rev().filter(useful).any(|count| {
            job.use_threads(count);
            job.forecast(self.ledger.prior(job.build), self.drifts.of(job));
            (count == least || job.need() <= self.ledger.budget(job.build)) && self.start_if_it_fits(job)
        })
    }

    fn start_if_it_fits(&mut self, job: &mut Job) -> bool {
        let overrun = if job.guided { job.overrun(self.reflex) } else { self.reflex.sharpest };
        let allowed = if job.solitary {
            self.ledger.accounts[0].started == 0
        } else {
            self.ledger.has_cores(job) && self.ledger.can_stop(job, overrun)
        };
        if !allowed {
            return false;
        }
        let course = self.ledger.rise(job.curve.whole(), job.held());
        let fits = job.route == Route::Unwatched || self.ledger.is_ample(job.peak) || {
            self.project_started();
            self.ledger.course_fits(job, &course, START_LEEWAY)
        };
        if fits {
            self.ledger.expect(job, &course);
            self.start(job, overrun);
        }
        fits
    }

    fn start(&mut self, job: &mut Job, overrun: f32) {
        self.ledger.run(job, overrun);
        for account in self.ledger.of_mut(job.build) {
            account.started += 1;
            account.peaks += job.peak;
        }
        job.enter(self.now, State::Running);
        self.actions.push(Action::Start { job: job.id, threads: job.attempt.threads });
    }
}

/// The running jobs that cannot be measured.
#[derive(Default)]
struct Unwatched {
    count: u32,
    largest_peak: f32,
}

impl Unwatched {
    fn peak(job: &Job) -> f32 {
        let threads = match job.threads {
            Threads::Exactly(count) => count,
            Threads::UpTo(_) => 1,
        };
        job.history.as_ref().map_or(f32::INFINITY, |guide| guide.shape.peak_on(threads, &job.unit.archs))
    }

    fn count(&mut self, job: &Job) {
        if job.route == Route::Unwatched {
            self.count += 1;
            self.largest_peak = self.largest_peak.max(Self::peak(job));
        }
    }

    fn allows(&self, job: &Job, ledger: &Ledger) -> bool {
        let needed = || self.largest_peak.max(Self::peak(job)) * (self.count + 1) as f32;
        job.route != Route::Unwatched
            || self.count == 0
            || ledger
                .of(job.build)
                .all(|account| needed() <= UNWATCHED_SHARE * (account.memory - account.held))
    }
}
