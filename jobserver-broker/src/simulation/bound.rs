//! A least time for a build that allows for peaks which never fit together.
//!
//! The floor treats memory as a liquid. Two arguments tighten it, however the steps are ordered or paused.
//! `tests/bench/race` makes the same two.
//!
//! - **Levels.** Two steps that each use over half of the memory cannot run at once, so the time that steps
//!   spend up there adds up. More generally, give each level of memory a *cost*, such that levels which fit
//!   together never cost more than 1. The build takes at least its cost summed over every moment of every step.
//!   In bin packing such costs are called dual-feasible functions.
//! - **Climbs.** A paused step keeps its memory. Of the steps on their way to 80% of the memory, the first to
//!   arrive leaves 20% for the others. So only one at a time can be above 20% on that way, and two above 10%.

use std::time::Duration;

use super::{SimulatedMachine, SimulatedTask, floor};
use crate::model::Phase;

/// Levels are rounded down to this many parts of the memory. Levels that fit together still do so afterwards.
const PARTS: usize = 1000;

/// Climbs are added up for every this many parts that their peaks may leave.
const ROOM_STRIDE: usize = 10;
/// With more steps on their way at once, the floor says as much.
const MOST_CLIMBERS: usize = 4;

/// One step's memory, in parts, for equal slices of its time.
struct Step {
    levels: Vec<usize>,
    slice_seconds: f64,
}

/// A time that no schedule beats, and that is never below the [`floor`].
pub fn bound(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Duration {
    let level =
        |&kib: &u32| (u64::from(kib) * 1024 * PARTS as u64 / machine.memory.0.max(1)).min(PARTS as u64);
    let step = |phase: &Phase| Step {
        levels: phase.kib.iter().map(|kib| level(kib) as usize).collect(),
        slice_seconds: phase.length.as_secs() / phase.kib.len().max(1) as f64,
    };
    let steps: Vec<_> = tasks.iter().flat_map(|task| &task.actual.recording.phases).map(step).collect();
    let by_climbs = (0..PARTS).step_by(ROOM_STRIDE).map(|room| by_climbs(&steps, room));
    let seconds = by_climbs.fold(by_levels(&steps), f64::max);
    floor(tasks, machine).max(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn by_levels(steps: &[Step]) -> f64 {
    let mut seconds_at = [0.0; PARTS + 1];
    for step in steps {
        step.levels.iter().for_each(|&level| seconds_at[level] += step.slice_seconds);
    }
    let total = |cost: fn(usize, usize) -> f64, unit| -> f64 {
        seconds_at.iter().enumerate().map(|(level, seconds)| seconds * cost(level, unit)).sum()
    };
    (1..=PARTS / 2)
        .flat_map(|unit| [total(without_small, unit), total(in_whole_units, unit)])
        .fold(0.0, f64::max)
}

/// The least time for the climbs to the peaks that leave at most `room` parts.
fn by_climbs(steps: &[Step], room: usize) -> f64 {
    let mut seconds = [0.0; MOST_CLIMBERS];
    for step in steps {
        // The least that the step uses from this slice to its next such peak, or 0 if no such peak follows.
        let mut kept = 0;
        for &level in step.levels.iter().rev() {
            kept = if level + room >= PARTS { level } else { kept.min(level) };
            for climbers in (1..=MOST_CLIMBERS).filter(|climbers| climbers * kept > room) {
                seconds[climbers - 1] += step.slice_seconds / climbers as f64;
            }
        }
    }
    seconds.into_iter().fold(0.0, f64::max)
}

/// Levels below `unit` are free, and a level that leaves room only for those costs all of the memory.
fn without_small(level: usize, unit: usize) -> f64 {
    match level {
        _ if level < unit => 0.0,
        _ if level > PARTS - unit => 1.0,
        _ => level as f64 / PARTS as f64,
    }
}

/// A level costs the whole units that it fills, out of those in the memory. A level above half of the memory
/// costs every unit that does not fit beside it.
fn in_whole_units(level: usize, unit: usize) -> f64 {
    let share = |parts: usize| (parts / unit) as f64 / (PARTS / unit) as f64;
    if 2 * level > PARTS { 1.0 - share(PARTS - level) } else { share(level) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_that_fit_together_never_cost_more_than_one() {
        for cost in [without_small, in_whole_units] {
            for unit in [1, 7, 150, 251, 334, 499, 500] {
                // The highest cost of any levels that add up to each size.
                let mut highest = vec![cost(0, unit)];
                for size in 1..=PARTS {
                    let with = |level| cost(level, unit) + highest[size - level];
                    highest.push((1..=size).map(with).fold(0.0, f64::max));
                }
                assert!(highest[0] == 0.0 && (highest[PARTS] - 1.0).abs() < 1e-9, "with a unit of {unit}");
            }
        }
    }
}
