//! What the shims of one build tell its supervisor about compression.

use jobserver_broker::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use crate::notes::Notes;
use crate::session::Session;

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// A compile or link was given the flags.
    Compressed,
    Failed(String),
    /// The output of a link or host compile that bypassed the shims, and may have taken in raw code.
    Unchecked(RawPath),
}

pub fn notes(session: &Session) -> Notes<Note> {
    Notes::for_supervisor(session, "compression")
}
