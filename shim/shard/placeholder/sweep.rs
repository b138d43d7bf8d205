//! Cleaning up after a shard. A *spoilt* file is removed if it is new, and otherwise put back as it was.
//!
//! A file that the build has written is spoilt if it:
//!
//! - is a placeholder, or one of the shard's own objects;
//! - contains a placeholder, also within tar, gzip, zstd or zip, or is a symbolic link to a spoilt file;
//! - was written from a placeholder, directly or through pipes and other files, and is not readable text;
//! - was packed after the first placeholder, in a format that ramjob cannot read.
//!
//! Any other file stays as the build left it, except that some removed files come back: see [`lost_files`].
//!
//! Without a watcher, the journal has only the compilers' outputs. Other spoilt files are then looked for in the
//! directories that the build's commands ran in or named. One that was there before cannot be put back, so it fails
//! the shard.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use platform::files::{self, FileId};

use super::incomplete::Incomplete;
use super::journal::{self, FileChange, Journal};
use super::mark;
use super::search::{self, Finding};
use crate::console::some;
use crate::project::{CMAKE_CACHE, CmakeCache};
use crate::shard::shared::ShardNotes;

/// What a sweep has learnt about the build.
pub struct Swept {
    /// Whether the build had copied or packed a placeholder, other than into a static library.
    pub was_copied: bool,
}

/// Cleans up when a shard's command has ended. `has_stopped` says that the command has failed before its end.
pub fn after_shard(
    incomplete: &Incomplete<'_>,
    journal: &Journal,
    notes: &ShardNotes,
    has_stopped: bool,
) -> Result<Swept> {
    let (run_mark, changes) = (incomplete.placeholders.mark(), journal.changes());
    let outputs: BTreeSet<_> = notes.outputs.iter().map(|path| journal::name_for(path)).collect();
    let first_placeholder = incomplete.placeholders.first_written();
    let is_late = |time: SystemTime| first_placeholder.is_some_and(|first| time >= first);
    let has_spoilt_content = |path: &Path| {
        // A packer may give its output the date of its input, so the time of the last change of status is used.
        let is_new = || path.symlink_metadata().is_ok_and(|metadata| is_late(files::changed_at(&metadata)));
        match first_placeholder.map_or(Finding::Clean, |_| search::in_file(path, run_mark)) {
            Finding::Marked => true,
            Finding::Sealed => changes.contains_key(path) && is_new(),
            Finding::Clean => path.is_file() && !path.is_symlink() && incomplete.has_incomplete_member(path),
        }
    };
    // The journal lacks the files that were written unseen, and those in a directory that has been renamed.
    let mut spoilt = recent_files(&notes.places, incomplete);
    spoilt.extend(changes.keys().cloned());
    spoilt.retain(|path| has_spoilt_content(path));
    let was_copied = spoilt.iter().any(|path| {
        path.extension().is_none_or(|extension| extension != "a" && extension != "lib")
            && !outputs.contains(path)
    });
    let is_a_build_dir = |dir: &Path| outputs.iter().any(|output| output.starts_with(dir));
    let dirs: BTreeSet<_> = spoilt.iter().filter_map(|path| path.parent()).collect();
    let install_dirs: Vec<_> =
        dirs.into_iter().filter(|dir| !is_a_build_dir(dir)).map(Path::to_owned).collect();

    let derived = journal.derived();
    // A wheel that was refused its placeholder has no mark, and may look complete.
    let refused_wheels = notes.refused_wheels.iter().filter(|&wheel| changes.contains_key(wheel));
    spoilt.extend(derived.iter().chain(&outputs).chain(refused_wheels).cloned());
    let leads_to_spoilt = |path: &&PathBuf| files::resolve(path).is_ok_and(|file| spoilt.contains(&file));
    let links: Vec<_> = changes.keys().filter(leads_to_spoilt).cloned().collect();
    spoilt.extend(links);
    spoilt.extend(lost_files(&changes, incomplete.began, &install_dirs, |change| {
        is_late(change.at) && (has_stopped || journal.had_a_product(change))
    }));

    let (mut stuck, mut overwritten) = (Vec::new(), Vec::new());
    // Putting a file back restores its other hard links too, so the files outside the journal come last.
    let (journalled, others): (Vec<_>, Vec<_>) = spoilt.iter().partition(|&path| changes.contains_key(path));
    for path in journalled.into_iter().chain(others) {
        let was_there_before = || {
            let created = path.symlink_metadata().and_then(|metadata| metadata.created());
            created.is_ok_and(|created| created < incomplete.began)
        };
        let cleaned = match changes.get(path) {
            Some(change) => journal.undo(change, run_mark),
            None if outputs.contains(path) => journal::remove(path),
            None if was_there_before() => {
                if has_spoilt_content(path) {
                    overwritten.push(path.display());
                }
                Ok(())
            }
            None if derived.contains(path) || has_spoilt_content(path) => journal::remove(path),
            None => Ok(()),
        };
        if let Err(error) = cleaned {
            stuck.push(format!("{} ({error})", path.display()));
        }
        // An output that has been put back was out of date, although ninja's log now says that it has been rebuilt.
        if outputs.contains(path) {
            mark::backdate(path);
        }
    }
    ensure!(stuck.is_empty(), "cannot clear up what this shard left incomplete: {}", some(stuck));
    journal.end();
    ensure!(
        overwritten.is_empty(),
        "the build has written placeholders into {}, which ramjob could not protect, since it did not see that \
         happen (shard_watch); build or install that again, and give the shard a command that only builds",
        some(overwritten)
    );
    Ok(Swept { was_copied })
}

