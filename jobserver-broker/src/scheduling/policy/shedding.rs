//! Keeps room for a sudden rise while a scope is nearly full, and a task with no history is still growing.
//!
//! A paused step that has only just begun uses a little memory, and has done next to no work. If it can be retried by
//! itself, killing it costs far less than an OOM kill would, since the kernel takes the largest step.

use std::time::Duration;

use super::accounts::Accounts;
use crate::model::TaskState;
use crate::scheduling::explanation::Reason;
use crate::scheduling::task::{Shimmed, Task};
use crate::tuning::steps::{SMALL_STEP, SUDDEN_RISE};

/// Marks such steps as dying, the youngest first, until every scope has that room or no such step.
pub fn kill_small_steps(now: Duration, accounts: &mut Accounts, tasks: &mut [&mut Task]) {
    for index in 0..accounts.list.len() {
        while let Some(at) = next_victim(accounts, index, tasks) {
            let task = &mut tasks[at];
            task.enter(now, TaskState::Dying);
            task.reason = Reason::Overflow;
            accounts.of_mut(task.group).for_each(|account| account.dying += task.used());
        }
    }
}

fn next_victim(accounts: &Accounts, index: usize, tasks: &[&mut Task]) -> Option<usize> {
    let account = &accounts.list[index];
    let inside = |state| {
        tasks.iter().enumerate().filter(move |(_, task)| task.state == state && account.covers(task.group))
    };
    let growing =
        inside(TaskState::Running).filter(|(_, task)| task.history.is_none() && !task.is_past_its_peak());
    let rise = SUDDEN_RISE * growing.map(|(_, task)| task.used()).reduce(f32::max)?;
    if account.excess(rise) <= 0.0 {
        return None;
    }
    let is_small =
        |task: &Task| task.attempt.shimmed == Shimmed::Retriable && task.used() <= SMALL_STEP * rise;
    let small = inside(TaskState::Paused).filter(|(_, task)| is_small(task));
    small.min_by_key(|(_, task)| task.as_victim().1.to_bits()).map(|(at, _)| at)
}
