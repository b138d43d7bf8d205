//! What the shims of one build tell its supervisor about compression.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use jobserver_broker::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use crate::session::Session;
use crate::supervisor;

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// A compile or link was given the flags.
    Compressed,
    Failed(String),
    /// The output of a link or host compile that bypassed the shims, and may have taken in raw code.
    Unchecked(RawPath),
}

/// A file of notes, one a line. Without a supervisor there is none.
pub struct Notes(Option<PathBuf>);

impl Notes {
    /// Builds started from one shell share a scratch directory, so the file has the supervisor's pid.
    pub fn of_supervisor(session: &Session, pid: u32) -> Self {
        Self(session.scratch().ok().map(|scratch| scratch.join(format!("compression-{pid}"))))
    }

    pub fn of_shim(session: &Session) -> Self {
        let pid = std::env::var(supervisor::RELAUNCHED).ok().and_then(|pid| pid.parse().ok());
        pid.map_or(Self(None), |pid| Self::of_supervisor(session, pid))
    }

    pub fn add(&self, note: &Note) {
        if let (Some(path), Ok(line)) = (&self.0, serde_json::to_string(note)) {
            // One write, so that the lines of parallel shims do not mix.
            let file = File::options().append(true).create(true).open(path);
            let _ = file.and_then(|mut file| file.write_all((line + "\n").as_bytes()));
        }
    }

    pub fn take(self) -> Vec<Note> {
        let Some(path) = self.0 else { return Vec::new() };
        let text = fs::read_to_string(&path).unwrap_or_default();
        let _ = fs::remove_file(path);
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
