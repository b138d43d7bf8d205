//! Clearing up after a shard. Each file that holds a placeholder goes, and what it has replaced comes back.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use platform::files::{self, FileId};

use super::file::{self, OUTPUTS};
use super::incomplete::Incomplete;
use super::journal::{self, Journal};
use super::search::{self, Finding};
use crate::console::some;

/// What a sweep has taken away, beyond what the shard itself wrote.
pub struct Swept {
    /// The build had copied or packed a placeholder, other than into a static library.
    pub was_copied: bool,
}

/// `places` are searched as well as the journal's files, for what was written unseen or has been renamed.
/// `unfinished` are the wheels that were refused a placeholder. They hold no mark, and may look whole.
/// `has_stopped` says that the build did not get to its end.
pub fn after_shard(
    incomplete: &Incomplete<'_>,
    journal: &Journal,
    places: &[PathBuf],
    unfinished: &BTreeSet<PathBuf>,
    has_stopped: bool,
) -> Result<Swept> {
    let (mark, changes) = (incomplete.placeholders.mark(), journal.changes());
    let outputs: BTreeSet<_> =
        OUTPUTS.read(incomplete.shared).iter().map(|path| journal::name_for(path)).collect();
    let first = incomplete.placeholders.first_written();
    let is_late = |time: SystemTime| first.is_some_and(|first| time >= first);
    let is_spoilt = |path: &Path| {
        // A packer may give its output the date of its input.
        let is_new = || path.symlink_metadata().is_ok_and(|facts| is_late(files::changed_at(&facts)));
        match first.map_or(Finding::Clean, |_| search::in_file(path, mark)) {
            Finding::Marked => true,
            Finding::Sealed => changes.contains_key(path) && is_new(),
            Finding::Clean => path.is_file() && !path.is_symlink() && incomplete.is_by_its_parts(path),
        }
    };
    let mut spoilt: BTreeSet<_> = changes.keys().filter(|path| is_spoilt(path)).cloned().collect();
    let unseen = recent_files(places, incomplete).into_iter().filter(|path| !changes.contains_key(path));
    spoilt.extend(unseen.filter(|path| is_spoilt(path)));
    let is_a_copy = |path: &PathBuf| {
        path.extension().is_none_or(|extension| extension != "a" && extension != "lib")
            && !outputs.contains(path)
    };
    let was_copied = spoilt.iter().any(is_a_copy);
    let is_a_build_dir = |folder: &Path| outputs.iter().any(|output| output.starts_with(folder));
    let folders: BTreeSet<_> = spoilt.iter().filter_map(|path| path.parent()).collect();
    let installed_in: Vec<_> =
        folders.into_iter().filter(|folder| !is_a_build_dir(folder)).map(Path::to_owned).collect();
    let derived = journal.derived();
    spoilt.extend(derived.iter().cloned());
    spoilt.extend(
        outputs.iter().chain(unfinished.iter().filter(|&wheel| changes.contains_key(wheel))).cloned(),
    );

    let leads_to_one = |path: &Path| files::resolve(path).is_ok_and(|file| spoilt.contains(&file));
    // The build may have removed files to make room for some that it never came to, or that are taken back now.
    let is_lost = |path: &Path| {
        let change = &changes[path];
        let was_to_be_replaced = || {
            installed_in.iter().any(|folder| path.starts_with(folder))
                || is_late(change.at) && (has_stopped || journal.had_a_product(change))
        };
        path.symlink_metadata().is_err() && change.had_a_file_before(incomplete.began) && was_to_be_replaced()
    };
    let more: Vec<_> = changes.keys().filter(|path| leads_to_one(path) || is_lost(path)).cloned().collect();
    spoilt.extend(more);

    let (mut stuck, mut overwritten) = (Vec::new(), Vec::new());
    // Putting a file back mends its other hard links too, so those come last.
    let (journalled, others): (Vec<_>, Vec<_>) = spoilt.iter().partition(|&path| changes.contains_key(path));
    for path in journalled.into_iter().chain(others) {
        let was_there = || {
            let born = path.symlink_metadata().and_then(|facts| facts.created());
            born.is_ok_and(|born| born < incomplete.began)
        };
        let cleared = match changes.get(path) {
            Some(change) => journal.undo(change, mark),
            None if was_there() && !outputs.contains(path) => {
                overwritten.extend(is_spoilt(path).then(|| path.display()));
                Ok(())
            }
            None if !outputs.contains(path) && !derived.contains(path) && !is_spoilt(path) => Ok(()),
            None => journal::remove(path),
        };
        stuck.extend(cleared.err().map(|error| format!("{} ({error})", path.display())));
        // The build has asked for this file anew, and ninja has noted it as made.
        if outputs.contains(path) && !path.is_symlink() {
            let _ = files::set_modified(path, file::date());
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

/// Clears up after a shard that was killed, if there was one. The files may have been built again since, so only
/// those that plainly hold a placeholder are touched, and the `derived` ones, for which the caller vouches.
pub fn after_kill(journal: &Journal, derived: &BTreeSet<PathBuf>) -> Result<()> {
    let Some(run) = journal.open_run()? else { return Ok(()) };
    let (mark, changes) = (file::mark_of(&run), journal.changes());
    let is_marked = |path: &Path| derived.contains(path) || search::in_file(path, &mark) == Finding::Marked;
    let marked = changes.values().filter(|change| {
        is_marked(&change.path) || files::resolve(&*change.path).is_ok_and(|file| is_marked(&file))
    });
    let mut stuck = Vec::new();
    for change in marked.collect::<Vec<_>>() {
        let is_an_output =
            fs::metadata(&*change.path).and_then(|facts| facts.modified()).ok() == Some(file::date());
        stuck.extend(
            journal.undo(change, &mark).err().map(|error| format!("{} ({error})", change.path.display())),
        );
        if is_an_output && !change.path.is_symlink() {
            let _ = files::set_modified(&change.path, file::date());
        }
    }
    ensure!(stuck.is_empty(), "cannot clear up what a killed shard left incomplete: {}", some(stuck));
    journal.end();
    Ok(())
}

/// The files under the places that have changed during the shard, and those that CMake installs from there.
fn recent_files(places: &[PathBuf], incomplete: &Incomplete<'_>) -> BTreeSet<PathBuf> {
    let mut pending: Vec<_> = places.iter().flat_map(files::resolve).collect();
    let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        let Ok(facts) = path.symlink_metadata() else { continue };
        if !facts.is_dir() {
            pending.extend(installed_by(&path));
            found.extend(incomplete.is_recent(&facts).then_some(path));
        } else if !is_off_limits(&path, incomplete.shared)
            && FileId::at(&path).is_some_and(|id| seen.insert(id))
        {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    found
}

/// Where one of CMake's files says that it installs.
fn installed_by(file: &Path) -> Vec<PathBuf> {
    let prefix = match file.file_name().and_then(|name| name.to_str()) {
        Some("CMakeCache.txt") => "CMAKE_INSTALL_PREFIX:PATH=",
        Some("install_manifest.txt") => "",
        _ => return Vec::new(),
    };
    let text = fs::read_to_string(file).unwrap_or_default();
    let paths = text.lines().filter_map(|line| line.strip_prefix(prefix)).map(PathBuf::from);
    paths.filter(|path| path.file_name() != file.file_name()).collect()
}

/// `/` often appears as an argument, but builds do not write to system directories.
fn is_off_limits(folder: &Path, shared: &Path) -> bool {
    folder.ends_with(".git") || folder == shared || files::is_system_dir(folder)
}
