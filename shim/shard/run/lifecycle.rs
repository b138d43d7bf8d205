//! The supervisor's part in a shard: setting the shard up, cleaning up after it, judging it, and writing its manifest.
//!
//! A shard's command often fails although the shard has done its job: pip, for one, cannot pack a wheel of
//! placeholders. Such a shard succeeds if its own compiles did, and if no compile can be left. After any other failure
//! a shard writes no manifest.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::model::{RawPath, digest};
use jobserver_broker::store::Profile;
use platform::exit;
use platform::process::Process;

use super::shard_run::ShardRun;
use super::{owner, remainder, watcher};
use crate::compress::places;
use crate::console::{say, some};
use crate::report::log_files::LOG_COPY;
use crate::shard::placeholder::{Journal, sweep};
use crate::shard::plan::{Filter, Globs, ShardId};
use crate::shard::shared::{ShardNote, ShardNotes, SharedDir};
use crate::shard::store::{Ccache, Manifest, ManifestHeader, delivery, manifest};

/// Variables that name a directory into which a build installs or packs.
const DESTINATIONS: [&str; 3] = ["PIP_WHEEL_DIR", "DESTDIR", "CMAKE_INSTALL_PREFIX"];

pub struct ShardSetup<'a> {
    pub shard: ShardId,
    pub filter: Filter,
    pub globs: Globs,
    pub profile: &'a Profile,
    pub shard_dir: &'a Path,
    pub command: &'a [OsString],
    /// The setting `shard_watch`. `None` means to watch where the system allows it.
    pub watch: Option<bool>,
}

/// Prepares the shard's folder, plan and journal, and starts watching the build's files.
pub fn begin(shared: &SharedDir, setup: ShardSetup<'_>, ccache: Ccache) -> Result<ShardRun> {
    let ShardSetup { shard, filter, globs, profile, shard_dir, command, watch } = setup;
    let selection = globs.compile()?;
    let folder = empty_folder(shard_dir, shard)?;
    let (began, supervisor) = (shared.create()?, Process::current());
    let plan = owner::share_plans(shared, shard.count, profile, &selection)?;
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
    // Storing a receipt shows broken storage now, and not after hours of compiling.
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
    // Only the watcher can tell later whether these programs have run.
    if run.is_watched {
        for builder in remainder::builders_in(command) {
            shared.note(ShardNote::ExpectedBuilder(builder))?;
        }
    }
    // These places are searched even with a watcher, which misses the writes of outside daemons such as Docker's.
    let destinations = DESTINATIONS.into_iter().filter_map(env::var_os).map(PathBuf::from);
    for place in places::named_by(&env::current_dir()?, command).into_iter().chain(destinations) {
        shared.note(ShardNote::Place(RawPath(place)))?;
    }
    Ok(run)
}

/// Makes the shard's folder, and returns its path. What an earlier run of the same shard has left there is removed,
/// and if that run was killed, its placeholders are removed from the build tree too.
fn empty_folder(shard_dir: &Path, shard: ShardId) -> Result<PathBuf> {
    let folder = delivery::folder_of(shard_dir, shard);
    let (manifest_file, objects) = (folder.join(manifest::FILE_NAME), folder.join(delivery::OBJECTS));
    ensure!(
        !manifest::is_newer(&manifest_file),
        "a newer ramjob wrote {}; choose another --shard-dir",
        manifest_file.display()
    );
    sweep::after_kill(&Journal::of(&folder), &BTreeSet::new())?;
    // All are usually absent. A folder that cannot be written to fails just below.
    let _ = fs::remove_file(manifest_file);
    let _ = fs::remove_file(folder.join(LOG_COPY));
    let _ = fs::remove_dir_all(&objects);
    fs::create_dir_all(objects).with_context(|| format!("--shard-dir {}", shard_dir.display()))?;
    Ok(folder)
}

