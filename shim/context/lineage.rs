//! Finding the build that a process is part of when its environment has been cleaned, as by `env -i` or a conda
//! builder. Each supervisor leaves its private variables on disk, under the identity of its process.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use jobserver_broker::model::RawPath;
use jobserver_broker::store::{RuntimeDir, StateDir, runtime};
use platform::files;
use platform::process::{Process, ProcessId};
use serde::{Deserialize, Serialize};

use super::callers;
use super::session::Session;
use super::variables;

const FILE: &str = "session";

#[derive(Serialize, Deserialize)]
struct HandedDown {
    state: StateDir,
    variables: Vec<(String, RawPath)>,
}

/// It is removed when this is dropped, or else by the broker.
pub struct SessionRecord(PathBuf);

impl SessionRecord {
    /// Leaves the private variables that this process gives to `command`, its build.
    pub fn leave(session: &Session, command: &Command) -> Self {
        let given = command.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?)));
        let private = given.filter(|(name, _)| {
            name.starts_with(variables::PREFIX) && !platform::hook::is_for_one_exec(name)
        });
        let variables = private.map(|(name, value)| (name.to_owned(), RawPath(value.into()))).collect();
        let record = HandedDown { state: session.address.state.clone(), variables };
        let dir = dir_of(&session.address.runtime, Process::current());
        let _ =
            files::make_private(&dir).and_then(|()| fs::write(dir.join(FILE), serde_json::to_vec(&record)?));
        Self(dir)
    }
}

impl Drop for SessionRecord {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Gives this process the variables of the nearest supervisor above it, if they have been lost on the way. One that
/// names another state directory means to be a build of its own. Call it first in `main`.
pub fn rejoin() {
    let is_meant = |record: &HandedDown| {
        env::var_os("RAMJOB_STATE_DIR").is_none()
            || StateDir::locate().is_ok_and(|state| state == record.state)
    };
    if let Some(record) =
        env::var_os(variables::SESSION).is_none().then(record_above).flatten().filter(is_meant)
    {
        record.variables.iter().for_each(|(name, value)| platform::variables::set(name, &value.0));
    }
}

/// A process inside a compile has none, since it is a part of that compile and no task of the build.
fn record_above() -> Option<HandedDown> {
    let (runtime, mut between) = (RuntimeDir::locate().ok()?, Vec::new());
    for info in ProcessId::of_parent().ancestry() {
        if let Ok(text) = fs::read(dir_of(&runtime, info.process).join(FILE)) {
            return serde_json::from_slice(&text)
                .ok()
                .filter(|_| !between.iter().any(callers::is_compiler_shim));
        }
        between.push(info);
    }
    None
}

fn dir_of(runtime: &RuntimeDir, supervisor: Process) -> PathBuf {
    runtime.path().join(runtime::scratch_name(supervisor.pid, supervisor.number()))
}
