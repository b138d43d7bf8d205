//! Limits that a build puts on its own width, such as a ninja pool or a package's `-j1`. ramjob does not lift
//! them. The shims note each one, and the summary names those that have cost time.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::session::Session;
use super::shared_files::SharedList;

#[derive(Serialize, Deserialize)]
pub struct WidthLimit {
    /// What the limit is, as the subject of the summary's sentence.
    pub cause: String,
    /// The one change that lifts the limit.
    pub remedy: String,
    /// How many tasks the limit lets run at once.
    pub depth: u32,
    pub package: Option<String>,
    /// The file names of the tasks under the limit: their sources, or what they link. `None` for all tasks.
    pub files: Option<BTreeSet<String>>,
}

const WIDTH_LIMITS: SharedList<WidthLimit> = SharedList::new("width-limits");

impl WidthLimit {
    pub fn note(&self, session: &Session) {
        session.tell_supervisor(WIDTH_LIMITS, self);
    }
}

/// The limits that the shims have noted. Several notes about one limit are merged.
pub fn take(session: &Session) -> Vec<WidthLimit> {
    let mut joined: Vec<WidthLimit> = Vec::new();
    for note in session.take_notes(WIDTH_LIMITS) {
        match joined.iter_mut().find(|limit| (&limit.cause, &limit.package) == (&note.cause, &note.package)) {
            Some(earlier) => {
                if let (Some(files), Some(more)) = (&mut earlier.files, note.files) {
                    files.extend(more);
                }
            }
            None => joined.push(note),
        }
    }
    joined
}
