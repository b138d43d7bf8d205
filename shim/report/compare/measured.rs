//! The measurements in a build's log, as a comparison needs them.

use std::collections::{BTreeSet, HashSet};

use jobserver_broker::model::{Bytes, EarlierCost, Outcome, Unit, UnitKind};

use super::file::MeasuredFile;
use crate::report::model::{LoggedBuild, LoggedTask};

/// Whether builds are compared by units of this kind. A test's or a generator's memory differs from run to run.
pub fn is_compared(unit: &Unit) -> bool {
    matches!(unit.kind, UnitKind::Compile | UnitKind::Link) && !unit.is_on_gpu
}

/// Every task that was measured to its end, commands included.
pub fn tasks(build: &LoggedBuild) -> Vec<MeasuredFile> {
    build.tasks.iter().filter_map(of_task).collect()
}

/// The compiles and links that were measured to their end.
pub fn files(build: &LoggedBuild) -> Vec<MeasuredFile> {
    build.tasks.iter().filter(|task| is_compared(&task.unit)).filter_map(of_task).collect()
}

/// The sources that are part of the build and have no measurement: cache hits, other shards' files, and compiles that
/// failed or did not end.
pub fn unmeasured(build: &LoggedBuild) -> BTreeSet<String> {
    let tasks = build.tasks.iter().filter(|task| is_compared(&task.unit) && of_task(task).is_none());
    let bypassed = build.bypassed.iter().map(|(source, _)| source);
    tasks.map(|task| &task.unit.source).chain(bypassed).cloned().collect()
}

/// The last build of each file, as history had it before `build`.
pub fn last_builds(build: &LoggedBuild) -> Vec<MeasuredFile> {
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
    let file = MeasuredFile {
        unit: Unit { is_lean: task.is_lean, ..task.unit.clone() },
        counted: task.cost.map(|cost| cost.largest),
        sampled: task.peak,
        threads: task.threads.max(1),
        // The time of a step that was killed and retried is in the kernel's figure too.
        cpu: task.cost.map(|cost| cost.cpu).filter(|_| !was_killed && task.retries == 0),
        was_killed,
    };
    (task.is_work() && task.is_measured() && file.peak() > Bytes::ZERO).then_some(file)
}
