//! Finding out, during a build, which shard owns a compile.
//!
//! ninja and CMake can list their compiles. The first shim to meet such a build divides the whole list, and leaves
//! each object's owner for the later shims to look up. Any other compile is placed by the profile or by a hash.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use jobserver_broker::model::RawPath;
use jobserver_broker::store::Profile;

use super::shard_run::ShardRun;
use crate::context::{BuildCallers, Caller};
use crate::shard::plan::{Filter, ListedCompile, Selection, SourceTree, Split, listing};
use crate::shard::shared::{ShardFact, ShardNote, SharedDir};
use crate::shard::store::ShardCompile;
use crate::tools::ninja::compdb::NoCompdb;

/// Divides each package of `profile` among `count` shards, and leaves the plans for the shims. Returns the plan for
/// the whole profile.
pub fn share_plans(
    shared: &SharedDir,
    count: u32,
    profile: &Profile,
    selection: &Selection,
) -> Result<Split> {
    let plan_for = |part: &Profile| Split::new(count, part, selection);
    let whole = plan_for(profile);
    shared.put(ShardFact::Plan(""), &whole)?;
    for package in profile.packages() {
        shared.put(ShardFact::Plan(package), &plan_for(&profile.of_package(Some(package))))?;
    }
    shared.put(ShardFact::PlanOfOtherPackages, &plan_for(&profile.of_package(None)))?;
    Ok(whole)
}

/// The number of the shard that owns `compile`.
pub fn of(
    run: &ShardRun,
    compile: &ShardCompile<'_>,
    callers: &BuildCallers,
    selection: &Selection,
) -> Result<u32> {
    // A build that selects its own sources asks only for this shard's files.
    if run.header.filter == Filter::Source {
        return Ok(run.header.shard.index);
    }
    let shared = compile.shared;
    if let Some(ninja) = callers.ninja() {
        let list = ninja.process.number().to_string();
        shared.once(ShardFact::Divided(list.as_ref()), || divide_ninja(run, compile, ninja, selection))?;
    } else if let Some(database) = listing::cmake_database(&compile.call.cwd) {
        // CMake's database includes targets that nobody has asked for, so none of its compiles is noted as due.
        shared.once(ShardFact::Divided(database.as_ref()), || {
            let listed = or_empty(listing::of_database(&database));
            divide(compile, &listed, None, selection).map(drop)
        })?;
    }
    let output = listing::object_name(&compile.call.product());
    match shared.get(ShardFact::Owner(&output)) {
        Some(owner) if owner == run.header.shard.index => {
            shared.note(ShardNote::Met(RawPath(output))).map(|()| owner)
        }
        Some(owner) => Ok(owner),
        None => {
            log::debug!(
                "{}: is placed by itself, since no list has {}",
                compile.unit.source,
                output.display()
            );
            Ok(plan_of(compile)?.owner(compile.unit))
        }
    }
}

fn divide_ninja(
    run: &ShardRun,
    compile: &ShardCompile<'_>,
    ninja: &Caller,
    selection: &Selection,
) -> Result<()> {
    // ninja starts its commands in its own directory.
    let dir = ninja.process.pid.working_dir().unwrap_or_else(|| compile.call.cwd.clone());
    let words = ninja.process.pid.arguments();
    let args = words.get(1..).unwrap_or_default();
    let listed = list_ninja(&ninja.program, &dir, args)?;
    let start = run.supervisor.pid.working_dir().filter(|_| listing::may_be_a_part(&dir, args));
    let tree = start
        .and_then(|start| SourceTree::around(&listed, &listing::true_name(&start), run.began, selection));
    for (ListedCompile { source, output, .. }, owner) in divide(compile, &listed, tree.as_ref(), selection)? {
        if owner == run.header.shard.index {
            compile
                .shared
                .note(ShardNote::Due { source: source.clone(), output: RawPath(output.clone()) })?;
        }
    }
    Ok(())
}

/// Fails if ninja cannot be started or is killed, even at a second try. That is this machine's bad luck, and the other
/// shards have the list. Without it, this one would repeat some of their files and leave out some of its own.
fn list_ninja(ninja: &Path, dir: &Path, args: &[OsString]) -> Result<Vec<ListedCompile>> {
    let list = || listing::of_ninja(ninja, dir, args);
    match list().or_else(|_| list()) {
        Err(error) if matches!(error.downcast_ref(), Some(NoCompdb::CannotRun(_))) => {
            Err(error
                .context("the build's compiles cannot be divided among the shards; run this shard again"))
        }
        listed => Ok(or_empty(listed)),
    }
}

/// Gives an owner to each selected compile in `listed` that has none from an earlier list. Returns those compiles,
/// with their owners.
fn divide<'a>(
    compile: &ShardCompile<'_>,
    listed: &'a [ListedCompile],
    tree: Option<&SourceTree>,
    selection: &Selection,
) -> Result<Vec<(&'a ListedCompile, u32)>> {
    let shared = compile.shared;
    let is_new =
        |entry: &&ListedCompile| selection.has(&entry.source) && !shared.has(ShardFact::Owner(&entry.output));
    let new: Vec<_> = listed.iter().filter(is_new).collect();
    if !new.is_empty() {
        shared.note(ShardNote::Listed)?;
    }
    let owners = plan_of(compile)?.owners(&new, tree);
    for (entry, owner) in new.iter().zip(&owners) {
        shared.put(ShardFact::Owner(&entry.output), owner)?;
    }
    Ok(new.into_iter().zip(owners).collect())
}

/// A tool that refuses to list a build does so on every machine, so all shards fall back to hashing alike.
fn or_empty(listed: Result<Vec<ListedCompile>>) -> Vec<ListedCompile> {
    listed.unwrap_or_else(|error| {
        log::debug!("the build's compiles cannot be listed, so each is placed by itself: {error:#}");
        Vec::new()
    })
}

/// The plan for the package that `compile` belongs to.
fn plan_of(compile: &ShardCompile<'_>) -> Result<Split> {
    let (shared, package) = (compile.shared, compile.unit.package().unwrap_or_default());
    let plan = shared.get(ShardFact::Plan(package)).or_else(|| shared.get(ShardFact::PlanOfOtherPackages));
    plan.with_context(|| format!("the plan in {} is gone", shared.display()))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_a_ninja_that_refuses_to_list_leads_to_hashing() {
        let dir = tempfile::tempdir().unwrap();
        let list = |ninja: &str, manifest: &str| {
            std::fs::write(dir.path().join("build.ninja"), manifest).unwrap();
            list_ninja(ninja.as_ref(), dir.path(), &[]).map(|listed| listed.len()).ok()
        };
        // sh takes `-f build.ninja` for a flag and a script.
        assert_eq!(list("sh", "exit 1"), Some(0));
        assert_eq!(list("sh", "kill -9 $$"), None);
        assert_eq!(list("/no/such/ninja", ""), None);
    }
}
