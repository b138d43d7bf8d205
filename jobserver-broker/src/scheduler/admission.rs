//! The first line of defence: which waiting jobs start, in what order, and on how many threads.

use std::collections::BTreeMap;
use std::time::Duration;

use super::drift::Drifts;
use super::job::{Job, State};
use super::kinship::ALIKE;
use super::ledger::Ledger;
use super::pacing::overrun;
use super::reflex::Reflex;
use super::{Action, Threads};
use crate::event::Route;
use crate::quantity::{BuildId, Bytes, JobId};
use crate::unit::Kind;

/// How far over the budget a newcomer's forecast may go. Pausing it at a phase's start is cheap.
const START_LEEWAY: f32 = 1.0;
const BOOK_LEEWAY: f32 = 1.0;
/// What a job's length counts in its rank, beside its memory times its length.
const LENGTH_WEIGHT: f32 = 1.0;
/// How many jobs may be started, running or paused, for each core.
const STARTED_PER_CORE: f32 = 1.0;
/// Room is booked for this many paused jobs, and for this many of those refused.
const BOOKED_PAUSED: usize = 16;
const BOOKED_REFUSED: f32 = 1.0;
/// After this many refusals only clearly smaller jobs are tried.
const MOST_REFUSED: usize = 24;
/// A job that has been passed by this many starts, beyond the length of the queue, is passed no more.
const PATIENCE: u64 = 256;
/// The share of a room that jobs which cannot be measured may fill, by their known peaks.
const UNWATCHED_SHARE: f32 = 0.7;
/// A build's first job arrives alone. Idle cores become threads once no job has come for this long.
pub const LULL: Duration = Duration::from_millis(40);
/// What an architecture is given room for when nothing is known: most CUDA files need less.
const UNKNOWN_ARCH: Bytes = Bytes::gib(1);

/// Why a job comes early, from first to last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// It holds memory while it waits.
    Adopted,
    /// No job may pass it.
    Overdue,
    /// It is quick, and may find that there is nothing to compile.
    Preprocess,
    /// Nothing like it has run yet, and its kind may be the longest.
    Scout,
    Known,
    /// Its scout has shown nothing yet.
    Follower,
}

pub struct Admission<'a, 'r> {
    pub now: Duration,
    pub ledger: &'a mut Ledger<'r>,
    pub reflex: &'a Reflex,
    pub drifts: &'a Drifts,
    pub actions: &'a mut Vec<Action>,
    /// How many jobs have been started so far.
    pub starts: u64,
    /// Whether no job has arrived for a [`LULL`].
    pub lull: bool,
    /// Set if a job waits only for the lull.
    pub gathering: bool,
}

impl Admission<'_, '_> {
    /// Starts what fits, and returns the jobs that it started.
    pub fn admit(&mut self, started: &[&mut Job], waiting: &mut BTreeMap<JobId, Box<Job>>) -> Vec<JobId> {
        let mut chosen = Vec::new();
        if waiting.is_empty() || !self.has_place(self.ledger.accounts[0].room.builds.iter().copied()) {
            return chosen;
        }
        let patience = PATIENCE + 2 * waiting.len() as u64;
        // The builds that start nothing more, so that a job which has waited too long gets its room.
        let mut closed: Vec<BuildId> = Vec::new();
        let mut unwatched = Unwatched::default();
        for job in started.iter().filter(|job| job.state == State::Running) {
            let rise = self.ledger.rise(job.curve.whole(), job.held());
            self.ledger.expect(job, &rise);
            unwatched.count(job);
        }
        for (count, job) in started.iter().filter(|job| job.state == State::Paused).enumerate() {
            if count >= BOOKED_PAUSED || self.starts - job.held_back_at > patience {
                self.close(job, &mut closed);
            } else {
                self.ledger.book(job, job.curve.whole(), BOOK_LEEWAY);
            }
        }
        if started.iter().any(|job| job.solitary) {
            return chosen;
        }

        let mut queue: Vec<_> =
            waiting.values_mut().map(|job| (self.rank(job, patience), &mut **job)).collect();
        queue.sort_unstable_by_key(|(rank, _)| *rank);
        let (mut refused, mut smallest_refused) = (0, f32::INFINITY);
        for at in 0..queue.len() {
            let left = (queue.len() - chosen.len()) as u32;
            let ((class, ..), job) = &mut queue[at];
            let peak = job.guide().map_or(0.0, |guide| guide.shape.peak);
            let hopeless = refused >= MOST_REFUSED
                && peak >= 0.9 * smallest_refused
                && self.ledger.of(job.build).all(|account| account.started > 0);
            if hopeless || closed.contains(&job.build) || !self.has_place([job.build].into_iter()) {
                continue;
            }
            if unwatched.allows(job, self.ledger) && self.try_to_start(job, left) {
                unwatched.count(job);
                chosen.push(job.id);
                let (traits, scout) = (job.traits.clone(), *class == Class::Scout);
                if job.solitary || !self.has_place(self.ledger.accounts[0].room.builds.iter().copied()) {
                    break;
                }
                if scout {
                    // The next scout is one that is unlike this one too.
                    for (rank, job) in &mut queue[at + 1..] {
                        job.kin.notice(&job.traits, &traits);
                        *rank = self.rank(job, patience);
                    }
                    queue[at + 1..].sort_by_key(|(rank, _)| *rank);
                }
                continue;
            }
            if *class == Class::Overdue {
                self.close(job, &mut closed);
            } else if (refused as f32) < BOOKED_REFUSED {
                self.ledger.book(job, job.curve.whole(), BOOK_LEEWAY);
            }
            (refused, smallest_refused) = (refused + 1, smallest_refused.min(peak));
        }
        chosen
    }

