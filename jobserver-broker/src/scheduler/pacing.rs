//! The second and third lines of defence: which started jobs run, pause or are killed.

use std::time::Duration;

use super::job::{Job, State};
use super::ledger::{Account, Ledger};
use super::reflex::Reflex;
use super::{Action, Threads};
use crate::event::Route;

/// A job whose phase will grow by less than this share of its size runs: it only gives memory back.
const SETTLED: f32 = 0.12;
/// How far over the budget a forecast may go before a running job pauses, and a paused one resumes.
/// The gap between them keeps a job from flickering, and so does the margin.
const KEEP_LEEWAY: f32 = 1.04;
const RESUME_LEEWAY: f32 = 1.0;
const RESUME_MARGIN: f32 = 1.5;
/// The share of the budget up to which a job goes on although its peak does not fit, and resumes to.
const ADVANCE: f32 = 0.98;
const ADVANCE_AGAIN: f32 = 0.92;
/// A job that cannot be killed has this much less leeway, as there is no third line behind it.
const UNKILLABLE_CAUTION: f32 = 0.08;
/// A job that runs in the headroom is given this share of the room for a step that nothing foretells.
const JAM_MARGIN: f32 = 0.01;
/// Threads that were a guess are given up this share of a room early: they all grow at once.
const THREADS_MARGIN: f32 = 0.1;
/// Jobs that yield to a growing program are given up this share of a room early: nothing will pause it.
const YIELD_MARGIN: f32 = 0.1;
/// The share of the budget that unguided jobs which cannot be killed may hold, besides the largest.
/// All the rest is there for that one, so that they cannot block each other for good.
const STRANDED: f32 = 0.18;

pub struct Pacing<'a, 'r> {
    pub now: Duration,
    pub ledger: &'a mut Ledger<'r>,
    pub reflex: &'a Reflex,
    pub actions: &'a mut Vec<Action>,
    /// How many jobs have been started so far.
    pub starts: u64,
}

impl Pacing<'_, '_> {
    /// Goes from the least growth left to the most: each job runs if the rest of its phase fits beside
    /// those chosen before it. So the job nearest to its peak is never held up by one behind it.
    pub fn pace(&mut self, jobs: &mut [&mut Job]) {
        jobs.sort_by_cached_key(|job| {
            (job.route != Route::Unwatched, (job.need() / job.held().max(1.0)).to_bits())
        });
        let rooms = 0..self.ledger.accounts.len();
        rooms.clone().for_each(|room| self.shed(room, jobs));
        let stranded = self.stranded(jobs);
        // A running job keeps its cores until its turn, so that a paused one never displaces it.
        for job in jobs.iter().filter(|job| job.state == State::Running) {
            self.ledger.of_mut(job.build).for_each(|account| account.busy += job.cores());
        }
        let mut runs = vec![false; jobs.len()];
        for (at, job) in jobs.iter().enumerate().filter(|(_, job)| job.state != State::Dying) {
            if job.is_blocked() {
                runs[at] = true;
                continue;
            }
            if job.state == State::Running {
                self.ledger.of_mut(job.build).for_each(|account| account.busy -= job.cores());
            }
            runs[at] = !stranded.contains(&at) && self.try_to_run(job);
        }
        let mut held_back = (0..jobs.len()).filter(|&at| !runs[at]);
        if let (Some(only), None) = (held_back.next(), held_back.next()) {
            runs[only] = self.try_to_advance(only, jobs);
        }
        if !self.ledger.yields {
            rooms.rev().for_each(|room| self.unjam(room, jobs, &mut runs));
        }

        // Pauses come first, so that no more run at any moment than there are cores.
        for (job, _) in
            jobs.iter_mut().zip(&runs).filter(|(job, runs)| job.state == State::Running && !**runs)
        {
            job.enter(self.now, State::Paused);
            job.held_back_at = self.starts;
            self.actions.push(Action::Pause(job.id));
        }
        for (job, _) in jobs.iter_mut().zip(&runs).filter(|(job, runs)| job.state == State::Paused && **runs)
        {
            job.enter(self.now, State::Running);
            self.actions.push(Action::Resume(job.id));
        }
    }

