//! Files through which the shims of a build leave word for a process above them.

use std::fs::{self, File};
use std::io::Write;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::session::Session;

/// A file of notes of type `T`, one a line, in the build's scratch directory.
pub struct Notes<T>(Option<PathBuf>, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Notes<T> {
    /// Builds started from one shell share a scratch directory, so the file is named after its reader too.
    pub fn for_reader(session: &Session, topic: &str, reader: i32) -> Self {
        Self(session.scratch().ok().map(|scratch| scratch.join(format!("{topic}-{reader}"))), PhantomData)
    }

    /// Notes for the build's supervisor. Where there is none, they are dropped.
    pub fn for_supervisor(session: &Session, topic: &str) -> Self {
        let for_process =
            |supervisor: jobserver_broker::process::Process| Self::for_reader(session, topic, supervisor.pid);
        session.supervisor.map_or(Self(None, PhantomData), for_process)
    }

    pub fn add(&self, note: &T) {
        if let (Some(path), Ok(line)) = (&self.0, serde_json::to_string(note)) {
            // One write, so that the lines of parallel shims do not mix.
            let file = File::options().append(true).create(true).open(path);
            let _ = file.and_then(|mut file| file.write_all((line + "\n").as_bytes()));
        }
    }

    pub fn read(&self) -> Vec<T> {
        let text = self.0.as_ref().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn take(&self) -> Vec<T> {
        let notes = self.read();
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
        notes
    }
}
