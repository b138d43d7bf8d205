//! The second and third lines of defence: which started jobs run, pause or are killed.

use std::time::Duration;

use super::Action;
use super::job::{Job, State};
use super::ledger::Ledger;
use super::reflex::Reflex;
use crate::event::Route;

/// A job whose phase will grow by less than this share of its size runs: it only gives memory back.
const SETTLED: f32 = 0.05;
/// How far over the budget a forecast may go before a running job pauses, and a paused one resumes.
/// The gap between them keeps a job from flickering.
const KEEP_LEEWAY: f32 = 1.02;
const RESUME_LEEWAY: f32 = 1.0;

/// What a job may gain before it can be stopped, by its recent past or by its forecast.
pub fn overrun(job: &Job, reflex: &Reflex) -> f32 {
    let foreseen = if job.guided && job.attempt.threads == 1 && !job.partial {
        job.curve.within(reflex.reaction()) - job.held()
    } else {
        0.0
    };
    let seen = reflex.overrun(job.attempt.surge);
    seen.max(foreseen.min(FORESEEN * reflex.sharpest))
}
const FORESEEN: f32 = 1.0;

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
        let urgency =
            |job: &Job| if job.route == Route::Unwatched { -1.0 } else { job.need / job.held().max(1.0) };
        jobs.sort_by(|a, b| urgency(a).total_cmp(&urgency(b)));
        self.shed(jobs);
        // A paused job takes no core from one that is running.
        let mut taken: Vec<u32> = self
            .ledger
            .accounts
            .iter()
            .map(|account| {
                let running =
                    jobs.iter().filter(|job| job.state == State::Running && account.covers(job.build));
                running.map(|job| job.attempt.threads).sum()
            })
            .collect();
        let mut runs = vec![false; jobs.len()];
        for (job, runs) in jobs.iter().zip(&mut runs).filter(|(job, _)| job.state != State::Dying) {
            let mut has_cores = true;
            for (account, taken) in self.ledger.accounts.iter().zip(&mut taken) {
                if account.covers(job.build) && job.state == State::Running {
                    *taken -= job.attempt.threads;
                } else if account.covers(job.build) {
                    let used = account.busy + *taken;
                    has_cores &= used == 0 || used + job.attempt.threads <= account.room.cores;
                }
            }
            *runs = has_cores && self.try_to_run(job);
        }
        for room in (0..self.ledger.accounts.len()).rev() {
            self.unjam(room, jobs, &mut runs);
        }
        // Pauses come first, so that no more run at any moment than there are cores.
        for (from, to, wanted) in
            [(State::Running, State::Paused, false), (State::Paused, State::Running, true)]
        {
            for (job, _) in
                jobs.iter_mut().zip(&runs).filter(|(job, runs)| job.state == from && **runs == wanted)
            {
                job.enter(self.now, to);
                job.held_back_at = self.starts;
                self.actions.push(if wanted { Action::Resume(job.id) } else { Action::Pause(job.id) });
            }
        }
    }

    fn try_to_run(&mut self, job: &Job) -> bool {
        let rise = self.ledger.rise(job.curve.firm(), job.held());
        let overrun = overrun(job, self.reflex);
        let fresh = job.attempt.recorder.present().is_some_and(|trace| trace.samples() <= 2);
        let leeway = if job.state == State::Running && !fresh { KEEP_LEEWAY } else { RESUME_LEEWAY };
        let fits = job.need <= SETTLED * job.held() || self.ledger.phase_fits(job, &rise, leeway);
        let margin = if job.state == State::Running { 1.0 } else { RESUME_MARGIN };
        let runs = job.route == Route::Unwatched
            || (fits && self.ledger.has_cores(job) && self.ledger.can_stop(job, margin * overrun));
        if runs {
            self.ledger.run(job, &rise, overrun);
        }
        runs
    }

    /// Kills where a room is about to overflow whatever runs, as when another program takes memory.
    fn shed(&mut self, jobs: &mut [&mut Job]) {
        for room in 0..self.ledger.accounts.len() {
            let account = &self.ledger.accounts[room];
            let alive = |job: &&&mut Job| job.state != State::Dying && account.covers(job.build);
            let mut inside = jobs.iter().filter(alive);
            match (inside.next(), inside.next()) {
                // Threads that the scheduler chose are its own risk, so it takes them back.
                (Some(only), None)
                    if only.attempt.threads > 1 && matches!(only.threads, super::Threads::UpTo(_)) =>
                {
                    self.free(room, 2.0 * overrun(only, self.reflex), None, jobs);
                }
                (Some(_), Some(_)) if account.excess(0.0) > 0.0 => {
                    let keeper = self.leader(room, jobs);
                    self.free(room, 0.0, keeper, jobs);
                }
                _ => {}
            }
        }
    }

    /// If nothing runs in a room, lets one job use the headroom, and kills for it if even that is gone.
    fn unjam(&mut self, room: usize, jobs: &mut [&mut Job], runs: &mut [bool]) {
        let account = &self.ledger.accounts[room];
        let Some(at) = (account.running == 0).then(|| self.leader(room, jobs)).flatten() else { return };
        let build = jobs[at].build;
        let overrun = overrun(jobs[at], self.reflex);
        let rise = self.ledger.rise(jobs[at].curve.firm(), jobs[at].held());
        // Where other builds' jobs run, they make room in time.
        let crowded = |account: &super::ledger::Account| account.running > 0 && account.spare() < overrun;
        if !self.ledger.has_cores(jobs[at]) || self.ledger.of(build).any(crowded) {
            return;
        }
        for room in 0..self.ledger.accounts.len() {
            let account = &self.ledger.accounts[room];
            if account.covers(build) && account.running == 0 {
                self.free(room, overrun, Some(at), jobs);
            }
        }
        let alone = |account: &super::ledger::Account| account.started == 1;
        let freeing = |account: &super::ledger::Account| {
            account.dying > 0.0 && account.excess(overrun + account.dying) > 0.0
        };
        if jobs[at].state != State::Dying
            && !self.ledger.of(build).any(|account| !alone(account) && freeing(account))
        {
            self.ledger.run(jobs[at], &rise, overrun);
            runs[at] = true;
        }
    }

    /// The job to keep going when not all can: the largest, and one that cannot be killed if any.
    fn leader(&self, room: usize, jobs: &[&mut Job]) -> Option<usize> {
        let account = &self.ledger.accounts[room];
        let inside =
            (0..jobs.len()).filter(|&at| jobs[at].state != State::Dying && account.covers(jobs[at].build));
        inside.max_by(|&a, &b| {
            let (a, b) = (&jobs[a], &jobs[b]);
            a.held().total_cmp(&b.held()).then(b.traits.arrival.cmp(&a.traits.arrival))
        })
    }

    /// Kills the jobs that lose the least work for their memory, until `overrun` fits in the room.
    fn free(&mut self, room: usize, overrun: f32, keeper: Option<usize>, jobs: &mut [&mut Job]) {
        while self.ledger.accounts[room].excess(overrun) > 0.0 {
            let account = &self.ledger.accounts[room];
            let inside = |at: &usize| jobs[*at].state != State::Dying && account.covers(jobs[*at].build);
            let loss = |at: usize| jobs[at].attempt.worked / jobs[at].held();
            let killable = |at: &usize| jobs[*at].killable() && jobs[*at].held() > 0.0;
            let others = || (0..jobs.len()).filter(inside).filter(|&at| Some(at) != keeper);
            let cheapest = others().filter(killable).min_by(|&a, &b| loss(a).total_cmp(&loss(b)));
            // The keeper itself makes way for jobs that cannot be killed.
            let last_resort =
                keeper.filter(inside).filter(killable).filter(|_| others().any(|at| jobs[at].held() > 0.0));
            let Some(victim) = cheapest.or(last_resort) else { return };
            let job = &mut *jobs[victim];
            job.enter(self.now, State::Dying);
            self.ledger.of_mut(job.build).for_each(|account| account.dying += job.held());
            self.actions.push(Action::Kill(job.id));
        }
    }
}
const RESUME_MARGIN: f32 = 1.5;
