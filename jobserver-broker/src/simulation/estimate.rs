//! Estimates from history how long a build would take. The cost of the estimate does not grow with the size
//! of the build.

use std::time::Duration;

use super::random::Random;
use super::world::simulate;
use super::{SimulatedMachine, SimulatedTask, baselines};
use crate::model::{Bytes, Millis, Record, Threads};
use crate::tuning::estimate::*;

/// A build on one machine, reduced to what can be simulated quickly.
pub struct Estimate {
    tasks: Vec<SimulatedTask>,
    machine: SimulatedMachine,
    /// What a simulated time is multiplied by.
    factor: f64,
}

impl Estimate {
    /// Each record is one task, and none waits for another.
    pub fn new(records: &[&Record], memory: Bytes, cores: u32) -> Self {
        let mut machine = SimulatedMachine::new(memory, cores);
        machine.lateness = Duration::from_millis(1);
        let lengths = records.iter().map(|record| record.recording.length().as_secs());
        let typical = lengths.clone().map(|length| length * length).sum::<f64>() / lengths.sum::<f64>();
        let speed = (typical / TYPICAL_SECONDS).max(1.0);

        let kept =
            representatives(records, (FILES_PER_CORE * cores as usize).clamp(FEWEST_FILES, MOST_FILES));
        let floor = |records: &[&Record]| {
            baselines::least_time(records.iter().map(|&record| (record, true)), &machine).as_secs_f64()
        };
        let factor = speed * (floor(records) / floor(&kept)).max(1.0);
        let mut random = Random::new(0);
        let task = |record: &&Record| SimulatedTask {
            known: vec![hastened(record, speed * random.between(1.0 - JITTER, 1.0 + JITTER))],
            threads: Threads::UpTo(cores),
            ..SimulatedTask::new(hastened(record, speed))
        };
        Self { tasks: kept.iter().map(task).collect(), machine, factor }
    }

    /// The time under the scheduler. `None` if a task does not fit.
    pub fn scheduled(&self) -> Option<Duration> {
        let run = simulate(&self.tasks, &self.machine);
        run.finished().then(|| self.real(run.time))
    }

    /// The time with `jobs` at once. `None` if there would be an OOM kill.
    pub fn fixed(&self, jobs: u32) -> Option<Duration> {
        baselines::fixed(&self.tasks, &self.machine, jobs).map(|time| self.real(time))
    }

    fn real(&self, simulated: Duration) -> Duration {
        Duration::try_from_secs_f64(simulated.as_secs_f64() * self.factor).unwrap_or(Duration::MAX)
    }
}

/// At most `most` records, evenly spread from the shortest to the longest, in their own order.
fn representatives<'a>(records: &[&'a Record], most: usize) -> Vec<&'a Record> {
    let mut order: Vec<_> = (0..records.len()).collect();
    order.sort_by_cached_key(|&at| records[at].recording.length());
    let stride = records.len().div_ceil(most).max(1);
    let mut kept: Vec<_> = order.into_iter().skip(stride / 2).step_by(stride).collect();
    kept.sort_unstable();
    kept.into_iter().map(|at| records[at]).collect()
}

fn hastened(record: &Record, speed: f64) -> Record {
    let mut record = record.clone();
    // Rounding the running total keeps the whole length right, however short the phases.
    let (mut exact, mut rounded) = (0.0, 0);
    for phase in &mut record.recording.phases {
        exact += phase.length.0 as f64 / speed;
        phase.length = Millis((exact.round() as u64).saturating_sub(rounded).max(1));
        rounded += phase.length.0;
    }
    record
}
