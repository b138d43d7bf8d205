//! How many files a build has, of which a shard or a failed build measures only some.

use std::collections::{BTreeMap, BTreeSet};

use jobserver_broker::model::UnitKind;
use jobserver_broker::store::{Profile, StateDir};

use crate::report::model::{BuildStatus, LoggedBuild, measurements};

/// What a build has measured, and how many files each of its packages had.
pub fn profile_of(state: &StateDir, build: &LoggedBuild) -> Profile {
    let mut profile = measurements::of_build(state, build);
    note(&mut profile, build);
    profile
}

/// Notes in `profile` how many files each package of the build had.
pub fn note(profile: &mut Profile, build: &LoggedBuild) {
    let compiles = || build.tasks.iter().map(|task| &task.unit).filter(|unit| unit.kind == UnitKind::Compile);
    let mut sources = BTreeMap::<_, BTreeSet<&str>>::new();
    compiles().for_each(|unit| _ = sources.entry(unit.package()).or_default().insert(&unit.source));
    // The log names no package for a file that was left to another shard, or came from a cache.
    let only = (sources.len() == 1).then(|| sources.keys().next().copied()).flatten();
    for (source, _) in &build.bypassed {
        let shared_start =
            |other: &str| other.bytes().zip(source.bytes()).take_while(|(a, b)| a == b).count();
        let nearest = || Some(compiles().max_by_key(|unit| shared_start(&unit.source))?.package());
        if let Some(package) = only.or_else(nearest) {
            sources.entry(package).or_default().insert(source);
        }
    }
    // A build that stops early never meets some of the compiles that its tool has announced.
    let has_stopped = !matches!(build.status, BuildStatus::Ended(None | Some(0)));
    let announced = if has_stopped && only.is_some() { build.expected } else { 0 };
    sources
        .into_iter()
        .for_each(|(package, sources)| profile.note_files(package, sources.len().max(announced)));
}
