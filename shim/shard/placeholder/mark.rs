//! The two signs by which a placeholder is known: a text within it, and its date.
//!
//! The text is the *mark* of the run that wrote the placeholder, followed by the placeholder's own id.

use std::fs::Metadata;
use std::path::Path;
use std::time::{Duration, SystemTime};

use platform::files;

/// What a template has in place of an id. Every id has this length.
pub const BLANK_ID: &str = "????????????????";
/// How a placeholder begins that is a shell script.
pub const SCRIPT_START: &str = "#!/bin/sh\n# ramjob-shard-placeholder-";

/// The mark of the run with the id `run`. Shards that run side by side in one tree have different marks, and so leave
/// each other's placeholders alone.
pub fn of_run(run: &str) -> String {
    format!("ramjob-shard-placeholder-{run}-")
}

/// The date of every placeholder: 2 January 1980. Python refuses to put an older file into a zip file.
pub fn date() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(315_619_200)
}

pub fn has_date(metadata: &Metadata) -> bool {
    metadata.modified().is_ok_and(|modified| modified == date())
}

/// Gives a placeholder's date to the file at `path`, if there is one, so that the next build makes the file again.
pub fn backdate(path: &Path) {
    if path.is_symlink() || !path.exists() {
        return;
    }
    if let Err(error) = files::set_modified(path, date()) {
        log::debug!("{} cannot be made to look out of date: {error}", path.display());
    }
}
