//! `--shard M/N` within the build: compiling this shard's files, and standing in for the rest.

use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Result, bail};
use jobserver_broker::model::RawPath;
use platform::conventions::HAS_SYMLINKS;
use platform::process::Process;
use serde::{Deserialize, Serialize};

use super::probe;
use crate::compilers::{CompilerCall, Role};
use crate::compress::places;
use crate::context::{BuildCallers, Caller, SharedList, SharedMap};
use crate::shard::placeholder::{Incomplete, Journal, PlaceholderKind, Placeholders, linkage};
use crate::shard::plan::{Filter, ListedCompile, Selection, SourceTree, Split, listing};
use crate::shard::store::{Ccache, ManifestHeader, ObjectStore, ShardCompile, ShardedUnit, delivery};
use crate::task;

pub const RUN: SharedMap<ShardRun> = SharedMap::new("run");
/// By package: the plan from its part of the profile. That from the whole is for a build that names no package.
pub const PLAN: SharedMap<Split> = SharedMap::new("plan");
/// For any other package: the plan from the measurements that name none.
pub const UNNAMED_PLAN: SharedMap<Split> = SharedMap::new("unnamed-plan");
/// By object: the shard that a listed compile belongs to.
const OWNER: SharedMap<u32> = SharedMap::new("owner");
/// By process: the callers whose directories have been added to `PLACES`.
const CALLER: SharedMap<()> = SharedMap::new("caller");
/// By ninja process or database: the lists of compiles that have been divided.
const DIVIDED: SharedMap<()> = SharedMap::new("divided");

/// Every source that could be sharded, whether or not the globs select it.
pub const SOURCES: SharedList<String> = SharedList::new("sources");
/// The same, by their full paths.
pub const SOURCE_PATHS: SharedList<RawPath> = SharedList::new("source-paths");
pub const SHARDED: SharedList<ShardedUnit> = SharedList::new("sharded");
/// The compiles that every shard has to run.
pub const UNDIVIDED: SharedList<String> = SharedList::new("undivided");
/// Not empty once a build tool has listed its compiles.
pub const LISTED: SharedList<bool> = SharedList::new("listed");
pub const DUE: SharedList<DueCompile> = SharedList::new("due");
/// The real compiles that this shard has begun, and those that it has finished.
pub const STARTED: SharedList<RawPath> = SharedList::new("started");
pub const DONE: SharedList<RawPath> = SharedList::new("done");
/// Where to look for copies of placeholders that are not in the journal.
pub const PLACES: SharedList<RawPath> = SharedList::new("places");
/// What kind of placeholder each link got.
pub const LINKS: SharedList<PlaceholderKind> = SharedList::new("links");
/// For each caller, whether a Python was above it.
pub const UNDER_PYTHON: SharedList<bool> = SharedList::new("under-python");

/// One `ramjob run --shard M/N`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShardRun {
    pub header: ManifestHeader,
    pub began: SystemTime,
    pub supervisor: Process,
    pub ccache: Ccache,
    /// This shard's folder in the shard directory.
    pub folder: RawPath,
    /// Whether the supervisor sees which files the build reads and writes.
    pub is_watched: bool,
}

/// A compile that a build tool has listed, and that the plan gives to this shard.
#[derive(Serialize, Deserialize)]
pub struct DueCompile {
    pub source: String,
    pub output: RawPath,
    /// ninja lists what it will build, while CMake's database also holds targets that nobody asked for.
    pub is_certain: bool,
}

impl ShardRun {
    pub fn load(shared: &Path) -> Option<Self> {
        RUN.get(shared, "")
    }

