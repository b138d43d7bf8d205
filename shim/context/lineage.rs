//! Finding the build that a process is part of when its environment has been cleaned, as by `env -i` or a conda
//! builder. Each supervisor leaves its session on disk, under the identity of its process.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use jobserver_broker::store::{RuntimeDir, runtime};
use platform::files;
use platform::process::{Process, ProcessId};

use super::callers;

const FILE: &str = "session";

/// It is removed when this is dropped, or else by the broker.
pub struct SessionRecord(PathBuf);

impl SessionRecord {
    /// Leaves the session of this process, as it is handed down.
    pub fn leave(runtime: &RuntimeDir, session: &str) -> Self {
        let dir = dir_of(runtime, Process::current());
        let _ = files::make_private(&dir).and_then(|()| fs::write(dir.join(FILE), session));
        Self(dir)
    }
}

impl Drop for SessionRecord {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The session of the nearest supervisor above this process. A process inside a compile has none, since it is
/// a part of that compile and no task of the build.
pub fn session_above() -> Option<String> {
    static FOUND: OnceLock<Option<String>> = OnceLock::new();
    let find = || {
        let (runtime, mut between) = (RuntimeDir::locate().ok()?, Vec::new());
        for info in ProcessId::of_parent().ancestry() {
            if let Ok(session) = fs::read_to_string(dir_of(&runtime, info.process).join(FILE)) {
                return (!between.iter().any(callers::is_compiler_shim)).then_some(session);
            }
            between.push(info);
        }
        None
    };
    FOUND.get_or_init(find).clone()
}

fn dir_of(runtime: &RuntimeDir, supervisor: Process) -> PathBuf {
    runtime.path().join(runtime::scratch_name(supervisor.pid, supervisor.number()))
}
