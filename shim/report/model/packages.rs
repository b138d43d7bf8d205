//! A build's figures, package by package.

use jobserver_broker::model::{Millis, UnitKind};

use super::build::LoggedBuild;
use super::task::LoggedTask;
use super::totals;

pub struct PackageTotals<'a> {
    pub name: &'a str,
    /// From the start of the package's first task to the end of its last.
    pub length: Millis,
    pub compiles: usize,
    pub links: usize,
    pub commands: usize,
    pub failed: usize,
    pub retries: usize,
    pub heaviest: &'a LoggedTask,
}

/// The packages in the order in which they began. Tasks whose package is not known are left out.
pub fn of(build: &LoggedBuild) -> Vec<PackageTotals<'_>> {
    let mut packages: Vec<(&str, Vec<&LoggedTask>)> = Vec::new();
    for (name, task) in totals::started(build).filter_map(|task| Some((task.unit.package()?, task))) {
        match packages.iter_mut().rfind(|(known, _)| *known == name) {
            Some((_, tasks)) => tasks.push(task),
            None => packages.push((name, vec![task])),
        }
    }
    packages.into_iter().filter_map(|(name, tasks)| sum_up(name, &tasks, build.now)).collect()
}

fn sum_up<'a>(name: &'a str, tasks: &[&'a LoggedTask], now: Millis) -> Option<PackageTotals<'a>> {
    let of_kind = |kind| tasks.iter().filter(|task| task.unit.kind == kind).count();
    let began = tasks.iter().filter_map(|task| task.started()).min()?;
    let ended = tasks.iter().filter_map(|task| task.ended(now)).max()?;
    Some(PackageTotals {
        name,
        length: Millis(ended.0 - began.0),
        compiles: of_kind(UnitKind::Compile),
        links: of_kind(UnitKind::Link),
        commands: of_kind(UnitKind::Command),
        failed: tasks.iter().filter(|task| task.has_failed()).count(),
        retries: tasks.iter().map(|task| task.retries).sum(),
        heaviest: tasks.iter().max_by_key(|task| task.peak)?,
    })
}
