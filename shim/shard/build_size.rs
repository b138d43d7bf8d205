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

/// Raises the counts in the `profile` of an incremental `build` to those of an `earlier` build of the same project.
pub fn note_earlier(profile: &mut Profile, build: &LoggedBuild, earlier: &LoggedBuild) {
    if earlier.header.label != build.header.label {
        return;
    }
    let all = sources_of(earlier);
    for (package, sources) in sources_of(build) {
        let whole =
            all.get(&package).filter(|whole| whole.is_superset(&sources) && profile.files(package).is_some());
        whole.into_iter().for_each(|whole| profile.note_files(package, whole.len()));
    }
}

/// Notes in `profile` how many files each package of the build had, as far as the log shows that.
pub fn note(profile: &mut Profile, build: &LoggedBuild) {
    let sources = sources_of(build);
    // A build that stops early never meets some of its compiles, so only its tool's announcement counts them.
    let has_stopped = !matches!(build.status, BuildStatus::Ended(None | Some(0)));
    let announced = if has_stopped && sources.len() == 1 { build.expected } else { 0 };
    for (package, sources) in sources.into_iter().filter(|_| !has_stopped || announced > 0) {
        profile.note_files(package, sources.len().max(announced));
    }
}

/// The sources that a build has met, by package.
fn sources_of(build: &LoggedBuild) -> BTreeMap<Option<&str>, BTreeSet<&str>> {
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
    sources
}
