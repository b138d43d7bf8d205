//! Finding the build that a process is part of after its environment has been cleared, as by `env -i` or a
//! conda builder. Each supervisor writes its private variables to a file that is named for its process, and a
//! shim that has lost them looks for such a file among its ancestors.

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

/// The contents of a supervisor's file.
#[derive(Serialize, Deserialize)]
struct HandedDown {
    state: StateDir,
    variables: Vec<(String, RawPath)>,
}

/// The directory with a supervisor's file. It is removed on drop, or by the broker if the supervisor is
/// killed.
pub struct SessionRecord(PathBuf);

impl SessionRecord {
    /// Records the private variables that this supervisor gives to `command`, its build.
    pub fn leave(session: &Session, command: &Command) -> Self {
        let given = command.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?)));
        let private = given.filter(|(name, _)| {
            name.starts_with(variables::PREFIX) && !platform::hook::is_for_one_exec(name)
        });
        let variables = private.map(|(name, value)| (name.to_owned(), RawPath(value.into()))).collect();
        let record = HandedDown { state: session.address.state.clone(), variables };
        let dir = dir_of(&session.address.runtime, Process::current());
        let write = || fs::write(dir.join(FILE), serde_json::to_vec(&record)?);
        if let Err(error) = files::make_private(&dir).and_then(|()| write()) {
            log::debug!(
                "a command that clears its environment will leave the build, since {}: {error}",
                dir.display()
            );
        }
        Self(dir)
    }
}

impl Drop for SessionRecord {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Restores the private variables of the nearest supervisor above this process, if they have been lost on the
/// way. Call this first in `main`, before any thread starts.
pub fn rejoin() {
    if env::var_os(variables::SESSION).is_some() {
        return;
    }
    let Some(record) = record_above() else { return };
    // A process that names another state directory means to be a build of its own.
    if env::var_os("RAMJOB_STATE_DIR").is_none()
        || StateDir::locate().is_ok_and(|state| state == record.state)
    {
        for (name, value) in &record.variables {
            platform::variables::set(name, &value.0);
        }
    }
}

/// The record of the nearest supervisor. `None` below a compiler's shim, where a process is part of that
/// compile and no task of the build.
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