/// The files from before the shard `began` that the build has removed, and that must come back. The build may have
/// removed them to make room for files that it never got to, or that the sweep takes away.
///
/// That is assumed in the `install_dirs`, where a placeholder was installed. Elsewhere `was_to_be_replaced` decides: it
/// is true for a file that went after the first placeholder, unless the file is text and the build got to its end.
fn lost_files(
    changes: &BTreeMap<PathBuf, FileChange>,
    began: SystemTime,
    install_dirs: &[PathBuf],
    was_to_be_replaced: impl Fn(&FileChange) -> bool,
) -> Vec<PathBuf> {
    let lost = changes.iter().filter(|(path, change)| {
        path.symlink_metadata().is_err()
            && change.had_a_file_before(began)
            && (install_dirs.iter().any(|dir| path.starts_with(dir)) || was_to_be_replaced(change))
    });
    lost.map(|(path, _)| path.clone()).collect()
}

/// Cleans up after a shard that was killed, if `journal` is still open. The files may have been built again since the
/// kill. So only those that contain the run's mark are touched, and those that the caller lists as `derived`.
pub fn after_kill(journal: &Journal, derived: &BTreeSet<PathBuf>) -> Result<()> {
    let Some(run) = journal.open_run()? else { return Ok(()) };
    let (run_mark, changes) = (mark::of_run(&run), journal.changes());
    let is_spoilt =
        |path: &Path| derived.contains(path) || search::in_file(path, &run_mark) == Finding::Marked;
    let spoilt: Vec<_> = changes
        .values()
        .filter(|change| {
            is_spoilt(&change.path) || files::resolve(&*change.path).is_ok_and(|file| is_spoilt(&file))
        })
        .collect();
    let mut stuck = Vec::new();
    for change in spoilt {
        // The shard's notes are gone, so only the date shows that the file is a compiler's output.
        let is_an_output = fs::metadata(&*change.path).is_ok_and(|metadata| mark::has_date(&metadata));
        if let Err(error) = journal.undo(change, &run_mark) {
            stuck.push(format!("{} ({error})", change.path.display()));
        }
        if is_an_output {
            mark::backdate(&change.path);
        }
    }
    ensure!(stuck.is_empty(), "cannot clear up what a killed shard left incomplete: {}", some(stuck));
    journal.end();
    Ok(())
}

/// The files that have changed during the shard, under the `places` and wherever a CMake tree among them installs.
fn recent_files(places: &BTreeSet<PathBuf>, incomplete: &Incomplete<'_>) -> BTreeSet<PathBuf> {
    let mut pending: Vec<_> = places.iter().flat_map(files::resolve).collect();
    let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if !metadata.is_dir() {
            pending.extend(installed_by(&path));
            if incomplete.is_recent(&metadata) {
                found.insert(path);
            }
        } else if !is_off_limits(&path, incomplete.shared)
            && FileId::at(&path).is_some_and(|id| seen.insert(id))
        {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    found
}

/// Where CMake installs, if `file` is CMake's cache or its list of installed files.
fn installed_by(file: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = if file.ends_with(CMAKE_CACHE) {
        let cache = file.parent().and_then(CmakeCache::of_tree);
        cache.iter().filter_map(|cache| cache.get("CMAKE_INSTALL_PREFIX")).map(PathBuf::from).collect()
    } else if file.ends_with("install_manifest.txt") {
        fs::read_to_string(file).unwrap_or_default().lines().map(PathBuf::from).collect()
    } else {
        Vec::new()
    };
    // A list that names itself must not be read for ever.
    paths.retain(|path| path.file_name() != file.file_name());
    paths
}

/// Whether `dir` is not to be searched. A command often has `/` as an argument, but builds do not write to the
/// system's directories.
fn is_off_limits(dir: &Path, shared: &Path) -> bool {
    dir.ends_with(".git") || dir == shared || files::is_system_dir(dir)
}
