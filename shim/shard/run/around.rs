//! `--shard M/N` around the build: setting the shard up, sweeping up after it, and judging it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{RawPath, digest};
use jobserver_broker::store::Profile;
use platform::process::Process;

use super::watcher::{PROGRAMS, REFUSALS, UNPACKED, UNPRIVILEGED};
use super::within::{
    DONE, DUE, DueCompile, LINKS, LISTED, PLACES, PLAN, RUN, SHARDED, SOURCE_PATHS, SOURCES, STARTED,
    ShardRun, UNDER_PYTHON, UNDIVIDED, UNNAMED_PLAN,
};
use super::{remainder, watcher};
use crate::compress::places;
use crate::console::{say, some};
use crate::context::SharedList;
use crate::shard::placeholder::{Journal, OUTPUTS, PlaceholderKind, sweep};
use crate::shard::plan::{Filter, Globs, ShardId, Split};
use crate::shard::store::{Ccache, Manifest, ManifestHeader, delivery, manifest};

/// The build tools and compilers that the shard's command is certain to run, unless it stops early.
const BUILDERS: SharedList<String> = SharedList::new("builders");

pub struct ShardSetup<'a> {
    pub shard: ShardId,
    pub filter: Filter,
    pub globs: Globs,
    pub profile: &'a Profile,
    pub shard_dir: &'a Path,
    pub command: &'a [OsString],
    /// The setting `shard_watch`.
    pub watch: Option<bool>,
}

/// What was seen of the build.
pub struct ShardOutcome {
    pub measured: Profile,
    pub bypassing: Vec<String>,
}

pub fn begin(shared: &Path, setup: ShardSetup<'_>, ccache: Ccache) -> Result<()> {
    let ShardSetup { shard, filter, globs, profile, shard_dir, command, watch } = setup;
    let selection = globs.compile()?;
    let plan = Split::new(shard.count, profile, &selection);
    let folder = delivery::folder_of(shard_dir, shard);
    let earlier = folder.join(manifest::FILE_NAME);
    ensure!(
        !manifest::is_newer(&earlier),
        "a newer ramjob wrote {}; choose another --shard-dir",
        earlier.display()
    );
    sweep::after_kill(&Journal::of(&folder), &BTreeSet::new())?;
    let _ = fs::remove_file(earlier);
    let _ = fs::remove_dir_all(folder.join(delivery::OBJECTS));
    fs::create_dir_all(folder.join(delivery::OBJECTS))
        .with_context(|| format!("--shard-dir {}", shard_dir.display()))?;

    let (began, supervisor) = (super::create(shared)?, Process::current());
    let header = ManifestHeader {
        shard,
        run: digest::hex([format!("{shard} {began:?} {supervisor:?} {}", shared.display())]),
        plan: if filter == Filter::Shim { plan.digest() } else { String::new() },
        filter,
        globs,
        ccache: ccache.version.clone(),
        remote: ccache.remote.is_some(),
        proof: manifest::PROOF,
    };
    let is_watched = watch != Some(false);
    let mut run = ShardRun { header, began, supervisor, ccache, folder: RawPath(folder), is_watched };
    PLAN.put(shared, "", &plan)?;
    for package in profile.packages() {
        PLAN.put(shared, package, &Split::new(shard.count, &profile.of_package(Some(package)), &selection))?;
    }
    UNNAMED_PLAN.put(shared, "", &Split::new(shard.count, &profile.of_package(None), &selection))?;
    // Storage that does not work must show before hours of compiling.
    run.store(shared).put(&run.header.run, "unit.c".as_ref(), b"receipt")?;
    run.journal().begin(&run.header.run)?;
    if run.is_watched
        && let Err(error) = watcher::start(shared, &run)
    {
        let problem = format!("cannot watch which files the build uses: {error}");
        if watch == Some(true) {
            run.journal().end();
            bail!("{problem}; unset shard_watch to shard without");
        }
        say(format_args!("{problem}. Keep installing and packing out of the shard's command"));
        run.is_watched = false;
    }
    if run.is_watched {
        remainder::builders_in(command).iter().try_for_each(|builder| BUILDERS.add(shared, builder))?;
    }
    // Even a watcher misses some writes, such as those of Docker's daemon.
    let named = ["PIP_WHEEL_DIR", "DESTDIR", "CMAKE_INSTALL_PREFIX"].into_iter().filter_map(env::var_os);
    for place in places::named_by(&env::current_dir()?, command).into_iter().chain(named.map(PathBuf::from)) {
        PLACES.add(shared, &RawPath(place))?;
    }
    RUN.put(shared, "", &run)
}

