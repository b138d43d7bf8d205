//! Connections between the processes of one user, and starting a server in the background.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;

use nix::unistd::geteuid;

use super::events::EventSource;
use super::{exit, files, sys};
use crate::identity::ProcessId;
use crate::os::dialect::greet_peer;

pub struct Connection {
    pub(crate) stream: UnixStream,
    /// The process at the other end.
    pub peer: ProcessId,
}

impl Connection {
    /// It fails with `PermissionDenied` if the server is another user's.
    pub fn open(socket: &Path) -> io::Result<Self> {
        Self::new(UnixStream::connect(socket)?)
    }

    pub(crate) fn new(stream: UnixStream) -> io::Result<Self> {
        let (user, peer) = greet_peer(&stream)?;
        if user != geteuid() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the socket's peer is another user"));
        }
        Ok(Self { stream, peer })
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.stream).write_all(bytes)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.stream).read(buffer)
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.stream.as_fd())
    }
}

/// A server's socket. Neither it nor the connections that it accepts ever block.
pub struct Listener(UnixListener);

impl Listener {
    /// Clients can connect from now on, although nobody accepts them yet.
    pub fn bind(socket: &Path) -> io::Result<Self> {
        Self::new(UnixListener::bind(socket)?)
    }

    /// Starts this program again as a daemon, with `args` and an empty environment. There it must call
    /// [`Self::inherited`].
    pub fn hand_to_daemon(self, args: &[&str]) -> io::Result<()> {
        let mut daemon = exit::command_named(files::THIS_PROGRAM, "ramjob");
        daemon.args(args).env_clear().current_dir("/");
        daemon.stdin(OwnedFd::from(self.0)).stdout(Stdio::null()).stderr(Stdio::null());
        sys::as_daemon(&mut daemon);
        // Waiting fails where SIGCHLD is ignored, and then there is nothing to collect.
        daemon.spawn().map(|mut launcher| _ = launcher.wait())
    }

    pub fn inherited() -> io::Result<Self> {
        Self::new(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    pub(crate) fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// The next client, passing over those of other users. It fails with `WouldBlock` if none is waiting.
    pub fn accept(&self) -> io::Result<Connection> {
        loop {
            let (stream, _) = self.0.accept()?;
            if let Ok(connection) = stream.set_nonblocking(true).and_then(|()| Connection::new(stream)) {
                return Ok(connection);
            }
        }
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::readable(self.0.as_fd())
    }
}
