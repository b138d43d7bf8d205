//! The times to compare the scheduler with: those of simpler policies, and a floor that no policy can beat.

use std::time::Duration;

use super::compiler::Compiler;
use super::replay::Replay;
use super::{SimulatedMachine, SimulatedTask};
use crate::model::{Bytes, Record, Threads};

/// The least time that any schedule needs: with all cores busy, or all memory
/// busy, or for the longest task.
pub fn floor(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    least_time(tasks.iter().map(|task| (&task.actual, task.threads != Threads::Exactly(1))), machine)
}

/// [`floor`] for records, each paired with `true` if its compile may have threads.
pub(super) fn least_time<'a>(
    records: impl Iterator<Item = (&'a Record, bool)> + Clone,
    machine: &SimulatedMachine,
) -> Duration {
    let length = |record: &Record| record.recording.length().as_secs();
    let paths = records
        .clone()
        .map(|(record, has_threads)| if has_threads { longest_path(record) } else { length(record) });
    let phases = records.clone().flat_map(|(record, _)| &record.recording.phases);
    let area = phases.map(|phase| {
        let total: f64 = phase.kib.iter().map(|&kib| f64::from(kib) * 1024.0).sum();
        total / phase.kib.len().max(1) as f64 * phase.length.as_secs()
    });
    let by_cores = records.map(|(record, _)| length(record)).sum::<f64>() / f64::from(machine.cores.max(1));
    let by_memory = area.sum::<f64>() / machine.memory.0.max(1) as f64;
    Duration::try_from_secs_f64(paths.fold(by_cores.max(by_memory), f64::max)).unwrap_or(Duration::MAX)
}

/// The time of a compile that runs all of its architectures at once.
fn longest_path(record: &Record) -> f64 {
    let phases = &record.recording.phases;
    let length = |arch: Option<&String>| -> f64 {
        phases.iter().filter(|phase| phase.arch.as_ref() == arch).map(|phase| phase.length.as_secs()).sum()
    };
    length(None)
        + phases.iter().flat_map(|phase| &phase.arch).map(|arch| length(Some(arch))).fold(0.0, f64::max)
}

/// The time with `jobs` at once, in the build's own order. `None` if there would be an OOM kill.
pub fn fixed(tasks: &[SimulatedTask], machine: &SimulatedMachine, jobs: u32) -> Option<Duration> {
    fixed_flags(tasks, machine, jobs, 1)
}

fn fixed_flags(
    tasks: &[SimulatedTask],
    machine: &SimulatedMachine,
    jobs: u32,
    threads: u32,
) -> Option<Duration> {
    let (mut queue, mut running, mut now) = (tasks.iter(), Vec::<Compiler>::new(), 0.0);
    let spawn = machine.spawn.as_secs_f64();
    loop {
        running
            .iter_mut()
            .filter(|compiler| compiler.due() <= now)
            .for_each(|compiler| compiler.advance(now));
        running.retain(|compiler| !compiler.is_over());
        let next = queue.by_ref().take((jobs as usize).saturating_sub(running.len()));
        running.extend(next.map(|task| Compiler::start(&task.actual.recording, threads, spawn, now + spawn)));
        if running.iter().map(Compiler::level).sum::<Bytes>() > machine.memory {
            return None;
        }
        let Some(next) = running.iter().map(Compiler::due).reduce(f64::min) else {
            return Duration::try_from_secs_f64(now).ok();
        };
        now = next.max(now);
    }
}

/// The highest `-j` with no OOM kill, found with hindsight, and its time.
pub fn best_fixed(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Option<(u32, Duration)> {
    highest_surviving(tasks, machine, 1)
}

/// The time of the best pair of `-j` and `--threads`, found with hindsight.
pub fn best_fixed_flags(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Option<Duration> {
    let most = tasks.iter().map(|task| task.actual.unit.most_threads()).max()?.min(machine.cores);
    (1..=most).filter_map(|threads| Some(highest_surviving(tasks, machine, threads)?.1)).min()
}

fn highest_surviving(
    tasks: &[SimulatedTask],
    machine: &SimulatedMachine,
    threads: u32,
) -> Option<(u32, Duration)> {
    let widest = (machine.cores / threads).min(u32::try_from(tasks.len()).unwrap_or(u32::MAX)).max(1);
    (1..=widest).rev().find_map(|jobs| Some((jobs, fixed_flags(tasks, machine, jobs, threads)?)))
}

/// The time when each task's true peak is reserved for all of its length. The longest task that fits
/// goes first, and one that fits nowhere runs alone.
pub fn reserving_peaks(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    let length =
        |task: &SimulatedTask| Replay::new(&task.actual.recording.phases, machine.spawn.as_secs_f64()).length;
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
