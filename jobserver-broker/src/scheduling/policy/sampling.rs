//! Chooses the time until the next sample: from 5 to 250 ms, and shorter when little memory is spare.

use super::accounts::{Account, Accounts};
use crate::model::TaskState;
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::{Shimmed, Task};
use crate::tuning::lanes::{FAN_OUT_INTERVAL, LANE_AGE_PER_SAMPLE};
use crate::tuning::reaction::*;
use crate::tuning::similarity::BRIEF;

/// In seconds: soon enough to keep every scope safe, and to record the shape of every running task.
pub fn interval<'t>(
    accounts: &Accounts,
    started: impl ExactSizeIterator<Item = &'t Task>,
    reaction: &Reaction,
) -> f32 {
    let shortest = SHORTEST_INTERVAL + INTERVAL_PER_TASK * started.len() as f32;
    let safe = accounts
        .list
        .iter()
        .filter(|account| account.started > 0)
        .map(|account| for_safety(account, reaction));
    let detailed = started.filter(|task| task.state == TaskState::Running);
    let detailed = detailed.map(|task| for_recording(task).min(for_lanes(task)));
    safe.chain(detailed).fold(f32::INFINITY, f32::min).max(shortest).min(LONGEST_INTERVAL)
}

/// The seconds until the running tasks have taken a small part of the scope, or half of the spare memory at
/// their present rate, or all of it in a sudden burst.
fn for_safety(account: &Account, reaction: &Reaction) -> f32 {
    let (spare, running) = (account.spare(), account.running.max(1) as f32);
    let rate = ((account.overrun + account.shrinkage) / reaction.time()).max(1.0);
    // A few tasks may burst at any time. A burst of all tasks at once is guarded against only where sampling
    // that often is cheap.
    let few = spare / (FAULT_RATE * running.sqrt() + 2.0 * rate);
    let all = (spare / (FAULT_RATE * running)).max(CHEAP_INTERVAL_PER_TASK * account.started as f32);
    few.min(all).min(RISE_PER_SAMPLE * account.memory / rate)
}

/// Only a sample shows that a lane has begun or ended. Until then a new lane runs without a core, or an ended
/// lane's core is idle.
fn for_lanes(task: &Task) -> f32 {
    match (task.attempt.is_lane, task.attempt.granted_lanes) {
        // One step at a time, each of which its shim reports.
        (true, ..=1) if task.attempt.shimmed != Shimmed::No => f32::INFINITY,
        (true, _) => FAN_OUT_INTERVAL.max(LANE_AGE_PER_SAMPLE * task.attempt.worked),
        (false, 2..) => FAN_OUT_INTERVAL,
        (false, _) => f32::INFINITY,
    }
}

fn for_recording(task: &Task) -> f32 {
    let by_age = task.attempt.worked * AGE_PER_SAMPLE;
    match task.guide().filter(|_| task.guided) {
        // Brief tasks come by the thousand, and the kernel's figure for their peaks is enough.
        Some(guide) if guide.shape.length < BRIEF => by_age.max(BRIEF),
        Some(guide) => by_age.max(guide.shape.length * LENGTH_PER_SAMPLE).max(2.0 * REACTION),
        None => by_age.max(2.0 * SHORTEST_INTERVAL),
    }
}
