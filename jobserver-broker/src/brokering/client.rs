//! Reaching the broker, and starting it if there is none.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use platform::events;
use platform::files::FileId;
use platform::ipc::{Connection, Listener};
use serde::{Deserialize, Serialize};

use super::protocol::{RELEASE, ToBroker, ToClient};
use super::wire::Wire;
use crate::model::digest;
use crate::store::{RuntimeDir, StateDir, lock, runtime};
use crate::tuning::shim::BROKER_PATIENCE;

/// Where a broker is found. There is one broker for each user, machine, release of ramjob and state directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub state: StateDir,
    pub runtime: RuntimeDir,
    /// The socket's file name in the runtime directory.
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

    /// The file to which the broker writes the message of a panic, since the broker has no stderr.
    pub fn crash_report(&self) -> PathBuf {
        self.socket().with_extension("crash")
    }

    /// Connects to the broker. If no broker is running, this program is started again as `PROGRAM broker ADDRESS`, and
    /// must then call [`super::serve`] on the listener that it inherits.
    pub fn connect(&self) -> io::Result<Wire> {
        // A socket that belongs to another user is never replaced.
        let start = |error: io::Error| {
            if error.kind() == ErrorKind::PermissionDenied { Err(error) } else { self.start() }
        };
        let mut wire = Connection::open(&self.socket()).or_else(start).map(Wire::new)?;
        wire.socket = FileId::at(self.socket());
        Ok(wire)
    }

    /// Sends [`ToBroker::EndIdleBuilds`], and waits until those builds are saved. Fails if no broker is running.
    pub fn end_idle_builds(&self) -> io::Result<()> {
        let mut wire = Wire::new(Connection::open(&self.socket())?);
        wire.send(&ToBroker::EndIdleBuilds)?;
        if !events::wait([Some(wire.source())], Some(BROKER_PATIENCE))[0] {
            return Err(ErrorKind::TimedOut.into());
        }
        wire.receive::<ToClient>().map(drop)
    }

    /// Gives up on a broker that [has fallen silent](Wire::has_fallen_silent). Its socket is removed, so that the next
    /// connection starts another broker. If the silent broker wakes, it goes on serving the clients that it still has.
    pub fn desert(&self, wire: &Wire) {
        // Each step may fail without harm: the next connection then reaches the same broker, and deserts it again.
        let _ = wire.send(&ToBroker::Desert);
        let _lock = self.lock();
        // Another client may have started a new broker at this path already.
        if FileId::at(self.socket()) == wire.socket {
            let _ = fs::remove_file(self.socket());
        }
    }

    /// Takes the lock under which the socket is made or removed, so that only one of many racing shims starts a
    /// broker. Dropping the file releases the lock.
    pub(crate) fn lock(&self) -> io::Result<File> {
        self.runtime.ensure()?;
        let dir = platform::files::lock_file_of(self.runtime.path())?;
        lock::within(&dir, Duration::from_secs(10))?;
        Ok(dir)
    }

    fn start(&self) -> io::Result<Connection> {
        let _lock = self.lock()?;
        // Another client may have started a broker while this one waited for the lock.
        if let Ok(connection) = Connection::open(&self.socket()) {
            return Ok(connection);
        }
        self.remove_dead_sockets();
        let listener = Listener::bind(&self.socket())?;
        // The connection is queued until the broker accepts it, so no client has to wait for the broker to start.
        let connection = Connection::open(&self.socket())?;
        listener.hand_to_daemon(&["broker", &serde_json::to_string(self)?])?;
        Ok(connection)
    }

    /// Removes the sockets that killed brokers have left behind. Other machines may share the directory, and their
    /// sockets refuse connections from here even while they are in use, so only this machine's are looked at.
    fn remove_dead_sockets(&self) {
        let machine = runtime::machine();
        for entry in fs::read_dir(self.runtime.path()).into_iter().flatten().flatten() {
            let is_ours = entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.starts_with(&machine) && name.ends_with(".sock"));
            if is_ours
                && Connection::open(&entry.path())
                    .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
