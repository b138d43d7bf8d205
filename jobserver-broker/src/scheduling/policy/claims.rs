//! Keeps the tasks that cannot be killed from filling memory with none of them able to finish.
//!
//! This is the banker's algorithm. Each such task *claims* the most that it may come to need. A task may grow
//! only while those that are nearer to their claims could still reach them, one after another. Memory that
//! killable tasks hold counts as free, since it can be taken back.
//!
//! A claim that comes from no record of the task itself is a guess. A guess holds nobody back once its task has
//! come to rest, and never holds a task for long enough to put its time limit at risk.

use super::accounts::Account;
use super::stall;
use crate::model::TaskState;
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::Task;
use crate::tuning::claims::*;
use crate::tuning::forecast::{OUTGROWN, SAME_UNIT_DOUBT};

/// The places of the `tasks` that must stand still. It also notes in `account` whether more may start.
/// With `another_leads`, a task of another broker goes first, and may need as much as any unknown task.
pub fn to_pause(
    account: &mut Account,
    tasks: &[&mut Task],
    reaction: &Reaction,
    another_leads: bool,
) -> Vec<usize> {
    let is_bound =
        |task: &Task| task.is_unkillable() && task.state != TaskState::Dying && account.covers(task.group);
    let bound: Vec<_> = (0..tasks.len()).filter(|&at| is_bound(tasks[at])).collect();
    let left_by_another =
        another_leads.then_some(FOLLOWER_SHARE * account.budget - account.used_by_unkillable);
    let by = |claim, slack| in_turn(account, tasks, bound.clone(), reaction, claim, slack);
    let (mut to_pause, slack) = by(guessed_claim, left_by_another.unwrap_or(f32::INFINITY));
    if to_pause.iter().any(|&at| !tasks[at].may_wait_on_a_guess()) {
        let (surely, _) = by(known_claim, f32::INFINITY);
        to_pause.retain(|at| tasks[*at].may_wait_on_a_guess() || surely.contains(at));
    }
    account.behind_unkillable = slack < 0.0 || !to_pause.is_empty();
    to_pause
}

/// Which of the tasks at `order` must wait for their turn, and what all can spare and still reach their claims.
fn in_turn(
    account: &Account,
    tasks: &[&mut Task],
    mut order: Vec<usize>,
    reaction: &Reaction,
    claim: fn(&Task, f32) -> f32,
    mut slack: f32,
) -> (Vec<usize>, f32) {
    let need = |task: &Task| (claim(task, account.budget).min(account.budget) - task.used()).max(0.0);
    // A task that outgrows its guide claims more, but keeps its turn. The others have only not got that far yet,
    // and if each took the lead in turn, they would all grow until none could finish.
    // A worker goes on from where its parent has got to, or every parent would grow before any pool could finish.
    let progress = |task: &Task| task.used() + task.traits.held_above.0 as f32;
    let turn = |task: &Task| need(task).min((SIMILAR_CLAIM * account.budget - progress(task)).max(0.0));
    order.sort_by_cached_key(|&at| {
        (turn(tasks[at]).to_bits(), need(tasks[at]).to_bits(), tasks[at].features.arrival)
    });
    let (mut free, mut to_pause) = (account.budget - account.used_by_unkillable, Vec::new());
    for at in order {
        let (task, overrun) = (&tasks[at], tasks[at].overrun(reaction));
        if overrun <= slack {
            slack -= overrun;
        } else if !task.is_flat() {
            to_pause.push(at);
        }
        slack = slack.min(free - need(task));
        free += task.used();
    }
    (to_pause, slack)
}

/// The claim by the task's own history, if it has one that it has not outgrown.
fn recorded_claim(task: &Task) -> Option<f32> {
    let own = task.history.as_ref().filter(|guide| guide.doubt <= SAME_UNIT_DOUBT && !task.has_lower_bound());
    own.map(|guide| HISTORY_MARGIN * guide.shape.peak).filter(|&claim| claim >= task.used())
}

fn guessed_claim(task: &Task, budget: f32) -> f32 {
    let used = task.used();
    // A test is not kept waiting for a rise that nothing foretells.
    let is_at_rest = task.attempt.stall.is_at_rest()
        || stall::has_levelled_off(task)
        || (task.traits.is_timed && task.is_flat());
    recorded_claim(task).unwrap_or_else(|| match task.guide().filter(|_| task.guided) {
        _ if is_at_rest => RESTING_MARGIN * used,
        Some(guide) => (OUTGROWN * guide.shape.peak.max(used)).max(SIMILAR_CLAIM * budget),
        None => (OUTGROWN * used).max(UNKNOWN_CLAIM * budget),
    })
}

/// A task that was once killed is known to need more than it had then.
fn known_claim(task: &Task, budget: f32) -> f32 {
    if task.has_lower_bound() {
        guessed_claim(task, budget)
    } else {
        recorded_claim(task).unwrap_or(task.used())
    }
}
