//! What other policies reach, and what none can beat.

use std::time::Duration;

use super::replay::Replay;
use super::{SimulatedMachine, SimulatedTask};
use crate::model::{Bytes, Record};

/// The least time that any schedule needs on one thread a task: with all cores busy, or all memory
/// busy, or for the longest task.
pub fn floor(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    least_time(tasks.iter().map(|task| &task.actual), machine)
}

pub(super) fn least_time<'a>(
    records: impl Iterator<Item = &'a Record> + Clone,
    machine: &SimulatedMachine,
) -> Duration {
    let lengths = records.clone().map(|record| record.recording.length().as_secs());
    let phases = records.flat_map(|record| &record.recording.phases);
    let area = phases.map(|phase| {
        let total: f64 = phase.kib.iter().map(|&kib| f64::from(kib) * 1024.0).sum();
        total / phase.kib.len().max(1) as f64 * phase.length.as_secs()
    });
    let by_cores = lengths.clone().sum::<f64>() / f64::from(machine.cores.max(1));
    let by_memory = area.sum::<f64>() / machine.memory.0.max(1) as f64;
    Duration::try_from_secs_f64(lengths.fold(by_cores.max(by_memory), f64::max)).unwrap_or(Duration::MAX)
}

/// The time with `jobs` at once, in the build's own order. Nothing if the kernel would kill one.
pub fn fixed(tasks: &[SimulatedTask], machine: &SimulatedMachine, jobs: u32) -> Option<Duration> {
    let mut queue = tasks.iter();
    let mut running: Vec<(f64, f64, Bytes, Replay)> = Vec::new();
    let mut now = 0.0;
    loop {
        running.retain(|(start, _, _, replay)| now - start < replay.length);
        for task in queue.by_ref().take((jobs as usize).saturating_sub(running.len())) {
            running.push((
                now,
                now,
                Bytes::ZERO,
                Replay::new(&task.actual.recording, 1, machine.spawn.as_secs_f64()),
            ));
        }
        for (start, due, level, replay) in running.iter_mut().filter(|(_, due, ..)| *due <= now) {
            (*level, *due) = (replay.level(now - *start), *start + replay.next_change(now - *start));
        }
        if running.iter().map(|(_, _, level, _)| *level).sum::<Bytes>() > machine.memory {
            return None;
        }
        let Some(next) = running.iter().map(|(_, due, ..)| *due).reduce(f64::min) else {
            return Duration::try_from_secs_f64(now).ok();
        };
        now = next;
    }
}

/// The highest `-j` that survives, found with hindsight, and its time.
pub fn best_fixed(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Option<(u32, Duration)> {
    let widest = machine.cores.min(u32::try_from(tasks.len()).unwrap_or(u32::MAX)).max(1);
    (1..=widest).rev().find_map(|jobs| Some((jobs, fixed(tasks, machine, jobs)?)))
}

/// The time when each task's true peak is reserved for all of its length. The longest task that fits
/// goes first, and one that fits nowhere runs alone.
pub fn reserving_peaks(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    let length =
        |task: &SimulatedTask| Replay::new(&task.actual.recording, 1, machine.spawn.as_secs_f64()).length;
    let mut queue = tasks.iter().map(|task| (length(task), task.actual.recording.peak()));
    let (mut waiting, mut running) = (Vec::new(), Vec::<(f64, Bytes)>::new());
    let mut now = 0.0;
    loop {
        waiting.extend(queue.by_ref().take(machine.window.max(1) - waiting.len() - running.len()));
        waiting.sort_by(|a: &(f64, Bytes), b| b.0.total_cmp(&a.0));
        waiting.retain(|&(length, peak)| {
            let reserved: Bytes = running.iter().map(|(_, peak)| *peak).sum();
            let fits = running.len() < machine.cores as usize && reserved + peak <= machine.memory;
            let starts = fits || running.is_empty();
            running.extend(starts.then_some((now + length, peak)));
            !starts
        });
        let Some(next) = running.iter().map(|(end, _)| *end).reduce(f64::min) else {
            return Duration::try_from_secs_f64(now).unwrap_or(Duration::MAX);
        };
        now = next;
        running.retain(|(end, _)| *end > now);
    }
}
