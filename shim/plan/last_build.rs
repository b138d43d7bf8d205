//! The measurements that `ramjob plan` uses when it is given no profile.

use std::collections::BTreeSet;

use jobserver_broker::model::{LogHeader, Unit, UnitKind};
use jobserver_broker::store::{Profile, StateDir, event_log};

use super::sample::PackageSample;
use crate::report::log_files;
use crate::report::model::{LoggedBuild, measurements};
use crate::shard::build_size;

/// The last build that has measured a compile, or failing that any task. It is completed from the other builds of its
/// tree: the later ones that only linked, such as an assembly, and the earlier ones if it was incremental. `None` if no
/// logged build has measurements.
pub fn last_build(state: &StateDir) -> Option<(LogHeader, Profile)> {
    let mut builds = log_files::readable_builds(event_log::logs(state));
    let mut without_compiles = Vec::new();
    while let Some(build) = builds.next() {
        let mut profile = build_size::profile_of(state, &build);
        if profile.records().any(|record| record.unit.kind == UnitKind::Compile) {
            for (_, linked) in without_compiles.iter().filter(|(later, _)| is_of_the_same_tree(&build, later))
            {
                add_missing(&mut profile, linked);
            }
            for earlier in builds.filter(|earlier| is_of_the_same_tree(&build, earlier)) {
                build_size::note_earlier(&mut profile, &build, &earlier);
                if PackageSample::of_each_package(&profile).iter().any(PackageSample::is_partial) {
                    add_missing(&mut profile, &measurements::of_build(state, &earlier));
                }
            }
            return Some((build.header, profile));
        } else if profile.records().next().is_some() {
            without_compiles.push((build, profile));
        }
    }
    without_compiles.into_iter().next().map(|(build, profile)| (build.header, profile))
}

fn is_of_the_same_tree(build: &LoggedBuild, other: &LoggedBuild) -> bool {
    let trees = build.tree.as_ref().zip(other.tree.as_ref());
    build.header.label == other.header.label
        && trees.is_none_or(|((dir, _), (other_dir, _))| dir == other_dir)
}

/// Adds the compiles and links of `other` that `profile` does not have with any compiler or flags.
fn add_missing(profile: &mut Profile, other: &Profile) {
    let name = |unit: &Unit| (unit.package.clone(), unit.source.clone(), unit.kind);
    let known: BTreeSet<_> = profile.records().map(|record| name(&record.unit)).collect();
    let missing = other.records().filter(|record| {
        matches!(record.unit.kind, UnitKind::Compile | UnitKind::Link) && !known.contains(&name(&record.unit))
    });
    profile.extend(missing.cloned());
}