    fn try_to_run(&mut self, job: &Job) -> bool {
        let overrun = job.overrun(self.reflex);
        let margin = if job.state == State::Running { 1.0 } else { RESUME_MARGIN };
        let unwatched = job.route == Route::Unwatched;
        if !(unwatched || self.ledger.has_cores(job) && self.ledger.can_stop(job, margin * overrun)) {
            return false;
        }
        if !self.ledger.is_ample(0.0) {
            let rise = self.ledger.rise(job.curve.firm(), job.held());
            if !(unwatched || is_settled(job) || self.ledger.phase_fits(job, &rise, leeway(job))) {
                return false;
            }
            self.ledger.commit(job, &rise);
        }
        self.ledger.run(job, overrun);
        true
    }

    /// Lets the only job that is held back go on as far as the others will not need the memory. It may
    /// have to stop short of its peak, but the way there is done, and its forecast may be too high.
    fn try_to_advance(&mut self, only: usize, jobs: &[&mut Job]) -> bool {
        let (job, overrun) = (&jobs[only], jobs[only].overrun(self.reflex));
        let others = || jobs.iter().filter(|other| other.id != job.id);
        let foreseeable = others().all(|other| other.guided || other.has_crested() || is_settled(other));
        let share = if job.state == State::Running { ADVANCE } else { ADVANCE_AGAIN };
        let leaves_room = |account: &Account| {
            let needs: f32 =
                others().filter(|other| account.covers(other.build)).map(|other| other.need()).sum();
            account.held + needs + overrun <= share * account.budget
        };
        let runs = job.state != State::Dying
            && !job.is_unkillable()
            && foreseeable
            && self.ledger.of(job.build).all(leaves_room)
            && self.ledger.has_cores(job)
            && self.ledger.can_stop(job, RESUME_MARGIN * overrun);
        if runs {
            self.ledger.run(job, overrun);
        }
        runs
    }

    /// The jobs that cannot be killed and must wait for the largest of their kind to show its peak.
    fn stranded(&mut self, jobs: &[&mut Job]) -> Vec<usize> {
        let mut stranded = Vec::new();
        for account in &mut self.ledger.accounts {
            let risky = |at: &usize| {
                let job = &jobs[*at];
                job.is_unkillable() && !job.guided && !is_settled(job) && account.covers(job.build)
            };
            let mut followers: Vec<_> = (0..jobs.len()).filter(risky).collect();
            followers.sort_by(|&a, &b| jobs[a].held().total_cmp(&jobs[b].held()));
            followers.pop();
            let holding = |&at: &usize| jobs[at].held() + jobs[at].overrun(self.reflex);
            account.stranded = followers.iter().map(holding).sum::<f32>() > STRANDED * account.budget;
            stranded.extend(followers.iter().filter(|_| account.stranded));
        }
        stranded
    }

    /// Kills where a room is about to overflow whatever runs, as when another program takes memory.
    fn shed(&mut self, room: usize, jobs: &mut [&mut Job]) {
        let account = &self.ledger.accounts[room];
        let mut inside = jobs.iter().filter(|job| job.state != State::Dying && account.covers(job.build));
        match (inside.next(), inside.next()) {
            (Some(_), _) if self.ledger.yields && account.shrinkage > 0.0 => {
                self.free(room, 2.0 * account.shrinkage + YIELD_MARGIN * account.memory, None, jobs);
            }
            (Some(_), _) if self.ledger.yields => self.free(room, 0.0, None, jobs),
            // Threads that the scheduler chose are its own risk, so it takes them back.
            (Some(only), None) if only.attempt.threads > 1 && matches!(only.threads, Threads::UpTo(_)) => {
                let margin = if only.guided { 0.0 } else { THREADS_MARGIN * account.memory };
                self.free(room, margin + 2.0 * only.overrun(self.reflex), None, jobs);
            }
            (Some(_), Some(_)) if account.excess(account.shrinkage) > 0.0 => {
                self.free(room, account.shrinkage, self.leader(room, jobs), jobs);
            }
            _ => {}
        }
    }

