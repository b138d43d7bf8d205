//! The times to compare the scheduler with: those of simpler policies, and a floor that no policy can beat.

use std::iter;
use std::time::Duration;

use super::build_tool::{SimulatedTool, graph_of};
use super::compiler::Compiler;
use super::replay::Replay;
use super::{SimulatedMachine, SimulatedTask};
use crate::model::{Bytes, Record, Threads};

/// The least time that any schedule needs: with all cores busy, or all memory
/// busy, or for the longest chain of tasks.
pub fn floor(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    let has_threads = |task: &SimulatedTask| task.threads != Threads::Exactly(1);
    let by_chain =
        graph_of(tasks).longest_chain(|at| least_length(&tasks[at].actual, has_threads(&tasks[at])) as f32);
    let by_totals = least_time(tasks.iter().map(|task| (&task.actual, has_threads(task))), machine);
    by_totals.max(Duration::try_from_secs_f32(by_chain).unwrap_or(Duration::MAX))
}

/// [`floor`] for records that need no others, each paired with `true` if its compile may have threads.
pub(super) fn least_time<'a>(
    records: impl Iterator<Item = (&'a Record, bool)> + Clone,
    machine: &SimulatedMachine,
) -> Duration {
    let length = |record: &Record| record.recording.length().as_secs();
    let paths = records.clone().map(|(record, has_threads)| least_length(record, has_threads));
    let phases = records.clone().flat_map(|(record, _)| &record.recording.phases);
    let area = phases.map(|phase| {
        let total: f64 = phase.kib.iter().map(|&kib| f64::from(kib) * 1024.0).sum();
        total / phase.kib.len().max(1) as f64 * phase.length.as_secs()
    });
    let by_cores = records.map(|(record, _)| length(record)).sum::<f64>() / f64::from(machine.cores.max(1));
    let by_memory = area.sum::<f64>() / machine.memory.0.max(1) as f64;
    Duration::try_from_secs_f64(paths.fold(by_cores.max(by_memory), f64::max)).unwrap_or(Duration::MAX)
}

fn least_length(record: &Record, has_threads: bool) -> f64 {
    if has_threads { longest_path(record) } else { record.recording.length().as_secs() }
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

/// The time with `jobs` at once, in the build tool's own order. `None` if there would be an OOM kill.
pub fn fixed(tasks: &[SimulatedTask], machine: &SimulatedMachine, jobs: u32) -> Option<Duration> {
    fixed_flags(tasks, machine, jobs, 1)
}

fn fixed_flags(
    tasks: &[SimulatedTask],
    machine: &SimulatedMachine,
    jobs: u32,
    threads: u32,
) -> Option<Duration> {
    let (mut tool, mut running, mut now) =
        (SimulatedTool::new(tasks, machine), Vec::<(usize, Compiler)>::new(), 0.0);
    let spawn = machine.spawn.as_secs_f64();
    loop {
        for (_, compiler) in running.iter_mut().filter(|(_, compiler)| compiler.due() <= now) {
            compiler.advance(now);
        }
        for (at, _) in running.extract_if(.., |(_, compiler)| compiler.is_over()) {
            tool.succeed(at);
        }
        let next = iter::from_fn(|| tool.begin_next()).take((jobs as usize).saturating_sub(running.len()));
        running.extend(
            next.map(|at| (at, Compiler::start(&tasks[at].actual.recording, threads, spawn, now + spawn))),
        );
        if running.iter().map(|(_, compiler)| compiler.level()).sum::<Bytes>() > machine.memory {
            return None;
        }
        let Some(next) = running.iter().map(|(_, compiler)| compiler.due()).reduce(f64::min) else {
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
    let peak = |at: usize| tasks[at].actual.recording.peak();
    let (mut tool, mut now) = (SimulatedTool::new(tasks, machine), 0.0);
    // A waiting task is listed with its length, and a running one with its end.
    let (mut waiting, mut running) = (Vec::<(usize, f64)>::new(), Vec::<(usize, f64)>::new());
    loop {
        let next =
            iter::from_fn(|| tool.begin_next()).take(machine.window.max(1) - waiting.len() - running.len());
        waiting.extend(next.map(|at| (at, length(&tasks[at]))));
        waiting.sort_by(|a, b| b.1.total_cmp(&a.1));
        waiting.retain(|&(at, length)| {
            let reserved: Bytes = running.iter().map(|&(other, _)| peak(other)).sum();
            let fits = running.len() < machine.cores as usize && reserved + peak(at) <= machine.memory;
            let starts = fits || running.is_empty();
            running.extend(starts.then_some((at, now + length)));
            !starts
        });
        let Some(next) = running.iter().map(|&(_, end)| end).reduce(f64::min) else {
            return Duration::try_from_secs_f64(now).unwrap_or(Duration::MAX);
        };
        now = next;
        for (at, _) in running.extract_if(.., |(_, end)| *end <= now) {
            tool.succeed(at);
        }
    }
}
