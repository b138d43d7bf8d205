//! Connections between the processes of one user, and starting a server in the background.
//!
//! On Windows a connection is a named pipe, and the "socket" is a small file that contains the pipe's name. The
//! name is random, because all users share one namespace of pipes, and another user could take a predictable name
//! first.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, iter, process, thread};

use super::events::{self, EventSource, Waker};
use super::fence;
use super::sys::daemon::Daemon;
use super::sys::pipe::PipeEnd;
use super::sys::{security, sync};
use crate::command_line::quote;
use crate::identity::ProcessId;
use crate::paths;

/// Tells a daemon the name of the pipe whose first instance it has inherited as its standard input.
const PIPE: &str = "_RAMJOB_PIPE";
/// Put in front of that name for the go-between: a process that only starts the daemon and exits, so that the daemon
/// is no descendant of a build.
const GO_BETWEEN_PREFIX: &str = "go-between:";
const COPY_PREFIX: &str = "broker-";

pub(super) fn new_pipe_name() -> String {
    format!(r"\\.\pipe\ramjob-{:016x}", RandomState::new().hash_one(process::id()))
}

pub struct Connection {
    end: PipeEnd,
    /// Whether this is the server's end, which never blocks.
    is_server_end: bool,
    /// The process at the other end.
    pub peer: ProcessId,
}

impl Connection {
    /// Connects to a server. Fails with `PermissionDenied` if the server belongs to another user, and with
    /// `ResourceBusy` if it takes no connection just now.
    pub fn open(socket: &Path) -> io::Result<Self> {
        let refused = |error: io::Error| match error.kind() {
            ErrorKind::ResourceBusy => error,
            _ => io::Error::new(ErrorKind::ConnectionRefused, error),
        };
        let end = PipeEnd::new(PipeEnd::connect(&fs::read_to_string(socket)?).map_err(refused)?)?;
        if !security::is_own(end.handle()) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the pipe is another user's"));
        }
        Ok(Self::new(end, false))
    }

    fn new(end: PipeEnd, is_server_end: bool) -> Self {
        Self { peer: ProcessId(end.peer(is_server_end).unwrap_or(0) as i32), end, is_server_end }
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        self.end.write_all(bytes, !self.is_server_end)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.end.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_server_end => {
                    events::wait([Some(self.source())], None);
                }
                outcome => return outcome,
            }
        }
    }

    pub fn source(&self) -> EventSource<'_> {
        EventSource::signalled(self.end.is_readable())
    }
}

/// A server's pipe. The listener and the connections that it accepts are all non-blocking.
pub struct Listener {
    name: String,
    /// The instance of the pipe to which the first client connects.
    first: OwnedHandle,
    /// The directory of the socket file.
    dir: PathBuf,
    waker: Arc<Waker>,
    /// The clients that have connected. Each needs its own instance of the pipe. A thread creates those, and is
    /// started by the first call of `accept` or `source`.
    clients: OnceLock<Receiver<PipeEnd>>,
}

impl Listener {
    /// Creates the pipe and its socket file. One client can connect before a server accepts it, and any others
    /// wait.
    pub fn bind(socket: &Path) -> io::Result<Self> {
        let name = new_pipe_name();
        let first = PipeEnd::create(&name, true)?;
        paths::replace(socket, |draft| fs::write(draft, &name))?;
        Ok(Self { dir: socket.with_file_name(""), ..Self::new(name, first)? })
    }

    /// Starts this program again as a daemon that takes over the listener, by calling [`Self::inherited`]. The
    /// daemon gets `args`, an empty environment, and none of the build's other open files.
    pub fn hand_to_daemon(self, args: &[&str]) -> io::Result<()> {
        let own = env::current_exe()?;
        let from_copy = copy_in(&self.dir, &own).and_then(|copy| self.start(&copy, args, true));
        let go_between = from_copy.or_else(|error| {
            log::debug!(
                "the daemon will keep {} in use, since it cannot run from a copy: {error}",
                own.display()
            );
            self.start(&own, args, true)
        })?;
        sync::first_signalled(&[go_between.as_handle()], None);
        Ok(())
    }

