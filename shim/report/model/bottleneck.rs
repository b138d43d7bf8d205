//! For how long a limit of the build's own, such as a ninja pool, left cores idle.

use jobserver_broker::model::{Binding, Millis};

use super::build::LoggedBuild;
use super::task::LoggedTask;
use super::totals;
use crate::context::width_limits::WidthLimit;

/// A limit that cost less than this share of the time in which its tasks ran is not worth a line.
const LEAST_SHARE: f64 = 0.1;

/// What to tell the person, if `limit` held the build back.
pub fn warning(build: &LoggedBuild, limit: &WidthLimit) -> Option<String> {
    let is_under_it = |task: &&LoggedTask| {
        let name = task.unit.source.rsplit('/').next().unwrap_or_default();
        limit.files.as_ref().is_none_or(|files| files.contains(name))
            && limit.package.as_deref().is_none_or(|it| task.unit.package() == Some(it))
    };
    let lives: Vec<_> = totals::started(build)
        .filter(is_under_it)
        .filter_map(|task| Some((task.queued, task.ended(build.now)?)))
        .collect();
    let (first, last) = (lives.iter().map(|it| it.0).min()?, lives.iter().map(|it| it.1).max()?);
    let held = held_time(build, &lives, limit.depth as usize);
    let WidthLimit { cause, remedy, .. } = limit;
    (held.0 as f64 > LEAST_SHARE * (last.0 - first.0) as f64)
        .then(|| format!("{cause} held the build back for {held}; {remedy}"))
}

/// The time in which the limit was full, more of its tasks were still to come, and ramjob had room for them.
/// `lives` has the time at which each task arrived, and at which it ended.
fn held_time(build: &LoggedBuild, lives: &[(Millis, Millis)], depth: usize) -> Millis {
    enum Change {
        Arrived,
        Ended,
        Bound(Binding),
    }
    let of_tasks =
        lives.iter().flat_map(|&(arrived, ended)| [(arrived, Change::Arrived), (ended, Change::Ended)]);
    let mut changes: Vec<_> =
        of_tasks.chain(build.bindings.iter().map(|&(at, by)| (at, Change::Bound(by)))).collect();
    changes.sort_by_key(|(at, _)| *at);
    let (mut held, mut since, mut present, mut to_come) = (0, 0, 0, lives.len());
    let mut binding = Binding::Dependencies;
    for (at, change) in changes {
        if present >= depth && to_come > 0 && binding == Binding::Dependencies {
            held += at.0 - since;
        }
        since = at.0;
        match change {
            Change::Arrived => (present, to_come) = (present + 1, to_come - 1),
            Change::Ended => present -= 1,
            Change::Bound(by) => binding = by,
        }
    }
    Millis(held)
}
