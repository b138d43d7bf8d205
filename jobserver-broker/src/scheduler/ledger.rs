//! The accounts of one decision: what each room holds, and has promised, now and ahead.

use super::Room;
use super::curve::Step;
use super::forecast::Prior;
use super::gauge::Trend;
use super::job::{Job, State};
use super::timeline::{BUCKETS, Grid, Timeline};
use crate::quantity::BuildId;

/// The share of a room that forecasts may fill. The rest absorbs their errors.
const PLANNED: f32 = 0.95;
/// The share that running jobs may reach before they can be stopped.
const GUARDED: f32 = 0.975;
/// The share past which stopping is not enough, and memory must be given back.
const CRITICAL: f32 = 0.99;
/// The share of the budget within which no test of a forecast can fail, whatever its leeway.
const AMPLE: f32 = 0.9;
/// A job that gains less than this share of a room within a reaction is calm.
const CALM: f32 = 0.0005;

pub struct Account<'a> {
    pub room: &'a Room,
    pub memory: f32,
    pub budget: f32,
    /// What its jobs hold now, and how much of that belongs to killed ones.
    pub held: f32,
    pub dying: f32,
    /// What the running jobs may gain before they can be stopped.
    pub overrun: f32,
    /// How many jobs are started, how many of them run, and on how many cores.
    pub started: u32,
    pub running: u32,
    pub busy: u32,
    /// How many started jobs have given up their cores.
    pub coreless: u32,
    /// Whether jobs that cannot be killed hold all that they may, until one has shown its peak.
    pub stranded: bool,
    /// How much more other programs will take before a kill frees anything, at their present rate.
    pub shrinkage: f32,
    /// What the started jobs would hold if all peaked at once.
    pub peaks: f32,
    /// With the running jobs going to the ends of their phases, and the others standing still.
    firm: Timeline,
    /// With every started job going to its end, and with what is booked.
    whole: Timeline,
}

impl Account<'_> {
    pub fn covers(&self, build: BuildId) -> bool {
        self.room.builds.contains(&build)
    }

    pub fn follow(&mut self, trend: Trend) {
        (self.budget, self.shrinkage) = (PLANNED * trend.steady, trend.shrinkage);
    }

    pub fn idle_cores(&self) -> u32 {
        self.room.cores.max(1).saturating_sub(self.busy)
    }

    /// What is left once the running jobs have gained all that they can before they stop.
    pub fn spare(&self) -> f32 {
        GUARDED * self.memory - self.held - self.overrun - self.shrinkage
    }

    /// How much must be given back for a job to gain `overrun`.
    pub fn excess(&self, overrun: f32) -> f32 {
        self.held - self.dying + overrun - CRITICAL * self.memory
    }
}

pub struct Ledger<'a> {
    pub accounts: Vec<Account<'a>>,
    /// Another program goes first, so even a job that is alone runs only while it fits.
    pub yields: bool,
    grid: Grid,
}