    /// In a daemon that [`Self::hand_to_daemon`] has started, takes the listener from standard input.
    pub fn inherited() -> io::Result<Self> {
        let value = env::var(PIPE).map_err(io::Error::other)?;
        let name = value.trim_start_matches(GO_BETWEEN_PREFIX).to_owned();
        let listener = Self::new(name, io::stdin().as_handle().try_clone_to_owned()?)?;
        if value.starts_with(GO_BETWEEN_PREFIX) {
            let args: Vec<_> = env::args().skip(1).collect();
            listener.start(
                &env::current_exe()?,
                &args.iter().map(String::as_str).collect::<Vec<_>>(),
                false,
            )?;
            process::exit(0);
        }
        Ok(listener)
    }

    /// Accepts the next client. Fails with `WouldBlock` if none is waiting.
    pub fn accept(&self) -> io::Result<Connection> {
        self.waker.reset();
        let end = self.clients().try_recv().map_err(|_| ErrorKind::WouldBlock)?;
        // More clients may be waiting, so the source stays ready.
        self.waker.wake();
        Ok(Connection::new(end, true))
    }

    pub fn source(&self) -> EventSource<'_> {
        self.clients();
        self.waker.source()
    }

    fn new(name: String, first: OwnedHandle) -> io::Result<Self> {
        Ok(Self { name, first, dir: PathBuf::new(), waker: Waker::new()?.into(), clients: OnceLock::new() })
    }

    fn start(&self, program: &Path, args: &[&str], is_go_between: bool) -> io::Result<OwnedHandle> {
        let line = iter::once("ramjob").chain(args.iter().copied()).map(quote).collect::<Vec<_>>().join(" ");
        // Some of the system's libraries do not load without SystemRoot.
        let root = env::var("SystemRoot").ok().map(|root| format!("SystemRoot={root}"));
        let prefix = if is_go_between { GO_BETWEEN_PREFIX } else { "" };
        let variables = Some(root.into_iter().chain([format!("{PIPE}={prefix}{}", self.name)]).collect());
        let daemon =
            Daemon { program, command_line: line.as_ref(), variables, input: Some(self.first.as_handle()) };
        fence::opened(|| daemon.start())
    }

    fn clients(&self) -> &Receiver<PipeEnd> {
        self.clients.get_or_init(|| {
            let ((sender, clients), name, waker) = (mpsc::channel(), self.name.clone(), self.waker.clone());
            let mut free = self.first.try_clone().and_then(PipeEnd::new);
            thread::spawn(move || {
                loop {
                    match &free {
                        Ok(end) => {
                            sync::first_signalled(&[end.client_has_come()], None);
                            end.withdraw();
                        }
                        // Creating an instance has failed, perhaps because memory is short for a moment.
                        Err(_) => thread::sleep(Duration::from_millis(50)),
                    }
                    // The next instance is created first, since the pipe's name vanishes with its last instance.
                    let taken =
                        std::mem::replace(&mut free, PipeEnd::create(&name, false).and_then(PipeEnd::new));
                    if taken.is_ok_and(|end| sender.send(end).is_err()) {
                        return;
                    }
                    waker.wake();
                }
            });
            clients
        })
    }
}

/// Copies `program` into `dir`, removes any other version's copy, and returns the new path. The daemon runs from
/// this copy, because the file of a running program cannot be removed. It would otherwise keep the user from
/// upgrading ramjob, or from removing a build tree that has a shim in it.
fn copy_in(dir: &Path, program: &Path) -> io::Result<PathBuf> {
    let metadata = program.metadata()?;
    let made = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let folder = dir.join(format!("{COPY_PREFIX}{:x}-{made:x}", metadata.len()));
    let copy = folder.join(paths::program_file("ramjob"));
    if !copy.exists() {
        let others = fs::read_dir(dir)?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(COPY_PREFIX));
        others.for_each(|other| _ = fs::remove_dir_all(other.path()));
        fs::create_dir_all(folder)?;
        paths::replace(&copy, |draft| fs::copy(program, draft).map(drop))?;
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_accepts_nobody_is_busy_and_not_dead() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let _listener = Listener::bind(&socket).unwrap();
        let _first = Connection::open(&socket).unwrap();
        assert_eq!(Connection::open(&socket).err().unwrap().kind(), ErrorKind::ResourceBusy);
    }
}
