//! The measurements that `ramjob plan` uses when it is given no profile.

use std::collections::BTreeSet;

use jobserver_broker::model::{Record, Unit, UnitKind};
use jobserver_broker::store::{Profile, StateDir, event_log};

use super::sample::PackageSample;
use crate::report::log_files;
use crate::report::model::{LoggedBuild, measurements};
use crate::shard::build_size::{self, ProvenSources};

/// The last build that has measured a compile, or failing that any task. It is completed from the other builds of its
/// tree: the later ones that only linked, such as an assembly, and the earlier ones if it was incremental. `None` if no
/// logged build has measurements.
pub fn last_build(state: &StateDir) -> Option<(LoggedBuild, Profile)> {
    let mut builds = log_files::readable_builds(event_log::logs(state));
    let mut without_compiles = Vec::<(LoggedBuild, Profile)>::new();
    while let Some(build) = builds.next() {
        let (mut profile, sources) = build_size::profile_of(state, &build);
        if profile.records().any(|record| record.unit.kind == UnitKind::Compile) {
            for (_, linked) in without_compiles.iter().filter(|(later, _)| is_of_the_same_tree(&build, later))
            {
                add_missing(&mut profile, linked.records());
            }
            complete(
                &mut profile,
                state,
                &build,
                sources,
                builds.filter(|earlier| is_of_the_same_tree(&build, earlier)),
            );
            return Some((build, profile));
        } else if profile.records().next().is_some() {
            without_compiles.push((build, profile));
        }
    }
    without_compiles.into_iter().next()
}

/// Adds to the `profile` of `build` the files that were up to date, as the `earlier` builds have measured them.
fn complete(
    profile: &mut Profile,
    state: &StateDir,
    build: &LoggedBuild,
    sources: ProvenSources,
    earlier: impl Iterator<Item = LoggedBuild>,
) {
    let is_gone = |unit: &Unit| {
        unit.kind == UnitKind::Compile && sources.as_ref().is_some_and(|all| !all.contains(&unit.source))
    };
    for earlier in earlier {
        if sources.is_none() {
            build_size::note_earlier(profile, build, &earlier);
        }
        let samples = PackageSample::of_each_package(profile).into_iter().filter(PackageSample::is_partial);
        let partial: Vec<_> = samples.map(|sample| sample.package.map(String::from)).collect();
        if !partial.is_empty() {
            // A link may be of no known package although its compiles are.
            let is_wanted = |unit: &Unit| {
                (unit.kind == UnitKind::Link || partial.contains(&unit.package)) && !is_gone(unit)
            };
            let measured = measurements::of_build(state, &earlier);
            add_missing(profile, measured.records().filter(|record| is_wanted(&record.unit)));
        }
    }
}

fn is_of_the_same_tree(build: &LoggedBuild, other: &LoggedBuild) -> bool {
    let trees = build.tree.as_ref().zip(other.tree.as_ref());
    build.header.label == other.header.label
        && trees.is_none_or(|((dir, _), (other_dir, _))| dir == other_dir)
}

/// Adds the compiles and links among `others` that `profile` does not have with any compiler or flags.
fn add_missing<'a>(profile: &mut Profile, others: impl Iterator<Item = &'a Record>) {
    let name = |unit: &Unit| (unit.package.clone(), unit.source.clone(), unit.kind);
    let known: BTreeSet<_> = profile.records().map(|record| name(&record.unit)).collect();
    let missing = others.filter(|record| {
        matches!(record.unit.kind, UnitKind::Compile | UnitKind::Link) && !known.contains(&name(&record.unit))
    });
    profile.extend(missing.cloned());
}
