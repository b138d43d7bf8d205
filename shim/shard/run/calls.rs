//! How a shard's shims answer the build: they compile the shard's own files, and write placeholders for the rest.

use std::process::ExitStatus;

use anyhow::{Result, bail};
use jobserver_broker::model::RawPath;
use platform::conventions::HAS_SYMLINKS;

use super::shard_run::ShardRun;
use super::{owner, probe};
use crate::compilers::{CompilerCall, Role};
use crate::compress::places;
use crate::context::{BuildCallers, Caller};
use crate::shard::placeholder::{PlaceholderKind, linkage};
use crate::shard::plan::{Filter, listing};
use crate::shard::shared::{ShardFact, ShardNote, SharedDir};
use crate::shard::store::{PortableCompile, ShardCompile, ShardedUnit, handover};
use crate::task;

/// Answers a call that makes one object from one source. Returns the compiler's exit status, or `None` if a
/// placeholder has been written instead.
pub fn compile(
    run: &ShardRun,
    compile: &ShardCompile<'_>,
    callers: &BuildCallers,
) -> Result<Option<ExitStatus>> {
    let ShardCompile { call, shared, unit, source, .. } = *compile;
    let selection = run.header.globs.compile()?;
    shared.note(ShardNote::Source { name: unit.source.clone(), path: RawPath(source.to_owned()) })?;
    note_callers(run, shared, callers)?;
    if selection.has(&unit.source) {
        let portable = compile.portable();
        let sharded = ShardedUnit {
            key: portable.key.clone(),
            owner: owner::of(run, compile, callers, &selection)?,
            parcel: None,
            obstacle: portable.obstacle(run.is_watched).map(|obstacle| obstacle.to_string()),
        };
        log::debug!("{}: belongs to shard {}", unit.source, sharded.owner);
        if sharded.owner == run.header.shard.index && sharded.obstacle.is_none() {
            return compile_and_store(run, compile, &portable, sharded).map(Some);
        }
        shared.note(ShardNote::Sharded(sharded))?;
    }
    if probe::might_be_a_failing_probe(call, source, callers) {
        return task::run(compile.session, call).map(Some);
    }
    run.placeholders(shared).write(call, PlaceholderKind::Object, false)?;
    compile.write_depfile(&[source.to_owned()])?;
    Ok(None)
}

/// Compiles one of the shard's own files, and stores the object for the assembly.
fn compile_and_store(
    run: &ShardRun,
    compile: &ShardCompile<'_>,
    portable: &PortableCompile,
    mut sharded: ShardedUnit,
) -> Result<ExitStatus> {
    let (shared, object) = (compile.shared, compile.call.product());
    // Real objects are removed from the tree too, so that the next shard to run there meets every file again.
    run.placeholders(shared).note_output(&object)?;
    shared.note(ShardNote::Started(RawPath(object.clone())))?;
    let compiled = compile.run(run.is_watched)?;
    if !compiled.status.success() {
        return Ok(compiled.status);
    }
    match handover::store(compile, portable, &compiled, &run.store(shared))? {
        Ok(parcel) => sharded.parcel = Some(parcel),
        Err(obstacle) => {
            log::debug!("{}: is left to --assemble, because {obstacle}", compile.unit.source);
            sharded.obstacle = Some(obstacle.to_string());
        }
    }
    if run.header.filter == Filter::Source {
        run.incomplete(shared).note_selected(&object)?;
    }
    shared.note(ShardNote::Sharded(sharded))?;
    shared.note(ShardNote::Done(RawPath(object)))?;
    Ok(compiled.status)
}

/// Answers any call that does not make one object from one source. A link with an incomplete input gets a
/// placeholder, and succeeds. For all other calls the result is `None`, and they run in the ordinary way.
pub fn link_or_other(
    run: &ShardRun,
    shared: &SharedDir,
    call: &CompilerCall,
    callers: &BuildCallers,
) -> Result<Option<ExitStatus>> {
    if call.has(Role::Object) || call.has(Role::OtherCode) {
        for source in call.sources.iter().filter(|source| listing::is_shardable(source)) {
            shared.note(ShardNote::Unshardable(format!("{} (not one object)", source.display())))?;
        }
        return Ok(None);
    }
    let incomplete = run.incomplete(shared);
    if !linkage::inputs(call).iter().any(|input| incomplete.is(input)) {
        return Ok(None);
    }
    note_callers(run, shared, callers)?;
    let mut kind = PlaceholderKind::of_link(call);
    let is_run_by_python = HAS_SYMLINKS && callers.nearest().is_some_and(|caller| caller.is_python());
    if kind == PlaceholderKind::Library && is_run_by_python {
        // A setup.py may go on to strip or copy its extension, which takes a real file. That is safe where the
        // watcher can later keep the file out of the wheel. Otherwise, as for an editable install, which packs no
        // wheel, only a dangling link keeps the extension from being installed.
        shared.note(ShardNote::UninstallableLibrary)?;
        if !run.is_watched || callers.any_installs() && !callers.0.iter().any(builds_a_wheel) {
            kind = PlaceholderKind::DanglingLink;
        }
    } else if kind == PlaceholderKind::Library && !run.is_watched && callers.any_installs() {
        shared.note(ShardNote::UninstallableLibrary)?;
        bail!("a shard must not install {}; build a wheel instead", call.product().display());
    }
    shared.note(ShardNote::PlaceholderLink)?;
    run.placeholders(shared).write(call, kind, true)?;
    Ok(Some(ExitStatus::default()))
}

/// Notes whether Python is among a call's callers. Without a watcher, it also notes the directories that the callers
/// run in or name, since they may copy a placeholder there.
fn note_callers(run: &ShardRun, shared: &SharedDir, callers: &BuildCallers) -> Result<()> {
    let Some(nearest) = callers.nearest() else { return note_places(run, shared, callers) };
    shared.once(ShardFact::CallerNoted(nearest.process.number()), || {
        if callers.0.iter().any(Caller::is_python) {
            shared.note(ShardNote::UnderPython)?;
        }
        note_places(run, shared, callers)
    })
}

fn note_places(run: &ShardRun, shared: &SharedDir, callers: &BuildCallers) -> Result<()> {
    if run.is_watched {
        return Ok(());
    }
    for pid in callers.0.iter().map(|caller| caller.process.pid) {
        for place in places::named_by(&pid.working_dir().unwrap_or_default(), &pid.arguments()) {
            shared.note(ShardNote::Place(RawPath(place)))?;
        }
    }
    Ok(())
}

/// pip and uv call a backend's `build_wheel` in a process of its own, which has that name among its arguments.
fn builds_a_wheel(caller: &Caller) -> bool {
    caller.process.pid.arguments().iter().any(|word| word.to_string_lossy().contains("build_wheel"))
}
