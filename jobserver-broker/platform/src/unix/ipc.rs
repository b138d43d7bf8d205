//! Connections between the processes of one user, and starting a server in the background.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;

use nix::unistd::geteuid;

use super::events::EventSource;
use super::{exit, files, sys};
use crate::identity::ProcessId;
use crate::os::dialect::set_up_peer;
use crate::paths::{replace, sign_of_life};

/// A connection over a Unix socket. Both ends check that the other has the same user id.
pub struct Connection {
    pub(crate) stream: UnixStream,
    /// The process at the other end.
    pub peer: ProcessId,
}

impl Connection {
    /// Connects to a server. Fails with `PermissionDenied` if the server belongs to another user, and with
    /// `ResourceBusy` if it is a living daemon that takes no connection just now.
    ///
    /// macOS refuses a connection when 128 are waiting to be accepted, with the same error as for a dead server. So
    /// a daemon's lock tells the two apart.
    pub fn open(socket: &Path) -> io::Result<Self> {
        let is_locked = |sign: File| matches!(sign.try_lock_shared(), Err(TryLockError::WouldBlock));
        match UnixStream::connect(socket) {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused
                    && File::open(sign_of_life(socket)).is_ok_and(is_locked) =>
            {
                Err(io::Error::new(ErrorKind::ResourceBusy, "it accepts no more connections"))
            }
            stream => Self::new(stream?),
        }
    }

    pub(crate) fn new(stream: UnixStream) -> io::Result<Self> {
        let (user, peer) = set_up_peer(&stream)?;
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

/// A server's socket. The socket and the connections that it accepts are all non-blocking.
pub struct Listener(UnixListener);

impl Listener {
    /// Creates the socket. Clients can connect from now on, even before a server accepts them.
    pub fn bind(socket: &Path) -> io::Result<Self> {
        Self::new(UnixListener::bind(socket)?)
    }

    /// Starts this program again as a daemon that takes over the listener, by calling [`Self::inherited`]. The
    /// daemon gets `args`, an empty environment, and none of the build's other open files.
    pub fn hand_to_daemon(self, args: &[&str]) -> io::Result<()> {
        // The daemon has the lock through its standard output, from before it starts until it dies.
        let sign = self.lock_sign_of_life().map_or_else(|_| Stdio::null(), Stdio::from);
        let mut daemon = exit::command_named(files::THIS_PROGRAM, "ramjob");
        daemon.args(args).env_clear().current_dir("/");
        daemon.stdin(OwnedFd::from(self.0)).stdout(sign).stderr(Stdio::null());
        sys::as_daemon(&mut daemon);
        // The direct child exits at once. Waiting for it fails if SIGCHLD is ignored, but then it leaves no zombie.
        daemon.spawn().map(|mut launcher| _ = launcher.wait())
    }

    /// The file is a new one, since a daemon whose socket has been removed may still have the old one locked. It
    /// stays open only for reading, so that the daemon does not keep its file system from being made read-only.
    fn lock_sign_of_life(&self) -> io::Result<File> {
        let sign = sign_of_life(self.0.local_addr()?.as_pathname().ok_or(ErrorKind::NotFound)?);
        let mut locked = None;
        replace(&sign, |draft| {
            File::create_new(draft)?;
            Ok(locked.insert(File::open(draft)?).try_lock()?)
        })?;
        locked.ok_or(ErrorKind::NotFound.into())
    }

    /// In a daemon that [`Self::hand_to_daemon`] has started, takes the listener from standard input.
    pub fn inherited() -> io::Result<Self> {
        Self::new(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    pub(crate) fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// Accepts the next client, and drops any that belongs to another user. Fails with `WouldBlock` if none is
    /// waiting.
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
