//! The file that a compile writes.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// File times come from a clock that ticks coarsely, and so can seem to be from before they were.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Whether `output` is a plain file, written at `time` or later.
pub fn written_since(output: &Path, time: SystemTime) -> bool {
    let file = fs::symlink_metadata(output).ok().filter(fs::Metadata::is_file);
    file.and_then(|file| file.modified().ok()).is_some_and(|modified| modified + CLOCK_TICK >= time)
}

/// Removes what a killed compile may have left half-written, which make would take for up to date.
pub fn discard_if_written_since(output: &Path, time: SystemTime) {
    if written_since(output, time) {
        let _ = fs::remove_file(output);
    }
}
