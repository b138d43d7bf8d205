//! What one build measured, from its log and the history.

use std::collections::BTreeSet;

use jobserver_broker::event::Route;
use jobserver_broker::history::History;
use jobserver_broker::profile::Profile;
use jobserver_broker::state::StateDir;
use jobserver_broker::unit::{Kind, Unit};

use crate::reports::Build;

pub fn of_build(state: &StateDir, build: &Build) -> Profile {
    let units: BTreeSet<_> = build.jobs.iter().map(|job| &job.unit).collect();
    let history = History::new(state);
    let records = |unit: &Unit| {
        let mut newest_first = history.about(&unit.source);
        newest_first.retain(|record| record.unit == *unit);
        newest_first.into_iter().rev()
    };
    units.into_iter().flat_map(records).collect()
}

/// The sources whose compiles bypassed every shim, and ran long enough to be noticed.
pub fn bypassing(build: &Build) -> Vec<String> {
    let adopted =
        build.jobs.iter().filter(|job| job.route == Route::Adopted && job.unit.kind == Kind::Compile);
    adopted.map(|job| job.unit.source.clone()).collect()
}
