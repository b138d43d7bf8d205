//! Limits that a build puts on its own width, and that ramjob does not lift. The shims note them, and the
//! supervisor names those that turn out to have cost time.

use std::collections::BTreeSet;

use platform::files::name_of;
use platform::process::ProcessId;
use serde::{Deserialize, Serialize};

use super::session::Session;
use super::shared_files::SharedList;
use super::{callers, search};
use crate::toolchain::{CompilerCall, Work};

#[derive(Serialize, Deserialize)]
pub struct Narrowing {
    pub cause: String,
    /// The one change that lifts it.
    pub remedy: String,
    /// How many of its tasks it lets run at once.
    pub depth: u32,
    pub package: Option<String>,
    /// The file names that its tasks go by: of their sources, or of what they link. `None` for all.
    pub files: Option<BTreeSet<String>>,
}

const NARROWINGS: SharedList<Narrowing> = SharedList::new("narrowings");

impl Narrowing {
    pub fn note(&self, session: &Session) {
        session.tell_supervisor(NARROWINGS, self);
    }
}

/// Notes a compile that `parent` has started, if that is setuptools, which waits for each one.
pub fn note_if_serial(session: &Session, parent: ProcessId, call: &CompilerCall) {
    if call.work != Work::Compile || session.build.width() == 1 || !callers::is_a_packager(parent) {
        return;
    }
    let is_torchs = call.args.iter().any(|arg| arg.as_encoded_bytes().starts_with(b"-DTORCH_EXTENSION_NAME"));
    let remedy = match is_torchs {
        true if search::first("ninja").is_none() => "install ninja, as with `pip install ninja`",
        true => "remove use_ninja=False from its setup.py",
        false => "have its setup.py compile side by side, as pybind11's ParallelCompile does",
    };
    let narrowing = Narrowing {
        cause: "setuptools, which without ninja compiles one file at a time,".into(),
        remedy: remedy.into(),
        depth: 1,
        package: session.package.clone(),
        files: Some(call.sources.iter().map(|source| name_of(source).to_owned()).collect()),
    };
    narrowing.note(session);
}

/// What the shims have noted, with the notes about one limit joined.
pub fn take(session: &Session) -> Vec<Narrowing> {
    let mut joined: Vec<Narrowing> = Vec::new();
    for note in session.take_notes(NARROWINGS) {
        match joined.iter_mut().find(|it| (&it.cause, &it.package) == (&note.cause, &note.package)) {
            Some(earlier) => {
                earlier.files.iter_mut().zip(note.files).for_each(|(files, more)| files.extend(more))
            }
            None => joined.push(note),
        }
    }
    joined
}
