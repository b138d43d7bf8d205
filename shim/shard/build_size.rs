//! Counting a build's files for its profile. A shard, an incremental build or a failed build measures only some of
//! the files, so the count tells a later reader how complete the profile is.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Context;
use jobserver_broker::model::{Event, RawPath, UnitKind};
use jobserver_broker::store::{Profile, StateDir};
use platform::files;

use super::plan::listing;
use crate::compress::products;
use crate::context::{Session, search};
use crate::report::model::{BuildStatus, LoggedBuild, measurements};
use crate::tools::ninja::compdb;

/// How the compiles in a build's log relate to all the compiles that the build has.
enum Extent {
    /// The tree has the build's own objects, and no others.
    Clean,
    /// No file seems to have been up to date when the build began, but the objects may be outside the tree.
    Whole,
    /// Some files were up to date, and ninja lists these as all of the build's sources.
    PartOf(BTreeSet<String>),
    /// Some files may have been up to date, and no tool can count them.
    Unknown,
}

/// Logs the directory in which a build starts. The directory is searched only when someone asks for a profile, so
/// the build itself pays nothing.
pub fn log_start(session: &Session) {
    // A shard starts from a clean tree, so its log is always whole.
    if let (None, Ok(dir)) = (&session.settings.shard, env::current_dir()) {
        session.log(Event::Tree { dir: RawPath(dir), since: SystemTime::now() });
    }
}

/// All sources of a build, compiled or not, if its tree shows which they are. Otherwise only an earlier build can tell
/// that the build was incremental, and that one may have had files that are gone now.
pub type ProvenSources = Option<BTreeSet<String>>;

/// What a build has measured, and how many files each of its packages had.
pub fn profile_of(state: &StateDir, build: &LoggedBuild) -> (Profile, ProvenSources) {
    let mut profile = measurements::of_build(state, build);
    let sources = note(&mut profile, build);
    (profile, sources)
}

/// Raises the counts in the `profile` of an incremental `build` to those of an `earlier` build of the same project.
pub fn note_earlier(profile: &mut Profile, build: &LoggedBuild, earlier: &LoggedBuild) {
    if earlier.header.label != build.header.label {
        return;
    }
    let (all, mut counts) = (sources_of(earlier, []), None);
    for (package, sources) in sources_of(build, []).into_iter().filter(|_| !has_stopped(build)) {
        if all.get(&package).is_some_and(|whole| {
            whole.is_superset(&sources) && whole.len() > profile.files(package).unwrap_or(0)
        }) {
            let counts: &Profile = counts.get_or_insert_with(|| {
                let mut counts = Profile::default();
                note(&mut counts, earlier);
                counts
            });
            if let Some(files) = counts.files(package) {
                profile.note_files(package, files);
            }
        }
    }
}

/// Notes in `profile` how many files each package of `build` had, as far as the build's log and tree show that.
pub fn note(profile: &mut Profile, build: &LoggedBuild) -> ProvenSources {
    let sources = sources_of(build, []);
    if sources.is_empty() {
        return None;
    }
    let met = sources.values().flatten().copied().collect();
    match extent_of(build, &met) {
        extent @ (Extent::Clean | Extent::Whole) => {
            // A build that stops early never meets some of its compiles, so only the build tool's own count covers
            // them.
            let announced = if has_stopped(build) && sources.len() == 1 { build.expected } else { 0 };
            for (package, sources) in sources.into_iter().filter(|_| !has_stopped(build) || announced > 0) {
                profile.note_files(package, sources.len().max(announced));
            }
            let is_proven = matches!(extent, Extent::Clean) && !has_stopped(build);
            is_proven.then(|| met.into_iter().map(String::from).collect())
        }
        Extent::PartOf(listed) => {
            for (package, sources) in sources_of(build, &listed) {
                profile.note_files(package, sources.len());
            }
            Some(listed)
        }
        Extent::Unknown => None,
    }
}

/// Whether `build` has failed, or has not ended.
fn has_stopped(build: &LoggedBuild) -> bool {
    !matches!(build.status, BuildStatus::Ended(None | Some(0)))
}

/// Looks for objects in the build's tree that are older than the build, which show that it may have been
/// incremental. `met` has the sources that the build has compiled or skipped.
fn extent_of(build: &LoggedBuild, met: &BTreeSet<&str>) -> Extent {
    let Some((tree, since)) = &build.tree else { return Extent::Whole };
    let (mut new_objects, mut has_old_objects, mut asked) = (0, false, BTreeSet::new());
    for (file, metadata) in products::under([tree.clone()]) {
        if file.extension().is_none_or(|suffix| suffix != "o" && suffix != "obj") {
            continue;
        } else if files::changed_at(&metadata) > *since {
            new_objects += 1;
            continue;
        }
        has_old_objects = true;
        let unasked = file.ancestors().skip(1).take_while(|dir| asked.insert(dir.to_path_buf()));
        let mut lists = unasked.filter_map(listed_in);
        if let Some(listed) = lists.find(|listed| met.iter().all(|&source| listed.contains(source))) {
            return Extent::PartOf(listed);
        }
    }
    let compiles =
        build.tasks.iter().filter(|task| task.unit.kind == UnitKind::Compile).count() + build.bypassed.len();
    match has_old_objects {
        true => Extent::Unknown,
        false if (met.len()..=compiles).contains(&new_objects) => Extent::Clean,
        false => Extent::Whole,
    }
}

/// The sources of the ninja build in `dir`. `None` if there is no such build, or if ninja cannot list it.
fn listed_in(dir: &Path) -> Option<BTreeSet<String>> {
    if !compdb::is_build_dir(dir) {
        return None;
    }
    let ninja = search::first_without_shims("ninja", &search::path()).context("there is no ninja in PATH");
    match ninja.and_then(|ninja| listing::of_ninja(&ninja, dir, &[])) {
        Ok(listed) => Some(listed.into_iter().map(|compile| compile.source).collect()),
        Err(error) => {
            log::debug!("the files of the build in {} are not counted: {error:#}", dir.display());
            None
        }
    }
}

/// The sources that `build` has met, together with the `listed` ones, by package.
fn sources_of<'a>(
    build: &'a LoggedBuild,
    listed: impl IntoIterator<Item = &'a String>,
) -> BTreeMap<Option<&'a str>, BTreeSet<&'a str>> {
    let compiles = || build.tasks.iter().map(|task| &task.unit).filter(|unit| unit.kind == UnitKind::Compile);
    let mut sources = BTreeMap::<_, BTreeSet<&str>>::new();
    for unit in compiles() {
        sources.entry(unit.package()).or_default().insert(&unit.source);
    }
    // The log names no package for a file that was left to another shard, or came from a cache. Such a file goes to
    // the only package, or else to the package of the source with the most similar path.
    let only = (sources.len() == 1).then(|| sources.keys().next().copied()).flatten();
    for source in build.bypassed.iter().map(|(source, _)| source).chain(listed) {
        let shared_start =
            |other: &str| other.bytes().zip(source.bytes()).take_while(|(a, b)| a == b).count();
        let nearest = || Some(compiles().max_by_key(|unit| shared_start(&unit.source))?.package());
        if let Some(package) = only.or_else(nearest) {
            sources.entry(package).or_default().insert(source);
        }
    }
    sources
}