/// Clears up after the build's command, which has ended with `status`. Returns the shard's own status.
pub fn settle(shared: &Path, run: &ShardRun, status: ExitStatus) -> Result<ExitStatus> {
    let places = Vec::from_iter(paths(PLACES, shared));
    let swept = sweep::after_shard(
        &run.incomplete(shared),
        &run.journal(),
        &places,
        &paths(UNPACKED, shared),
        !status.success(),
    )?;
    let unprivileged: BTreeSet<_> = UNPRIVILEGED.read(shared).into_iter().collect();
    if !unprivileged.is_empty() {
        say(format_args!(
            "{} ran without privileges, since ramjob watches a shard's files; run it before the shard, or set \
             shard_watch to false",
            some(unprivileged)
        ));
    }
    let refusals: BTreeSet<_> = REFUSALS.read(shared).into_iter().collect();
    ensure!(
        refusals.is_empty(),
        "the build was kept from changing files that could not have been put back: {}; free some space, or set \
         shard_watch to false",
        some(refusals)
    );
    if status.success() {
        return Ok(status);
    }
    if !stopped_for_want_of_others(shared, status, swept.was_copied) || !undone(shared).is_empty() {
        say(format_args!("shard {} failed, and wrote no manifest", run.header.shard));
        return Ok(status);
    }
    let programs = PROGRAMS.read(shared);
    if let Some(builder) = BUILDERS.read(shared).into_iter().find(|builder| !programs.contains(builder)) {
        say(format_args!(
            "shard {} failed, and wrote no manifest: the build stopped at a placeholder before it ran {builder}, which \
             may have more to compile; shard each of the command's builds by itself",
            run.header.shard
        ));
        return Ok(status);
    }
    say(format_args!(
        "the build stopped where it needs the other shards' files, which is no failure of a shard"
    ));
    Ok(ExitStatus::default())
}

/// The sources that a build tool has listed for this shard, and then not compiled through a shim.
fn undone(shared: &Path) -> Vec<String> {
    let (outputs, due): (_, Vec<DueCompile>) = (paths(OUTPUTS, shared), DUE.read(shared));
    due.into_iter()
        .filter(|due| due.is_certain && !outputs.contains(&*due.output))
        .map(|due| due.source)
        .collect()
}

/// Writes the manifest of a shard that has succeeded.
pub fn finish(shared: &Path, run: &ShardRun, outcome: &ShardOutcome) -> Result<()> {
    let shard = run.header.shard;
    let undivided: BTreeSet<_> = UNDIVIDED.read(shared).into_iter().collect();
    if !undivided.is_empty() {
        say(format_args!("these cannot be sharded, so every shard compiles them: {}", some(undivided)));
    }
    let units: Vec<_> = SHARDED.read(shared).into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    let sources: Vec<String> = SOURCES.read(shared);
    let unseen: BTreeSet<_> = undone(shared).into_iter().chain(outcome.bypassing.iter().cloned()).collect();
    ensure!(
        !sources.is_empty() || run.header.filter == Filter::Source && unseen.is_empty(),
        "shard {shard} is empty: it met no compile to shard. A compile that bypasses the shims cannot be sharded, and one that is up to date does not run; start from a clean build"
    );
    if !unseen.is_empty() {
        say(format_args!(
            "these bypass the shims or were up to date, and so cannot be sharded: {}",
            some(unseen)
        ));
    }

    outcome.measured.write(run.folder.join(delivery::PROFILE))?;
    let manifest = Manifest { header: run.header.clone(), units, files: delivery::artifacts(&run.folder)? };
    manifest.write(&run.folder.join(manifest::FILE_NAME))?;
    let stored = manifest.units.iter().filter(|unit| unit.parcel.is_some()).count();
    say(format_args!(
        "shard {shard} compiled {stored} of {} sharded files, and wrote {}",
        manifest.units.len(),
        run.folder.display()
    ));
    if let Some(why) = manifest.units.iter().find_map(|unit| unit.obstacle.as_ref()) {
        let hindered = manifest.units.iter().filter(|unit| unit.obstacle.is_some());
        say(format_args!(
            "left for --assemble to compile: {}: {why}",
            some(hindered.map(|unit| &unit.key.source))
        ));
    }
    run.header.globs.check_against(&sources.iter().map(String::as_str).collect::<Vec<_>>())?;
    ensure!(
        !manifest.units.is_empty() || sources.is_empty(),
        "shard_include and shard_exclude leave no file to shard"
    );
    Ok(())
}

/// Whether a failed command is what placeholders bring about, rather than a fault of the build.
fn stopped_for_want_of_others(shared: &Path, status: ExitStatus, was_copied: bool) -> bool {
    let [started, done] = [STARTED, DONE].map(|list| paths(list, shared));
    if platform::exit::is_abnormal(status) || started != done {
        return false;
    }
    let links: Vec<PlaceholderKind> = LINKS.read(shared);
    let is_listed = !LISTED.read(shared).is_empty();
    // A placeholder can break a link that bypasses the shims, an installer that edits it, or a Python tool
    // that loads it.
    let met_a_placeholder = links.is_empty() || was_copied || UNDER_PYTHON.read(shared).contains(&true);
    links.contains(&PlaceholderKind::DanglingLink)
        || !UNPACKED.read(shared).is_empty()
        || is_listed && met_a_placeholder
        || was_copied
            && env::current_dir()
                .is_ok_and(|start| remainder::has_met_all(&start, &paths(SOURCE_PATHS, shared)))
}

fn paths(list: SharedList<RawPath>, shared: &Path) -> BTreeSet<PathBuf> {
    list.read(shared).into_iter().map(|path| path.0).collect()
}
