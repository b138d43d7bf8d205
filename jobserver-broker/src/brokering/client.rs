//! Reaching the broker, and starting it if there is none.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use platform::files::FileId;
use platform::ipc::{Connection, Listener};
use serde::{Deserialize, Serialize};

use super::protocol::{RELEASE, ToBroker};
use super::wire::Wire;
use crate::model::digest;
use crate::store::{RuntimeDir, StateDir, lock, runtime};

/// The broker of one user, machine, release and state directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub state: StateDir,
    pub runtime: RuntimeDir,
    pub(crate) name: String,
}

impl Address {
    pub fn new(state: StateDir) -> io::Result<Self> {
        let state_key = digest::hex([state.path().as_os_str().as_encoded_bytes()]);
        let name = format!("{}-{state_key}-{RELEASE}.sock", runtime::machine());
        Ok(Self { state, runtime: RuntimeDir::locate()?, name })
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime.path().join(&self.name)
    }

    /// Where the broker says why it has panicked, since it has no stderr.
    pub fn crash_report(&self) -> PathBuf {
        self.socket().with_extension("crash")
    }

    /// Connects to the broker. If there is none, it starts this program again as `PROGRAM broker ADDRESS`,
    /// which must call [`super::serve`] on the listener that it inherits.
    pub fn connect(&self) -> io::Result<Wire> {
        let start = |error: io::Error| {
            if error.kind() == ErrorKind::PermissionDenied { Err(error) } else { self.start() }
        };
        let mut wire = Connection::open(&self.socket()).or_else(start).map(Wire::new)?;
        wire.socket = FileId::at(self.socket());
        Ok(wire)
    }

    /// Leaves a broker that [has fallen silent](Wire::has_fallen_silent), so that the next connection starts another.
    /// If it wakes, it serves the clients that it still has.
    pub fn desert(&self, wire: &Wire) {
        let _ = wire.send(&ToBroker::Desert);
        let _lock = self.lock();
        if FileId::at(self.socket()) == wire.socket {
            let _ = fs::remove_file(self.socket());
        }
    }

    /// Held while the socket is made or removed, so that only one of many racing shims starts a broker.
    pub(crate) fn lock(&self) -> io::Result<File> {
        self.runtime.ensure()?;
        let dir = platform::files::lock_file_of(self.runtime.path())?;
        lock::within(&dir, Duration::from_secs(10))?;
        Ok(dir)
    }

    fn start(&self) -> io::Result<Connection> {
        let _lock = self.lock()?;
        if let Ok(connection) = Connection::open(&self.socket()) {
            return Ok(connection);
        }
        self.remove_dead_sockets();
        let listener = Listener::bind(&self.socket())?;
        // The connection is queued until the broker accepts it, so nobody has to wait for it to be ready.
        let connection = Connection::open(&self.socket())?;
        listener.hand_to_daemon(&["broker", &serde_json::to_string(self)?])?;
        Ok(connection)
    }

    /// A broker that was killed leaves its socket behind.
    fn remove_dead_sockets(&self) {
        let machine = runtime::machine();
        for entry in fs::read_dir(self.runtime.path()).into_iter().flatten().flatten() {
            let is_ours = entry
                .file_name()
                .to_str()
                .is_some_and(|it| it.starts_with(&machine) && it.ends_with(".sock"));
            if is_ours
                && Connection::open(&entry.path()).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