/// Cleans up after the build's command, which has ended with `status`. Returns the shard's own exit status.
pub fn settle(shared: &SharedDir, run: &ShardRun, status: ExitStatus) -> Result<ExitStatus> {
    let notes = shared.notes();
    let swept = sweep::after_shard(&run.incomplete(shared), &run.journal(), &notes, !status.success())?;
    if !notes.unprivileged.is_empty() {
        say(format_args!(
            "{} ran without privileges, since ramjob watches a shard's files; run it before the shard, or set \
             shard_watch to false",
            some(&notes.unprivileged)
        ));
    }
    ensure!(
        notes.refused_changes.is_empty(),
        "the build was kept from changing files that could not have been put back: {}; free some space, or set \
         shard_watch to false",
        some(&notes.refused_changes)
    );
    let failed = format!("shard {} failed, and wrote no manifest", run.header.shard);
    // A script may handle a signal and still finish its build, so only known work counts against a status of 0.
    if notes.was_interrupted && (!status.success() || notes.has_work_left()) {
        say(format_args!("{failed}: it was interrupted"));
        return Ok(if status.success() { exit::with_code(1) } else { status });
    }
    if status.success() {
        return Ok(status);
    }
    if exit::is_abnormal(status)
        || notes.has_work_left()
        || !has_stopped_at_a_placeholder(&notes, swept.was_copied)
    {
        say(failed);
        return Ok(status);
    }
    if let Some(builder) =
        notes.expected_builders.iter().find(|&builder| !notes.programs_run.contains(builder))
    {
        say(format_args!(
            "{failed}: the build stopped at a placeholder before it ran {builder}, which may have more to compile; \
             shard each of the command's builds by itself"
        ));
        return Ok(status);
    }
    say("the build stopped where it needs the other shards' files, which is no failure of a shard");
    Ok(ExitStatus::default())
}

/// Whether a placeholder explains why the command has failed. `was_copied` says that the build has copied or packed
/// a placeholder.
fn has_stopped_at_a_placeholder(notes: &ShardNotes, was_copied: bool) -> bool {
    if notes.has_uninstallable_library || !notes.refused_wheels.is_empty() {
        return true;
    }
    // A placeholder can break a link that bypasses the shims, an installer that edits the placeholder, or a Python
    // tool that loads it.
    let may_have_met_one = !notes.has_placeholder_link || was_copied || notes.is_under_python;
    // A hand-written makefile lists no compiles, so only the sources on disk can show that none is left.
    let has_met_all_sources =
        || env::current_dir().is_ok_and(|start| remainder::has_met_all(&start, &notes.source_paths));
    notes.is_listed && may_have_met_one || was_copied && has_met_all_sources()
}

/// Writes the profile and the manifest of a shard that has succeeded. `bypassing` has the sources that the supervisor
/// saw being compiled without a shim.
pub fn finish(shared: &SharedDir, run: &ShardRun, measured: &Profile, bypassing: &[String]) -> Result<()> {
    let (shard, notes) = (run.header.shard, shared.notes());
    if !notes.unshardable.is_empty() {
        say(format_args!(
            "these cannot be sharded, so every shard compiles them: {}",
            some(&notes.unshardable)
        ));
    }
    let sources: Vec<_> = notes.source_names.iter().map(String::as_str).collect();
    let unseen: BTreeSet<_> = notes.unmet_sources().chain(bypassing).collect();
    ensure!(
        !sources.is_empty() || run.header.filter == Filter::Source && unseen.is_empty(),
        "shard {shard} is empty: it met no compile to shard. A compile that bypasses the shims cannot be sharded, and \
         one that is up to date does not run; start from a clean build"
    );
    if !unseen.is_empty() {
        say(format_args!(
            "these bypass the shims or were up to date, and so cannot be sharded: {}",
            some(unseen)
        ));
    }

    measured.write(run.folder.join(delivery::PROFILE))?;
    let units = notes.sharded.into_iter().collect();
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
    run.header.globs.check_against(&sources)?;
    ensure!(
        !manifest.units.is_empty() || sources.is_empty(),
        "shard_include and shard_exclude leave no file to shard"
    );
    Ok(())
}