    /// Whether any of the builds has an idle core, and not too many paused jobs.
    fn has_place(&self, mut builds: impl Iterator<Item = BuildId>) -> bool {
        builds.any(|build| {
            self.ledger.of(build).all(|account| {
                account.idle_cores() > 0
                    && (account.started as f32) < STARTED_PER_CORE * account.room.cores.max(1) as f32
            })
        })
    }

    /// Closes the builds that share a room with the job.
    fn close(&self, job: &Job, closed: &mut Vec<BuildId>) {
        if !closed.contains(&job.build) {
            closed.extend(self.ledger.of(job.build).flat_map(|account| &account.room.builds));
        }
    }

    /// Scouts come first, then the longest and heaviest, so that the build does not end on them.
    fn rank(&self, job: &Job, patience: u64) -> (Class, u32, u64) {
        let overdue = job.solitary || self.starts - job.held_back_at > patience;
        let (class, order) = match job.guide() {
            _ if overdue && job.route != Route::Adopted => (Class::Overdue, 0),
            _ if job.route == Route::Adopted => (Class::Adopted, 0),
            _ if job.unit.kind == Kind::Preprocess => (Class::Preprocess, 0),
            _ if job.history.is_none() && job.kills == 0 && job.kin.familiarity < ALIKE => {
                (Class::Scout, job.kin.familiarity.to_bits())
            }
            Some(guide) => {
                let share = self.ledger.prior(job.build).share;
                let shape = &guide.shape;
                let unseen = if shape.recording.cut_short { UNSEEN } else { 1.0 };
                let weight = (shape.area / share.max(1.0)
                    + LENGTH_WEIGHT * shape.length
                    + PEAK_WEIGHT * shape.length * shape.peak / share.max(1.0))
                    * unseen;
                (Class::Known, !weight.to_bits())
            }
            None => (Class::Follower, 0),
        };
        (class, order, job.traits.arrival)
    }

    /// Starts the job on as many threads as it may have and as fit. `left` jobs wait, itself included.
    fn try_to_start(&mut self, job: &mut Job, left: u32) -> bool {
        let archs = if job.unit.can_thread() { job.unit.archs.len() as u32 } else { 1 };
        let (least, most) = match job.threads {
            _ if job.solitary => (1, 1),
            Threads::Exactly(count) => (count.clamp(1, archs), count.clamp(1, archs)),
            Threads::UpTo(_) if job.kills > 0 || !job.killable() => (1, 1),
            Threads::UpTo(count) => {
                let room = self.ledger.budget(job.build) - self.ledger.accounts[0].held;
                let blind = if job.guide().is_some() { archs } else { (room / UNKNOWN_ARCH.0 as f32) as u32 };
                (1, (self.ledger.idle_cores(job.build) / left).min(count).min(blind).clamp(1, archs))
            }
        };
        if most > least && !self.lull {
            self.gathering = true;
            return false;
        }
        for threads in (least..=most).rev() {
            // A thread that saves no round of architectures only costs memory.
            if threads > least && archs.div_ceil(threads - 1) == archs.div_ceil(threads) {
                continue;
            }
            job.use_threads(threads);
            job.forecast(self.ledger.prior(job.build), self.drifts.of(job.build));
            if threads > least && job.need > self.ledger.budget(job.build) {
                continue;
            }
            if self.start_if_it_fits(job) {
                return true;
            }
        }
        false
    }

    fn start_if_it_fits(&mut self, job: &mut Job) -> bool {
        let overrun = overrun(job, self.reflex).max(if job.guided { 0.0 } else { self.reflex.sharpest });
        let course = self.ledger.rise(job.curve.whole(), job.held());
        let fits = if job.solitary {
            self.ledger.accounts[0].started == 0
        } else {
            self.ledger.has_cores(job)
                && self.ledger.can_stop(job, overrun)
                && (job.route == Route::Unwatched || self.ledger.course_fits(job, &course, START_LEEWAY))
        };
        if fits {
            self.ledger.expect(job, &course);
            let firm = self.ledger.rise(job.curve.firm(), job.held());
            self.ledger.run(job, &firm, overrun);
            self.ledger.of_mut(job.build).for_each(|account| account.started += 1);
            job.enter(self.now, State::Running);
            self.actions.push(Action::Start { job: job.id, threads: job.attempt.threads });
        }
        fits
    }
}
const UNSEEN: f32 = 3.0;
const PEAK_WEIGHT: f32 = 0.0;

/// The running jobs that cannot be measured.
#[derive(Default)]
struct Unwatched {
    count: u32,
    largest_peak: f32,
}

impl Unwatched {
    fn peak(job: &Job) -> f32 {
        job.history
            .as_ref()
            .map_or(f32::INFINITY, |guide| guide.shape.peak_on(job.attempt.threads, &job.unit.archs))
    }

    fn count(&mut self, job: &Job) {
        if job.route == Route::Unwatched {
            self.count += 1;
            self.largest_peak = self.largest_peak.max(Self::peak(job));
        }
    }

    fn allows(&self, job: &Job, ledger: &Ledger) -> bool {
        let needed = self.largest_peak.max(Self::peak(job)) * (self.count + 1) as f32;
        job.route != Route::Unwatched
            || self.count == 0
            || ledger.of(job.build).all(|account| needed <= UNWATCHED_SHARE * (account.memory - account.held))
    }
}
