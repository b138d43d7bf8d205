//! How long one of the build's own limits on its width, such as a ninja pool, left cores idle.

use jobserver_broker::model::{Binding, Millis};

use super::build::LoggedBuild;
use super::task::LoggedTask;
use super::totals;
use crate::context::width_limits::WidthLimit;

/// A limit gets a warning only if it left cores idle for more than this share of the time in which its tasks ran.
const LEAST_SHARE: f64 = 0.1;

/// The warning about `limit`, with its remedy. `None` if the limit has cost little time.
pub fn warning(build: &LoggedBuild, limit: &WidthLimit) -> Option<String> {
    let is_under_limit = |task: &&LoggedTask| {
        let name = task.unit.source.rsplit('/').next().unwrap_or_default();
        limit.files.as_ref().is_none_or(|files| files.contains(name))
            && limit.package.as_deref().is_none_or(|package| task.unit.package() == Some(package))
    };
    let lifetimes: Vec<_> = totals::started(build)
        .filter(is_under_limit)
        .filter_map(|task| Some((task.queued, task.ended(build.now)?)))
        .collect();
    let first = lifetimes.iter().map(|&(queued, _)| queued).min()?;
    let last = lifetimes.iter().map(|&(_, ended)| ended).max()?;
    let idle = idle_time(build, &lifetimes, limit.depth as usize);
    let WidthLimit { cause, remedy, .. } = limit;
    (idle.0 as f64 > LEAST_SHARE * (last.0 - first.0) as f64)
        .then(|| format!("{cause} held the build back for {idle}; {remedy}"))
}

/// The time in which `depth` tasks were under way, more were still to come, and ramjob had room for more.
/// `lifetimes` has the times at which each task under the limit was queued and ended.
fn idle_time(build: &LoggedBuild, lifetimes: &[(Millis, Millis)], depth: usize) -> Millis {
    enum Change {
        Queued,
        Ended,
        Bound(Binding),
    }
    let of_tasks =
        lifetimes.iter().flat_map(|&(queued, ended)| [(queued, Change::Queued), (ended, Change::Ended)]);
    let mut changes: Vec<_> =
        of_tasks.chain(build.bindings.iter().map(|&(at, by)| (at, Change::Bound(by)))).collect();
    changes.sort_by_key(|(at, _)| *at);
    let (mut idle, mut since, mut under_way, mut to_come) = (0, 0, 0, lifetimes.len());
    let mut binding = Binding::Dependencies;
    for (at, change) in changes {
        if under_way >= depth && to_come > 0 && binding == Binding::Dependencies {
            idle += at.0 - since;
        }
        since = at.0;
        match change {
            Change::Queued => (under_way, to_come) = (under_way + 1, to_come - 1),
            Change::Ended => under_way -= 1,
            Change::Bound(by) => binding = by,
        }
    }
    Millis(idle)
}
