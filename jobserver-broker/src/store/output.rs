//! The file that a compile writes.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::RawPath;

/// An output as it was at one moment. It is compared with itself, since its date may come from another clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    path: RawPath,
    /// `None` if there was no plain file.
    stamp: Option<OutputStamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OutputStamp {
    size: u64,
    /// Nanoseconds from 1970, in either direction.
    modified: u64,
}

impl OutputFile {
    pub fn as_it_is(path: &Path) -> Self {
        Self { path: RawPath(path.to_owned()), stamp: stamp_of(path) }
    }

    /// Removes what a killed compile has written since, which make would take for up to date.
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
