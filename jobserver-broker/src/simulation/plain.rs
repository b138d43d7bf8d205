//! Replays a finished build as a plain build tool would have run it, to estimate its peak memory without ramjob.
//!
//! Each task starts as soon as one of a fixed number of slots is free, and is never held or paused. A log has no
//! dependencies, so a task is taken to need every task that had ended when it was queued. That keeps a serial build
//! serial, and can only take overlap away.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{Bytes, Millis};

#[derive(Default)]
pub(crate) struct PlainTask {
    /// How many of the build's tasks had been queued before this one.
    pub place: usize,
    /// How many of the build's tasks had ended when this one was queued.
    pub follows: usize,
    /// The task's memory, as levels that each last for a time.
    pub curve: Vec<(Millis, Bytes)>,
}

/// The most memory that the `tasks` use together, with `width` at once. They must be in the order in which they ended.
pub(crate) fn plain_peak(tasks: &[PlainTask], width: u32) -> Bytes {
    let mut queue: Vec<_> = tasks.iter().enumerate().collect();
    queue.sort_by_key(|(_, task)| task.place);
    let (mut ends, mut slots) = (vec![0; tasks.len()], BinaryHeap::new());
    let (mut start, mut awaited, mut changes) = (0u64, 0, Vec::new());
    for (index, task) in queue {
        start = ends[awaited..task.follows].iter().copied().fold(start, u64::max);
        awaited = task.follows;
        if slots.len() >= width.max(1) as usize
            && let Some(Reverse(free_at)) = slots.pop()
        {
            start = start.max(free_at);
        }
        let mut now = start;
        for &(length, level) in &task.curve {
            changes.push((now, i128::from(level.0)));
            now = now.saturating_add(length.0.max(1));
            changes.push((now, -i128::from(level.0)));
        }
        ends[index] = now;
        slots.push(Reverse(now));
    }
    // At any one moment, memory is freed before more is taken.
    changes.sort_unstable();
    let totals = changes.iter().scan(0, |total, (_, change)| {
        *total += change;
        Some(*total)
    });
    Bytes(totals.fold(0, i128::max).try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A task that spends a second at each of these sizes.
    fn task(place: usize, follows: usize, mib: &[u64]) -> PlainTask {
        PlainTask { place, follows, curve: mib.iter().map(|&mib| (Millis(1000), Bytes::mib(mib))).collect() }
    }

    #[test]
    fn only_peaks_that_coincide_add_up() {
        let tasks = [task(0, 0, &[1, 9]), task(1, 0, &[8, 2]), task(2, 0, &[3, 4])];
        assert_eq!([1, 2, 3].map(|width| plain_peak(&tasks, width)), [9, 11, 15].map(Bytes::mib));
    }

    #[test]
    fn a_task_waits_for_all_that_had_ended_when_it_was_queued() {
        let tasks = [task(1, 0, &[2]), task(0, 0, &[3, 3]), task(2, 2, &[7])];
        assert_eq!(plain_peak(&tasks, 8), Bytes::mib(7));
    }
}
