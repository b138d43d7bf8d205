//! Reaching the broker, and starting it if there is none.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use platform::events;
use platform::files::{FileId, sign_of_life};
use platform::ipc::{Connection, Listener};
use serde::{Deserialize, Serialize};

use super::protocol::{RELEASE, ToBroker, ToClient};
use super::wire::Wire;
use crate::model::digest;
use crate::store::{RuntimeDir, StateDir, lock, runtime};
use crate::tuning::shim::{BROKER_PATIENCE, BUSY_BROKER_WAIT};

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
        let began = Instant::now();
        let mut wire = loop {
            match Connection::open(&self.socket()).or_else(|error| self.start_after(error)) {
                Err(error)
                    if error.kind() == ErrorKind::ResourceBusy && began.elapsed() < BROKER_PATIENCE =>
                {
                    thread::sleep(BUSY_BROKER_WAIT + began.elapsed() / 10)
                }
                connection => break Wire::new(connection?),
            }
        };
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
            let _ = self.remove_socket();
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

    /// Starts a broker, unless `error`, from connecting, shows that there is one.
    fn start_after(&self, error: io::Error) -> io::Result<Connection> {
        // A socket that belongs to another user or to a busy broker is never replaced.
        let is_taken =
            |error: &io::Error| matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ResourceBusy);
        if is_taken(&error) {
            return Err(error);
        }
        let _lock = self.lock()?;
        // Another client may have started a broker while this one waited for the lock.
        match Connection::open(&self.socket()) {
            Err(error) if !is_taken(&error) => {}
            connection => return connection,
        }
        self.remove_dead_sockets();
        let listener = Listener::bind(&self.socket())?;
        // The connection is queued until the broker accepts it, so no client has to wait for the broker to start.
        // Other clients may have filled that queue already.
        let connection = match Connection::open(&self.socket()) {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ResourceBusy) => {
                None
            }
            connection => Some(connection?),
        };
        listener.hand_to_daemon(&["broker", &serde_json::to_string(self)?])?;
        connection.map_or_else(|| Connection::open(&self.socket()), Ok)
    }

    /// Removes the socket, and the file that shows its broker to be alive. The caller must have [`Self::lock`].
    pub(crate) fn remove_socket(&self) -> io::Result<()> {
        let _ = fs::remove_file(sign_of_life(&self.socket()));
        fs::remove_file(self.socket())
    }

    /// Removes the sockets that killed brokers have left behind. Other machines may share the directory, and their
    /// sockets refuse connections from here even while they are in use, so only this machine's are looked at.
    fn remove_dead_sockets(&self) {
        let machine = runtime::machine();
        for entry in fs::read_dir(self.runtime.path()).into_iter().flatten().flatten() {
            let (file, socket) = (entry.path(), entry.path().with_extension("sock"));
            let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(&machine))
                && (file == socket || file == sign_of_life(&socket));
            let is_dead =
                |error: io::Error| matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound);
            if is_ours && Connection::open(&socket).is_err_and(is_dead) {
                let _ = fs::remove_file(file);
            }
        }
    }
}
