//! `ramjob clean`, which removes what ramjob has stored in the state directory, and nothing else.
//!
//! The shims stay unless they are asked for, since PATH and build trees may name them. The runtime directory stays,
//! since all state directories share it, and a background job may still load the exec hook from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use jobserver_broker::brokering::Address;
use jobserver_broker::model::Bytes;
use jobserver_broker::store::{StateDir, Statistics, contents, event_log};
use platform::files::name_of;

use super::profile::IMPORTED_COUNTS;
use crate::compress::products::REJECTED;
use crate::console::{count, plain, print, table};
use crate::context::shims::layout;

#[derive(clap::Args)]
pub struct CleanArgs {
    /// Only say what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also remove the shims, which breaks a build tree that has stored their paths
    #[arg(long)]
    shims: bool,
}

/// One kind of thing that ramjob stores.
struct StoredFiles {
    what: &'static str,
    /// Plain files, and folders that belong to ramjob as a whole.
    paths: Vec<PathBuf>,
}

pub fn run(args: CleanArgs) -> Result<ExitCode> {
    let state = StateDir::locate().context("cannot find the state directory; set RAMJOB_STATE_DIR")?;
    if let Err(error) = fs::read_dir(state.path()) {
        let dir = state.path().display();
        ensure!(
            error.kind() == io::ErrorKind::NotFound,
            "cannot read {dir} ({error}); check RAMJOB_STATE_DIR"
        );
    }
    let _lock = (!args.dry_run).then(|| stop_writes(&state));
    let (open_logs, logs): (Vec<_>, Vec<_>) =
        contents::log_files(&state).into_iter().partition(|log| event_log::is_live(log));
    let running = count(open_logs.len(), "running build");
    ensure!(
        !args.shims || args.dry_run || open_logs.is_empty(),
        "--shims: nothing was removed, since {running} may need the shims; see `ramjob status`"
    );

    let (mut unwanted, shims) = (records(&state, logs), shims(&state));
    let keeps_shims = !args.shims && !shims.paths.is_empty();
    unwanted.extend(args.shims.then_some(shims));
    unwanted.retain(|stored| !stored.paths.is_empty());
    let mut text = listing(&state, &unwanted, args.dry_run);
    if !args.dry_run {
        remove(&state, &unwanted, open_logs.is_empty())?;
    }
    if !open_logs.is_empty() {
        text += &format!("Kept the log of {running}. A running build goes on storing what it measures.\n");
    }
    if keeps_shims {
        text += "Kept the shims, since PATH or a build tree may name them. --shims removes them too.\n";
    }
    print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// Has the broker write out the builds that only linger, and then keeps it from writing the statistics until the
/// result is dropped. Without the lock, the worst outcome is that old statistics come back.
fn stop_writes(state: &StateDir) -> Option<fs::File> {
    if let Err(error) = Address::new(state.clone()).and_then(|address| address.end_idle_builds()) {
        log::debug!("clean: no broker has ended its idle builds: {error}");
    }
    event_log::lock_all(state)
        .inspect_err(|error| log::debug!("clean: the logs are not locked: {error}"))
        .ok()
}

/// All that ramjob has recorded about builds.
fn records(state: &StateDir, logs: Vec<PathBuf>) -> Vec<StoredFiles> {
    let file = |wanted: &str| contents::named_in(state.path(), |name| name == wanted);
    let rejected = contents::named_in(&state.path().join(REJECTED), contents::is_digest);
    vec![
        StoredFiles {
            what: "history",
            paths: [contents::history_files(state), file(IMPORTED_COUNTS)].concat(),
        },
        StoredFiles { what: "timings", paths: contents::timings_files(state) },
        StoredFiles { what: "logs", paths: logs },
        StoredFiles { what: "statistics", paths: file(name_of(&Statistics::file(state))) },
        StoredFiles { what: "notes on uncompressed GPU code", paths: rejected },
    ]
}

/// The directories of shims, and the exec hook where that had to go into the state directory.
fn shims(state: &StateDir) -> StoredFiles {
    let is_hook = |name: &str| {
        name.strip_prefix("hook-").and_then(|rest| rest.strip_suffix(".so")).is_some_and(contents::is_digest)
    };
    let entries = fs::read_dir(state.path().join(layout::FOLDER)).into_iter().flatten().flatten();
    let dirs =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
    let dirs = dirs.filter(|dir| contents::is_digest(name_of(dir)));
    StoredFiles {
        what: "shims",
        paths: dirs.chain(contents::named_in(&state.path().join("hook"), is_hook)).collect(),
    }
}

fn listing(state: &StateDir, unwanted: &[StoredFiles], is_dry_run: bool) -> String {
    let dir = plain(&state.path().display().to_string());
    if unwanted.is_empty() {
        return format!("Nothing to remove from {dir}.\n");
    }
    let row = |StoredFiles { what, paths }: &StoredFiles| {
        let sizes: Vec<_> = paths.iter().flat_map(|path| file_sizes(path)).collect();
        let size = match sizes.iter().copied().sum::<Bytes>() {
            size if size < Bytes::mib(10) => format!("{} KiB", size.0.div_ceil(1024)),
            size => size.to_string(),
        };
        [(*what).to_owned(), count(sizes.len(), "file"), size]
    };
    let rows: Vec<_> = unwanted.iter().map(row).collect();
    format!("{} from {dir}:\n{}", if is_dry_run { "Would remove" } else { "Removed" }, table(&rows, &[1, 2]))
}

/// The size of each file at or under `path`. Links are not followed.
fn file_sizes(path: &Path) -> Vec<Bytes> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|entry| file_sizes(&entry.path()))
            .collect(),
        found => found.iter().map(|file| Bytes(file.len())).collect(),
    }
}

/// Removes all that it can, and fails afterwards if something is left. A running build may be about to write into an
/// emptied folder, so those go only if `is_idle`.
fn remove(state: &StateDir, unwanted: &[StoredFiles], is_idle: bool) -> Result<()> {
    let (paths, mut failures) = (unwanted.iter().flat_map(|stored| &stored.paths), Vec::new());
    for path in paths.clone() {
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        failures.extend(
            removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound).map(|error| (path, error)),
        );
    }
    let folders: BTreeSet<_> = paths.filter_map(|path| path.parent()).collect();
    for folder in
        folders.into_iter().filter(|&folder| is_idle && folder != state.path() && !folder.is_symlink())
    {
        // This fails, as it should, for a folder that has other files.
        let _ = fs::remove_dir(folder);
    }
    match failures.first() {
        Some((path, error)) => {
            bail!("{} cannot be removed, such as {}: {error}", count(failures.len(), "file"), path.display())
        }
        None => Ok(()),
    }
}
