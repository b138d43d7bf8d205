//! The file that a compile writes, which must be removed if the compile is killed halfway.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::RawPath;

/// An output file's size and date before an attempt. A write is detected by a change in those, and not by the
/// present time, since the file's date may come from another machine's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    path: RawPath,
    /// `None` if there was no plain file.
    stamp: Option<OutputStamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OutputStamp {
    size: u64,
    /// The distance from 1970 in nanoseconds, in either direction.
    modified: u64,
}

impl OutputFile {
    pub fn as_it_is(path: &Path) -> Self {
        Self { path: RawPath(path.to_owned()), stamp: stamp_of(path) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the file if it has changed since [`Self::as_it_is`]. make would take a half-written file for
    /// up to date.
    pub fn discard_if_written(&self) {
        if stamp_of(&self.path).is_some_and(|now| Some(now) != self.stamp) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn stamp_of(path: &Path) -> Option<OutputStamp> {
    let file = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
    let age = file
        .modified()
        .ok()?
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_else(|before_1970| before_1970.duration());
    Some(OutputStamp { size: file.len(), modified: age.as_nanos() as u64 })
}