    /// If nothing runs in a room, lets one job use the headroom, and kills for it if even that is gone.
    fn unjam(&mut self, room: usize, jobs: &mut [&mut Job], runs: &mut [bool]) {
        if self.ledger.accounts[room].running > 0 {
            return;
        }
        let Some(at) = self.finisher(room, jobs).or_else(|| self.leader(room, jobs)) else { return };
        let (build, overrun) = (jobs[at].build, jobs[at].overrun(self.reflex));
        // Where other builds' jobs run, they make room in time.
        let crowded = |account: &Account| account.running > 0 && account.spare() < overrun;
        if !self.ledger.has_cores(jobs[at]) || self.ledger.of(build).any(crowded) {
            return;
        }
        for room in 0..self.ledger.accounts.len() {
            let account = &self.ledger.accounts[room];
            if account.covers(build) && account.running == 0 {
                self.free(room, overrun + JAM_MARGIN * account.memory, Some(at), jobs);
            }
        }
        let emptying =
            |account: &Account| account.dying > 0.0 && account.excess(overrun + account.dying) > 0.0;
        if jobs[at].state != State::Dying && !self.ledger.of(build).any(emptying) {
            self.ledger.run(jobs[at], overrun);
            runs[at] = true;
        }
    }

    fn living<'j>(&'j self, room: usize, jobs: &'j [&mut Job]) -> impl Iterator<Item = usize> + Clone + 'j {
        let account = &self.ledger.accounts[room];
        (0..jobs.len()).filter(move |&at| jobs[at].state != State::Dying && account.covers(jobs[at].build))
    }

    /// The first job that is expected to get through its phase in the headroom, and so give memory back.
    fn finisher(&self, room: usize, jobs: &[&mut Job]) -> Option<usize> {
        let account = &self.ledger.accounts[room];
        self.living(room, jobs).find(|&at| {
            let more = jobs[at].need().max(jobs[at].overrun(self.reflex));
            jobs[at].guided
                && !jobs[at].is_blocked()
                && account.excess(more + JAM_MARGIN * account.memory) <= 0.0
        })
    }

    /// The job to keep going when not all can: the largest.
    fn leader(&self, room: usize, jobs: &[&mut Job]) -> Option<usize> {
        self.living(room, jobs)
            .filter(|&at| !jobs[at].is_blocked())
            .max_by_key(|&at| (jobs[at].held().to_bits(), !jobs[at].traits.arrival))
    }

    /// Kills the jobs that lose the least work for the memory that is wanted, until `more` fits in the room.
    fn free(&mut self, room: usize, more: f32, keeper: Option<usize>, jobs: &mut [&mut Job]) {
        while self.ledger.accounts[room].excess(more) > 0.0 {
            let holders = self.living(room, jobs).filter(|&at| jobs[at].held() > 0.0);
            let company = holders.clone().count() > 1;
            // The keeper goes last, and only to make way for jobs that cannot be killed.
            let killable =
                holders.filter(|&at| jobs[at].route == Route::Shim && (company || Some(at) != keeper));
            let wanted = self.ledger.accounts[room].excess(more) + keeper.map_or(0.0, |at| jobs[at].need());
            let cost = |job: &Job| job.attempt.worked / job.held().min(wanted);
            let loss = |&at: &usize| (Some(at) == keeper, cost(jobs[at]).to_bits());
            let Some(victim) = killable.min_by_key(loss) else { return };
            let job = &mut *jobs[victim];
            job.enter(self.now, State::Dying);
            self.ledger.of_mut(job.build).for_each(|account| account.dying += job.held());
            self.actions.push(Action::Kill(job.id));
        }
    }
}

fn is_settled(job: &Job) -> bool {
    job.need() <= SETTLED * job.held()
}

fn leeway(job: &Job) -> f32 {
    // At the start of a phase a job holds little, so it is held to the stricter test.
    let fresh = job.attempt.recorder.present().is_some_and(|trace| trace.samples() <= 2);
    let leeway = if job.state == State::Running && !fresh { KEEP_LEEWAY } else { RESUME_LEEWAY };
    if job.is_unkillable() { leeway - UNKILLABLE_CAUTION } else { leeway }
}
