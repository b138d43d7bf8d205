//! What one build measured, from its log and the history.

use std::collections::BTreeSet;

use jobserver_broker::model::{Route, Unit, UnitKind};
use jobserver_broker::store::{History, Profile, StateDir};

use super::build::LoggedBuild;

/// The history of every unit that `build` ran, with its lean and GPU forms, as a profile.
pub fn of_build(state: &StateDir, build: &LoggedBuild) -> Profile {
    let units: BTreeSet<_> = build.tasks.iter().map(|task| &task.unit).collect();
    let history = History::new(state);
    let records = |unit: &Unit| {
        let mut newest_first = history.about(&unit.source);
        newest_first.retain(|record| [unit.clone(), unit.lean(), unit.on_gpu()].contains(&record.unit));
        newest_first.into_iter().rev()
    };
    units.into_iter().flat_map(records).collect()
}

/// The sources of the adopted compiles: those that went through no shim, and ran long enough to be noticed.
pub fn bypassing(build: &LoggedBuild) -> Vec<String> {
    let adopted =
        build.tasks.iter().filter(|task| task.route == Route::Adopted && task.unit.kind == UnitKind::Compile);
    adopted.map(|task| task.unit.source.clone()).collect()
}
