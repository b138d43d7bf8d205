//! The measurements that `ramjob plan` uses when it is given no profile.

use std::collections::BTreeSet;

use jobserver_broker::model::{LogHeader, Unit, UnitKind};
use jobserver_broker::store::{Profile, StateDir, event_log};

use super::sample::PackageSample;
use crate::report::model::{LoggedBuild, measurements};
use crate::shard::build_size;

/// The last build that has measured a compile, or failing that any task. An incremental build is completed from
/// earlier builds of the same tree. `None` if no logged build has measurements.
pub fn last_build(state: &StateDir) -> Option<(LogHeader, Profile)> {
    let mut builds = event_log::logs(state).into_iter().flat_map(|log| {
        LoggedBuild::read(&log).inspect_err(|error| log::debug!("passing over {}: {error:#}", log.display()))
    });
    let mut without_compiles = None;
    while let Some(build) = builds.next() {
        let mut profile = build_size::profile_of(state, &build);
        if profile.records().any(|record| record.unit.kind == UnitKind::Compile) {
            for earlier in builds.filter(|earlier| is_of_the_same_tree(&build, earlier)) {
                build_size::note_earlier(&mut profile, &build, &earlier);
                if PackageSample::of_each_package(&profile).iter().any(PackageSample::is_partial) {
                    add_missing(&mut profile, &measurements::of_build(state, &earlier));
                }
            }
            return Some((build.header, profile));
        } else if profile.records().next().is_some() {
            without_compiles.get_or_insert((build.header, profile));
        }
    }
    without_compiles
}

fn is_of_the_same_tree(build: &LoggedBuild, other: &LoggedBuild) -> bool {
    let trees = build.tree.as_ref().zip(other.tree.as_ref());
    build.header.label == other.header.label
        && trees.is_none_or(|((dir, _), (other_dir, _))| dir == other_dir)
}

/// Adds the compiles and links of `earlier` that `profile` does not have with any compiler or flags.
fn add_missing(profile: &mut Profile, earlier: &Profile) {
    let name = |unit: &Unit| (unit.package.clone(), unit.source.clone(), unit.kind);
    let known: BTreeSet<_> = profile.records().map(|record| name(&record.unit)).collect();
    let missing =
        earlier.records().filter(|record| !record.unit.is_command() && !known.contains(&name(&record.unit)));
    profile.extend(missing.cloned());
}
