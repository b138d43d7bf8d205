//! The notes that ninja's commands and the shim that watches ninja leave for each other, in the watcher's inbox.

use platform::process::{Process, ProcessId};
use serde::{Deserialize, Serialize};

use crate::context::SharedList;

pub const NOTES: SharedList<StopNote> = SharedList::new("early-stop");

#[derive(Serialize, Deserialize)]
pub enum StopNote {
    /// One of ninja's commands has failed, with this exit status.
    Failed {
        ninja: Process,
        command: Process,
        status: i32,
    },
    Parked {
        command: ProcessId,
    },
    /// A running command may be waiting for a parked one, so ninja is left to finish all of its commands.
    CalledOff,
}

pub fn has_failed(notes: &[StopNote]) -> bool {
    notes.iter().any(|note| matches!(note, StopNote::Failed { .. }))
}

pub fn has_parked(notes: &[StopNote], pid: ProcessId) -> bool {
    notes.iter().any(|note| matches!(note, StopNote::Parked { command } if *command == pid))
}
