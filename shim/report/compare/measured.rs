//! The measurements in a build's log, as a comparison needs them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jobserver_broker::model::{Bytes, EarlierCost, Outcome, Unit, UnitKind};

use super::file::{ComparedSide, MeasuredFile};
use crate::report::model::{BuildPart, LoggedBuild, LoggedTask, Totals};

/// Whether builds are compared by units of this kind. A test's or a generator's memory differs from run to run.
pub fn is_compared(unit: &Unit) -> bool {
    matches!(unit.kind, UnitKind::Compile | UnitKind::Link) && !unit.is_on_gpu
}

/// Every task that was measured to its end, commands included.
pub fn tasks(build: &LoggedBuild) -> Vec<MeasuredFile> {
    build.tasks.iter().filter_map(of_task).collect()
}

/// The compiles and links that have no measurement: those that failed, did not end, or ran out of ramjob's sight.
pub fn unmeasured_tasks(build: &LoggedBuild) -> impl Iterator<Item = &LoggedTask> {
    build.tasks.iter().filter(|task| is_compared(&task.unit) && of_task(task).is_none())
}

/// How many cache hits have no measurement. An assembly's objects count as hits, but the shards have measured those.
pub fn unmeasured_hits(build: &LoggedBuild, totals: &Totals) -> usize {
    if build.part == BuildPart::Assembly { 0 } else { totals.cache_hits }
}

/// What `builds` have measured between them, as all shards of a wheel have.
pub fn side(builds: &[&LoggedBuild]) -> ComparedSide {
    let (mut skipped, mut wholly_measured) = (BTreeSet::new(), BTreeSet::new());
    for build in builds {
        let own_skipped = unmeasured(build);
        let sources = files(build).into_iter().map(|file| file.unit.source);
        wholly_measured.extend(sources.filter(|source| !own_skipped.contains(source)));
        skipped.extend(own_skipped);
    }
    ComparedSide {
        files: merged(builds, files),
        unmeasured: &skipped - &wholly_measured,
        is_only_shards: builds.iter().all(|build| build.part.is_shard()),
    }
}

/// The last build of each file, as history had it before `builds`.
pub fn earlier_side(builds: &[&LoggedBuild]) -> ComparedSide {
    ComparedSide { files: merged(builds, last_builds), ..ComparedSide::default() }
}

/// The files that `files_of` gives for each of `builds`. Of several builds that have one unit, as when a shard ran
/// twice, only the one with its highest peak counts.
fn merged(builds: &[&LoggedBuild], files_of: fn(&LoggedBuild) -> Vec<MeasuredFile>) -> Vec<MeasuredFile> {
    let each: Vec<_> = builds.iter().map(|build| files_of(build)).collect();
    let all = || each.iter().enumerate().flat_map(|(at, files)| files.iter().map(move |file| (at, file)));
    let mut highest = BTreeMap::<&Unit, (Bytes, usize)>::new();
    for (at, file) in all() {
        let known = highest.entry(&file.unit).or_default();
        *known = (*known).max((file.peak(), at));
    }
    all().filter(|&(at, file)| highest[&file.unit].1 == at).map(|(_, file)| file.clone()).collect()
}

/// The compiles and links that were measured to their end.
fn files(build: &LoggedBuild) -> Vec<MeasuredFile> {
    build.tasks.iter().filter(|task| is_compared(&task.unit)).filter_map(of_task).collect()
}

/// The sources that are part of the build and have no measurement: cache hits, other shards' files, and compiles that
/// failed or did not end.
fn unmeasured(build: &LoggedBuild) -> BTreeSet<String> {
    let bypassed = build.bypassed.iter().map(|(source, _)| source);
    unmeasured_tasks(build).map(|task| &task.unit.source).chain(bypassed).cloned().collect()
}

fn last_builds(build: &LoggedBuild) -> Vec<MeasuredFile> {
    // If the build runs a unit again, the history that the later run finds is from this same build.
    let mut seen = HashSet::new();
    let first_runs = build.tasks.iter().filter(|task| seen.insert(&task.unit));
    let last_build = |task: &LoggedTask| {
        let EarlierCost { cost, unit } = task.earlier.as_ref()?;
        Some(MeasuredFile {
            unit: unit.as_deref().unwrap_or(&task.unit).clone(),
            counted: Some(cost.largest),
            sampled: Bytes::ZERO,
            threads: 1,
            cpu: Some(cost.cpu),
            was_killed: false,
        })
    };
    first_runs.filter_map(last_build).collect()
}

fn of_task(task: &LoggedTask) -> Option<MeasuredFile> {
    let was_killed = match task.outcome()? {
        Outcome::Succeeded | Outcome::Unknown => false,
        Outcome::OutOfMemory => true,
        Outcome::Failed | Outcome::Abandoned => return None,
    };
    // A file that has outgrown the machine may fit with lean settings. Its killed attempt then shows how far it has grown.
    let (cost, is_lean, was_killed) = match (task.cost_before_lean, task.cost) {
        (Some(killed), Some(lean)) if killed.largest > lean.largest => (Some(killed), false, true),
        _ => (task.cost, task.is_lean, was_killed),
    };
    let file = MeasuredFile {
        unit: Unit { is_lean, ..task.unit.clone() },
        counted: cost.map(|cost| cost.largest),
        sampled: task.peak,
        threads: task.threads.max(1),
        // The time of a step that was killed and retried is in the kernel's figure too.
        cpu: cost.map(|cost| cost.cpu).filter(|_| !was_killed && task.retries == 0),
        was_killed,
    };
    (task.is_work() && task.is_measured() && file.peak() > Bytes::ZERO).then_some(file)
}
