//! How much memory can be taken before the scheduler is able to react, and so how often to look.
//!
//! The times here are those of the machine, not of the build: how long a signal or a sample takes.

use super::job::Job;
use super::ledger::Account;

/// From a sample to a pause taking effect, with a look in between, on a machine that keeps up.
const REACTION: f32 = 0.015;
/// Looks come no closer than this, plus a little for each job, which costs time to sample.
const SHORTEST_LOOK: f32 = 0.005;
const LOOK_PER_JOB: f32 = 0.0002;
pub const LONGEST_LOOK: f32 = 0.25;
/// Looking this seldom for each job takes about a hundredth of a core.
const CHEAP_LOOK_PER_JOB: f32 = 0.003;
/// The share of a room that may be gained between two looks, and of a job's age and length that may pass.
const RISE_PER_LOOK: f32 = 0.02;
const AGE_PER_LOOK: f32 = 0.125;
const LENGTH_PER_LOOK: f32 = 0.03;
/// How fast one process can fault in pages, in bytes a second. A calm job may start to at any moment.
const FAULT_RATE: f32 = 1.5e9;
/// How long a job's surge, and the broker's lateness, are remembered.
const SURGE_MEMORY: f32 = 0.06;
const LATENESS_MEMORY: f32 = 2.0;

/// The most that a job has lately gained within one reaction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surge {
    gain: f32,
    pub bytes: f32,
}

impl Surge {
    pub fn note(&mut self, seconds: f32, gained: f32) {
        let within = (REACTION / seconds).min(1.0);
        self.gain = self.gain * (-seconds / REACTION).exp() + gained.max(0.0) * within;
        self.bytes = self.gain.max(self.bytes * (-seconds / SURGE_MEMORY).exp().max(0.5));
    }
}

/// How promptly the scheduler is asked when it wants to be.
#[derive(Default)]
pub struct Reflex {
    /// When the last decision was, and the look that it asked for.
    asked: Option<(f64, f32)>,
    lateness: f32,
    /// The largest surge that any job has lately had.
    pub sharpest: f32,
}

impl Reflex {
    pub fn wake(&mut self, now: f64) {
        if let Some((then, look)) = self.asked {
            let passed = (now - then) as f32;
            // One long stall, such as a suspended machine, says little of the next look.
            let late = (passed - look).min(2.0 * REACTION);
            self.sharpest *= (-passed / LATENESS_MEMORY).exp();
            self.lateness = late.max(self.lateness * (-passed / LATENESS_MEMORY).exp());
        }
    }

    pub fn sleep(&mut self, now: f64, look: f32, busy: bool) {
        self.asked = busy.then_some((now, look));
    }

    /// The time within which a running job cannot be counted on to stop.
    pub fn reaction(&self) -> f32 {
        REACTION + self.lateness
    }

    /// What a job with this surge may gain before it stops.
    pub fn overrun(&self, surge: Surge) -> f32 {
        surge.bytes * self.reaction() / REACTION
    }

    /// How long a room can go unsampled: until its running jobs have gained a small part of it, or
    /// half of what is spare at their present rate, or all that is spare in a sudden rush.
    pub fn safe_look(&self, account: &Account) -> f32 {
        let (spare, running) = (account.spare(), account.running.max(1) as f32);
        let rate = ((account.overrun + account.shrinkage) / self.reaction()).max(1.0);
        // A few jobs may rush at any time. That all do is guarded against as far as it costs little.
        let few = spare / (FAULT_RATE * running.sqrt() + 2.0 * rate);
        let all = (spare / (FAULT_RATE * running)).max(CHEAP_LOOK_PER_JOB * account.started as f32);
        few.min(all).min(RISE_PER_LOOK * account.memory / rate)
    }
}

/// How long a running job can go unsampled if its recording is to show its shape.
pub fn telling_look(job: &Job) -> f32 {
    let by_age = job.attempt.worked * AGE_PER_LOOK;
    match job.guide().filter(|_| job.guided) {
        Some(guide) => by_age.max(guide.shape.length * LENGTH_PER_LOOK).max(2.0 * REACTION),
        None => by_age.max(2.0 * SHORTEST_LOOK),
    }
}

pub fn bounded_look(wanted: f32, jobs: usize) -> f32 {
    wanted.max(SHORTEST_LOOK + LOOK_PER_JOB * jobs as f32).min(LONGEST_LOOK)
}