impl<'a> Ledger<'a> {
    pub fn new(rooms: &'a [Room], yields: bool) -> Self {
        let account = |room: &'a Room| Account {
            room,
            memory: room.memory.0 as f32,
            budget: 0.0,
            held: 0.0,
            dying: 0.0,
            overrun: 0.0,
            started: 0,
            running: 0,
            busy: 0,
            coreless: 0,
            stranded: false,
            peaks: 0.0,
            shrinkage: 0.0,
            firm: Timeline::flat(0.0),
            whole: Timeline::flat(0.0),
        };
        Self { accounts: rooms.iter().map(account).collect(), yields, grid: Grid::default() }
    }

    /// Starts the timelines from what is held, once that has been counted.
    pub fn look_ahead(&mut self, horizon: f32) {
        self.grid = Grid::reaching(horizon);
        for account in &mut self.accounts {
            account.firm = Timeline::flat(account.held - account.dying);
            account.whole = account.firm.clone();
        }
    }

    pub fn of(&self, build: BuildId) -> impl Iterator<Item = &Account<'a>> {
        self.accounts.iter().filter(move |account| account.covers(build))
    }

    pub fn of_mut(&mut self, build: BuildId) -> impl Iterator<Item = &mut Account<'a>> {
        self.accounts.iter_mut().filter(move |account| account.covers(build))
    }

    pub fn budget(&self, build: BuildId) -> f32 {
        self.of(build).fold(f32::MAX, |least, account| account.budget.min(least))
    }

    pub fn cores(&self, build: BuildId) -> u32 {
        self.of(build).map(|account| account.room.cores).min().unwrap_or(1).max(1)
    }

    pub fn idle_cores(&self, build: BuildId) -> u32 {
        self.of(build).map(Account::idle_cores).min().unwrap_or(1)
    }

    /// Whether any build could start a job.
    pub fn has_idle_core(&self) -> bool {
        self.accounts[0].room.builds.iter().any(|&build| self.idle_cores(build) > 0)
    }

    /// Whether each of the build's rooms has a started job.
    pub fn is_in_use(&self, build: BuildId) -> bool {
        self.of(build).all(|account| account.started > 0)
    }

    pub fn prior(&self, build: BuildId) -> Prior {
        let budget = self.budget(build);
        Prior { share: budget / self.cores(build) as f32, budget }
    }

    /// Whether the job's threads find cores. More threads than cores need a room to themselves.
    pub fn has_cores(&self, job: &Job) -> bool {
        self.of(job.build).all(|account| account.busy == 0 || account.idle_cores() >= job.cores())
    }

    /// The rooms in which the job has company. Where it has none it runs, whatever it needs.
    fn shared(&self, job: &Job) -> impl Iterator<Item = &Account<'a>> {
        let own = u32::from(job.state != State::Waiting);
        self.of(job.build).filter(move |account| account.started > own || self.yields)
    }

    /// Whether the job can be stopped in time if it gains `overrun`.
    pub fn can_stop(&self, job: &Job, overrun: f32) -> bool {
        self.shared(job).all(|account| overrun <= account.spare().max(CALM * account.memory))
    }

    pub fn rise(&self, steps: &[Step], held: f32) -> Timeline {
        self.grid.project(steps, held, 0)
    }

    /// The level at which a room holds nothing but this job, and so lets any rise in. While yielding there is none.
    fn emptiness(&self, job: &Job) -> f32 {
        if self.yields { f32::NEG_INFINITY } else { job.held() }
    }

    /// Whether the rest of a phase fits in `leeway` times the budget.
    pub fn phase_fits(&self, job: &Job, rise: &Timeline, leeway: f32) -> bool {
        self.shared(job)
            .all(|account| account.firm.admits(rise, self.emptiness(job), leeway * account.budget))
    }

    /// Whether a job's whole course fits in `leeway` times the budget.
    pub fn course_fits(&self, job: &Job, rise: &Timeline, leeway: f32) -> bool {
        self.shared(job)
            .all(|account| account.whole.admits(rise, self.emptiness(job), leeway * account.budget))
    }

    /// Whether every started job, and `more`, could peak at once. No timeline is needed then.
    pub fn is_ample(&self, more: f32) -> bool {
        self.accounts.iter().all(|account| account.peaks + more <= AMPLE * account.budget)
    }

    /// Counts the job as running.
    pub fn run(&mut self, job: &Job, overrun: f32) {
        for account in self.of_mut(job.build) {
            account.overrun += overrun;
            account.running += 1;
            account.busy += job.cores();
        }
    }

    /// Counts the rest of a phase that goes on now.
    pub fn commit(&mut self, job: &Job, rise: &Timeline) {
        self.of_mut(job.build).for_each(|account| account.firm.add(rise));
    }

    /// Counts a course that begins now.
    pub fn expect(&mut self, job: &Job, rise: &Timeline) {
        self.of_mut(job.build).for_each(|account| account.whole.add(rise));
    }

    /// Keeps room for a job that is held back, from the earliest time at which it fits. Every
    /// `stride`th bucket is tried.
    pub fn book(&mut self, job: &Job, leeway: f32, stride: usize) {
        let steps = job.curve.whole();
        let mut rises = (1..BUCKETS).step_by(stride).map(|first| self.grid.project(steps, job.held(), first));
        if let Some(rise) = rises.find(|rise| self.course_fits(job, rise, leeway)) {
            self.expect(job, &rise);
        }
    }
}
