//! Keeps the tasks that cannot be killed from filling memory with none of them able to finish.
//!
//! This is the banker's algorithm. Each such task *claims* the most that it may come to need. A task may grow
//! only while those that are nearer to their claims could still reach them, one after another. Memory that
//! killable tasks hold counts as free, since it can be taken back.

use super::accounts::Account;
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::{Task, TaskState};
use crate::tuning::claims::*;
use crate::tuning::forecast::{OUTGROWN, SAME_UNIT_DOUBT};

/// The places of the `tasks` that must stand still. It also notes in `account` whether more may start.
pub fn held_back(account: &mut Account, tasks: &[&mut Task], reaction: &Reaction) -> Vec<usize> {
    let need = |task: &Task| (claim(task, account.budget).min(account.budget) - task.held()).max(0.0);
    // A task that outgrows its guide claims more, but keeps its turn. The others have only not got that far yet,
    // and if each took the lead in turn, they would all grow until none could finish.
    let turn = |task: &Task| need(task).min((SIMILAR_CLAIM * account.budget - task.held()).max(0.0));
    let is_bound =
        |task: &Task| task.is_unkillable() && task.state != TaskState::Dying && account.covers(task.group);
    let mut order: Vec<_> = (0..tasks.len()).filter(|&at| is_bound(tasks[at])).collect();
    order.sort_by_cached_key(|&at| {
        (turn(tasks[at]).to_bits(), need(tasks[at]).to_bits(), tasks[at].features.arrival)
    });

    // `slack` is what the tasks so far can spare, and still reach their claims.
    let (mut free, mut slack) = (account.budget - account.held_for_good, f32::INFINITY);
    let mut held_back = Vec::new();
    for at in order {
        let (task, overrun) = (&tasks[at], tasks[at].overrun(reaction));
        if overrun <= slack {
            slack -= overrun;
        } else if !task.is_flat() {
            held_back.push(at);
        }
        slack = slack.min(free - need(task));
        free += task.held();
    }
    account.behind_unkillable = slack < 0.0 || !held_back.is_empty();
    held_back
}

fn claim(task: &Task, budget: f32) -> f32 {
    let held = task.held();
    let own = task.history.as_ref().filter(|guide| guide.doubt <= SAME_UNIT_DOUBT && !task.has_lower_bound());
    let by_history = own.map(|guide| HISTORY_MARGIN * guide.shape.peak).filter(|&claim| claim >= held);
    // A test is not kept waiting for a rise that nothing foretells, and no task is for one that sleeps.
    let is_at_rest = task.is_flat() && (task.traits.is_timed || task.attempt.stall.is_idle());
    by_history.unwrap_or_else(|| match task.guide().filter(|_| task.guided) {
        _ if is_at_rest => RESTING_MARGIN * held,
        Some(guide) => (OUTGROWN * guide.shape.peak.max(held)).max(SIMILAR_CLAIM * budget),
        None => (OUTGROWN * held).max(UNKNOWN_CLAIM * budget),
    })
}
