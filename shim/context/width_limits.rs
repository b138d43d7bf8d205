//! Limits that a build puts on its own width, and that ramjob does not lift. The shims note them, and the
//! supervisor names those that turn out to have cost time.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::session::Session;
use super::shared_files::SharedList;

#[derive(Serialize, Deserialize)]
pub struct WidthLimit {
    pub cause: String,
    /// The one change that lifts it.
    pub remedy: String,
    /// How many of its tasks it lets run at once.
    pub depth: u32,
    pub package: Option<String>,
    /// The file names that its tasks go by: of their sources, or of what they link. `None` for all.
    pub files: Option<BTreeSet<String>>,
}

const WIDTH_LIMITS: SharedList<WidthLimit> = SharedList::new("width-limits");

impl WidthLimit {
    pub fn note(&self, session: &Session) {
        session.tell_supervisor(WIDTH_LIMITS, self);
    }
}

/// What the shims have noted, with the notes about one limit joined.
pub fn take(session: &Session) -> Vec<WidthLimit> {
    let mut joined: Vec<WidthLimit> = Vec::new();
    for note in session.take_notes(WIDTH_LIMITS) {
        match joined.iter_mut().find(|it| (&it.cause, &it.package) == (&note.cause, &note.package)) {
            Some(earlier) => {
                earlier.files.iter_mut().zip(note.files).for_each(|(files, more)| files.extend(more))
            }
            None => joined.push(note),
        }
    }
    joined
}
