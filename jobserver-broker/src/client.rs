//! Reaching the broker, and starting it if there is none.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocol::{self, Wire};
use crate::runtime::{self, RuntimeDir};
use crate::state::StateDir;
use crate::{digest, lock, sys};

/// The broker of one user, machine and state directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub state: StateDir,
    pub runtime: RuntimeDir,
    name: String,
}

impl Address {
    pub fn new(state: StateDir) -> io::Result<Self> {
        let state_key = digest::hex([state.path().as_os_str().as_encoded_bytes()]);
        let name = format!("{}-{state_key}-{}.sock", runtime::machine(), protocol::RELEASE);
        Ok(Self { state, runtime: RuntimeDir::locate()?, name })
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime.path().join(&self.name)
    }

    /// Connects to the broker. If there is none, starts this program again as `PROGRAM broker ADDRESS`,
    /// with the listening socket as its standard input; it must then call [`crate::broker::serve`].
    pub fn connect(&self) -> io::Result<Wire> {
        Wire::new(UnixStream::connect(self.socket()).or_else(|_| self.start())?)
    }

    /// Held while the socket is made or removed, so that of many racing shims one starts the broker.
    pub(crate) fn lock(&self) -> io::Result<File> {
        self.runtime.ensure()?;
        let dir = File::open(self.runtime.path())?;
        lock::within(&dir, Duration::from_secs(10))?;
        Ok(dir)
    }

    fn start(&self) -> io::Result<UnixStream> {
        let _lock = self.lock()?;
        if let Ok(stream) = UnixStream::connect(self.socket()) {
            return Ok(stream);
        }
        self.remove_dead_sockets();
        let listener = UnixListener::bind(self.socket())?;
        // It waits in the backlog, so nobody has to wait for the broker to be ready.
        let stream = UnixStream::connect(self.socket())?;
        // This link leads to the running binary even after an upgrade has replaced the file.
        let mut broker = Command::new("/proc/self/exe");
        broker.arg0("ramjob").arg("broker").arg(serde_json::to_string(self)?).env_clear().current_dir("/");
        broker.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
        sys::as_daemon(&mut broker);
        // Waiting fails where SIGCHLD is ignored, and then there is nothing to collect.
        let _ = broker.spawn()?.wait();
        Ok(stream)
    }

    /// A broker that was killed leaves its socket behind.
    fn remove_dead_sockets(&self) {
        let ours = runtime::machine();
        for entry in fs::read_dir(self.runtime.path()).into_iter().flatten().flatten() {
            let socket = entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.starts_with(&ours) && name.ends_with(".sock"));
            let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            if socket && UnixStream::connect(entry.path()).is_err_and(refused) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