    pub fn placeholders<'a>(&self, shared: &'a Path) -> Placeholders<'a> {
        Placeholders::new(shared, &self.header.run, (!self.is_watched).then(|| self.journal()))
    }

    pub fn journal(&self) -> Journal {
        Journal::of(&self.folder)
    }

    pub fn incomplete<'a>(&self, shared: &'a Path) -> Incomplete<'a> {
        Incomplete { placeholders: self.placeholders(shared), shared, began: self.began }
    }

    pub fn store<'a>(&'a self, shared: &'a Path) -> ObjectStore<'a> {
        ObjectStore { ccache: &self.ccache, folder: self.folder.join(delivery::OBJECTS), scratch: shared }
    }

    /// Gives the compiler's status, or nothing if a placeholder has answered.
    pub fn compile(&self, compile: &ShardCompile<'_>, callers: &BuildCallers) -> Result<Option<ExitStatus>> {
        let ShardCompile { call, shared, unit, source, .. } = *compile;
        let selection = self.header.globs.compile()?;
        SOURCES.add(shared, &unit.source)?;
        SOURCE_PATHS.add(shared, &RawPath(source.to_owned()))?;
        self.note_places(shared, callers)?;
        if selection.has(&unit.source) {
            let portable = compile.portable();
            let obstacle = portable.obstacle(self.is_watched);
            let mut sharded = ShardedUnit {
                key: portable.key.clone(),
                owner: self.owner(compile, callers, &selection)?,
                parcel: None,
                obstacle,
            };
            log::debug!("{}: belongs to shard {}", unit.source, sharded.owner);
            let is_selected = self.header.filter == Filter::Source;
            if sharded.owner == self.header.shard.index && sharded.obstacle.is_none() {
                // It is swept too, so that the next shard in this tree meets every file again.
                self.placeholders(shared).claim(&call.product())?;
                STARTED.add(shared, &RawPath(call.product()))?;
                let compiled = compile.run(self.is_watched)?;
                if !compiled.status.success() {
                    return Ok(Some(compiled.status));
                }
                match compile.hand_over(&portable, &compiled, &self.store(shared))? {
                    Ok(parcel) => sharded.parcel = Some(parcel),
                    Err(obstacle) => sharded.obstacle = Some(obstacle),
                }
                if is_selected {
                    self.incomplete(shared).note_selected(&call.product())?;
                }
                SHARDED.add(shared, &sharded)?;
                DONE.add(shared, &RawPath(call.product()))?;
                return Ok(Some(compiled.status));
            }
            SHARDED.add(shared, &sharded)?;
        }
        if probe::might_be_a_failing_probe(call, source, callers) {
            return task::run(compile.session, call).map(Some);
        }
        self.placeholders(shared).write(call, PlaceholderKind::Object, false)?;
        compile.write_depfile(&[source.to_owned()])?;
        Ok(None)
    }

    /// Handles any call that does not make one object from one source. Returns whether
    /// a placeholder has answered it.
    pub fn other(&self, shared: &Path, call: &CompilerCall, callers: &BuildCallers) -> Result<bool> {
        if call.has(Role::Object) || call.has(Role::OtherCode) {
            let mut shardable = call.sources.iter().filter(|source| listing::is_shardable(source));
            return shardable
                .try_for_each(|source| {
                    UNDIVIDED.add(shared, &format!("{} (not one object)", source.display()))
                })
                .map(|()| false);
        }
        let (incomplete, mut is_incomplete) = (self.incomplete(shared), false);
        linkage::rewrite(call, |input| {
            is_incomplete = is_incomplete || incomplete.is(input);
            None
        });
        if !is_incomplete {
            return Ok(false);
        }
        self.note_places(shared, callers)?;
        let mut kind = linkage::kind(call);
        let is_pythons = HAS_SYMLINKS && callers.nearest().is_some_and(|caller| caller.is_python());
        if kind == PlaceholderKind::Library && is_pythons {
            // A setup.py may go on to strip or copy its extension, and needs a real file for that. The watcher then
            // stops it at the wheel. An install that packs no wheel, such as an editable one, must be stopped here.
            LINKS.add(shared, &PlaceholderKind::DanglingLink)?;
            if !self.is_watched || callers.any_installs() && !callers.0.iter().any(builds_a_wheel) {
                kind = PlaceholderKind::DanglingLink;
            }
        } else if kind == PlaceholderKind::Library && !self.is_watched && callers.any_installs() {
            LINKS.add(shared, &PlaceholderKind::DanglingLink)?;
            bail!("a shard must not install {}; build a wheel instead", call.product().display());
        }
        LINKS.add(shared, &kind)?;
        self.placeholders(shared).write(call, kind, true).map(|()| true)
    }

    fn note_places(&self, shared: &Path, callers: &BuildCallers) -> Result<()> {
        let of_caller = |it: &Caller| {
            places::named_by(&it.process.pid.working_dir().unwrap_or_default(), &it.process.pid.arguments())
        };
        let unwatched = || callers.0.iter().filter(|_| !self.is_watched);
        let note =
            || unwatched().flat_map(of_caller).try_for_each(|place| PLACES.add(shared, &RawPath(place)));
        let Some(caller) = callers.nearest() else { return note() };
        CALLER.once(shared, caller.process.number().to_string(), || {
            UNDER_PYTHON.add(shared, &callers.0.iter().any(Caller::is_python))?;
            note()
        })
    }

    fn owner(
        &self,
        compile: &ShardCompile<'_>,
        callers: &BuildCallers,
        selection: &Selection,
    ) -> Result<u32> {
        if self.header.filter == Filter::Source {
            return Ok(self.header.shard.index);
        }
        let shared = compile.shared;
        // A build that cannot be listed on one machine cannot be on any, and is hashed on all of them.
        if let Some(ninja) = callers.ninja() {
            DIVIDED.once(shared, ninja.process.number().to_string(), || {
                let (folder, words) =
                    (ninja.process.pid.working_dir().unwrap_or_default(), ninja.process.pid.arguments());
                let args = words.get(1..).unwrap_or_default();
                let listed = listing::of_ninja(&ninja.program, &folder, args).unwrap_or_default();
                let start =
                    self.supervisor.pid.working_dir().filter(|_| listing::may_be_a_part(&folder, args));
                let tree = start.and_then(|start| SourceTree::around(&listed, &start, self.began, selection));
                self.divide(compile, &listed, tree.as_ref(), selection, true)
            })?;
        } else if let Some(database) = listing::cmake_database(&compile.call.cwd) {
            DIVIDED.once(shared, &database, || {
                self.divide(
                    compile,
                    &listing::of_database(&database).unwrap_or_default(),
                    None,
                    selection,
                    false,
                )
            })?;
        }
        match OWNER.get(shared, compile.call.product()) {
            Some(owner) => Ok(owner),
            None => Ok(plan(compile)?.owner(compile.unit)),
        }
    }

    fn divide(
        &self,
        compile: &ShardCompile<'_>,
        listed: &[ListedCompile],
        tree: Option<&SourceTree>,
        selection: &Selection,
        is_certain: bool,
    ) -> Result<()> {
        let shared = compile.shared;
        // A list that overlaps an earlier one divides only what is new.
        let new: Vec<_> =
            listed.iter().filter(|it| selection.has(&it.source) && !OWNER.has(shared, &it.output)).collect();
        new.first().map_or(Ok(()), |_| LISTED.add(shared, &true))?;
        for (ListedCompile { source, output, .. }, owner) in new.iter().zip(plan(compile)?.owners(&new, tree))
        {
            OWNER.put(shared, output, &owner)?;
            if owner == self.header.shard.index {
                DUE.add(
                    shared,
                    &DueCompile { source: source.clone(), output: RawPath(output.clone()), is_certain },
                )?;
            }
        }
        Ok(())
    }
}

/// pip and uv call a backend's `build_wheel` in a process of its own.
fn builds_a_wheel(caller: &Caller) -> bool {
    caller.process.pid.arguments().iter().any(|word| word.to_string_lossy().contains("build_wheel"))
}

fn plan(compile: &ShardCompile<'_>) -> Result<Split> {
    let shared = compile.shared;
    let plan =
        PLAN.get(shared, compile.unit.package().unwrap_or_default()).or_else(|| UNNAMED_PLAN.get(shared, ""));
    plan.ok_or_else(|| anyhow::anyhow!("the plan in {} is gone", shared.display()))
}
