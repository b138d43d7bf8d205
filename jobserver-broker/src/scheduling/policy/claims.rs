//! Keeps the tasks that cannot be killed from filling the memory with none of them able to finish.
//!
//! A test, a script or a compile that reads a stream runs only once. It can be paused, but keeps its memory
//! meanwhile. So such tasks take turns at growing, by the banker's algorithm. Each task *claims* the most
//! that it may come to need. A task may grow only while the tasks that are nearer to their claims could still
//! reach them, one after another. The memory of killable tasks counts as free, since it can be taken back.
//!
//! A claim that does not come from the task's own history is a guess. A guess ends when its task has come to
//! rest: when the task has not grown for as long as it took to rise, and for at least 6 s if it is a busy
//! compile. No task is paused on a guess for more than a tenth of its time limit. So a first build can be
//! wrong about a task that needs nearly all of the memory, and the second has that task's history.

use super::accounts::Account;
use super::stall;
use crate::model::{Attention, TaskState};
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::Task;
use crate::tuning::claims::*;
use crate::tuning::forecast::{OUTGROWN, SAME_UNIT_DOUBT};

/// The indexes of the `tasks` that must be paused. Also notes in `account` whether more unkillable tasks may
/// start. With `another_leads`, a task of another broker goes first, and may need as much as any unknown
/// task.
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

/// Runs the banker's algorithm over the tasks whose indexes are in `order`. Returns those that must wait for
/// their turn, and the memory that can be given away with every task still able to reach its claim.
fn in_turn(
    account: &Account,
    tasks: &[&mut Task],
    mut order: Vec<usize>,
    reaction: &Reaction,
    claim: fn(&Task, f32) -> f32,
    mut slack: f32,
) -> (Vec<usize>, f32) {
    let need = |task: &Task| (claim(task, account.budget).min(account.budget) - task.used()).max(0.0);
    // A task that outgrows its guide claims more, but keeps its turn. The other tasks will probably outgrow
    // theirs too, and if each took the lead in turn, they would all grow until none could finish.
    //
    // A worker's progress includes its parent's memory. Otherwise every parent would grow before any pool of
    // workers could finish.
    let progress = |task: &Task| task.used() + task.traits.parent_memory.0 as f32;
    let turn = |task: &Task| need(task).min((SIMILAR_CLAIM * account.budget - progress(task)).max(0.0));
    // A program that a person is using goes first, provided that it can reach its claim from there.
    let leads = |task: &Task| {
        task.traits.attention > Attention::Unattended
            && need(task) <= account.memory - account.used_by_unkillable
    };
    order.sort_by_cached_key(|&at| {
        (!leads(tasks[at]), turn(tasks[at]).to_bits(), need(tasks[at]).to_bits(), tasks[at].features.arrival)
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

/// The claim that follows from the task's own history. `None` if the task has no history, or has outgrown it.
fn recorded_claim(task: &Task) -> Option<f32> {
    let own = task.history.as_ref().filter(|guide| guide.doubt <= SAME_UNIT_DOUBT && !task.has_lower_bound());
    own.map(|guide| HISTORY_MARGIN * guide.shape.peak).filter(|&claim| claim >= task.used())
}

fn guessed_claim(task: &Task, budget: f32) -> f32 {
    let used = task.used();
    // A task with a time limit whose memory is flat counts as resting at once, so that tests do not wait for
    // a rise that may never come.
    let is_at_rest = task.attempt.stall.is_at_rest()
        || stall::has_levelled_off(task)
        || (task.traits.is_timed && task.is_flat());
    recorded_claim(task).unwrap_or_else(|| match task.guide().filter(|_| task.guided) {
        _ if is_at_rest => RESTING_MARGIN * used,
        // A lower bound does not say how much more the task needs, so it claims no less than an unknown one.
        Some(guide) if guide.shape.recording.cut_short && task.has_lower_bound() => {
            (OUTGROWN * guide.shape.peak.max(used)).max(UNKNOWN_CLAIM * budget)
        }
        Some(guide) => (OUTGROWN * guide.shape.peak.max(used)).max(SIMILAR_CLAIM * budget),
        None => (OUTGROWN * used).max(UNKNOWN_CLAIM * budget),
    })
}

/// The claim without guesses. Only a task that was once killed keeps its guess, since it is known to need
/// more than it had then.
fn known_claim(task: &Task, budget: f32) -> f32 {
    if task.has_lower_bound() {
        guessed_claim(task, budget)
    } else {
        recorded_claim(task).unwrap_or(task.used())
    }
}
