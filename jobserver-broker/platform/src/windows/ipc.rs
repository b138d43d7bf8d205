//! Connections between the processes of one user, and starting a server in the background.
//!
//! A socket here is a small file that holds the name of a pipe. The name is random, since all users share the
//! names of pipes, and another could take one that is known in advance.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, iter, process, thread};

use super::events::{self, EventSource, Waker};
use super::sys::daemon::Daemon;
use super::sys::pipe::PipeEnd;
use super::sys::{security, sync};
use crate::command_line::quote;
use crate::identity::ProcessId;
use crate::paths;

/// The name of the pipe whose first end a daemon has inherited.
const PIPE: &str = "_RAMJOB_PIPE";
/// Set in the process that only starts the daemon, so that the daemon is nobody's child.
const IS_GO_BETWEEN: &str = "_RAMJOB_PIPE_GO_BETWEEN";
const COPY_PREFIX: &str = "broker-";

pub(super) fn new_pipe_name() -> String {
    format!(r"\\.\pipe\ramjob-{:016x}", RandomState::new().hash_one(process::id()))
}

pub struct Connection {
    end: PipeEnd,
    is_servers: bool,
    /// The process at the other end.
    pub peer: ProcessId,
}

impl Connection {
    /// It fails with `PermissionDenied` if the server is another user's.
    pub fn open(socket: &Path) -> io::Result<Self> {
        let refused = |error| io::Error::new(ErrorKind::ConnectionRefused, error);
        let end = PipeEnd::new(PipeEnd::connect(&fs::read_to_string(socket)?).map_err(refused)?)?;
        if !security::is_own(end.handle()) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the pipe is another user's"));
        }
        Ok(Self::new(end, false))
    }

    fn new(end: PipeEnd, is_servers: bool) -> Self {
        Self { peer: ProcessId(end.peer(is_servers).unwrap_or(0) as i32), end, is_servers }
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        self.end.write_all(bytes, !self.is_servers)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.end.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_servers => {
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

/// A server's pipe. Neither it nor the connections that it accepts ever block.
pub struct Listener {
    name: String,
    /// The end that the first client comes to.
    first: OwnedHandle,
    /// Where its socket is.
    dir: PathBuf,
    waker: Arc<Waker>,
    /// Each client has an end of its own. A thread makes those, from the first time that one is asked for.
    clients: OnceLock<Receiver<PipeEnd>>,
}

impl Listener {
    /// One client can connect from now on, although nobody accepts it yet. Any others wait.
    pub fn bind(socket: &Path) -> io::Result<Self> {
        let name = new_pipe_name();
        let first = PipeEnd::create(&name, true)?;
        paths::replace(socket, |draft| fs::write(draft, &name))?;
        Ok(Self { dir: socket.with_file_name(""), ..Self::new(name, first)? })
    }

    /// Starts this program again as a daemon, with `args` and an empty environment. There it must call
    /// [`Self::inherited`].
    pub fn hand_to_daemon(self, args: &[&str]) -> io::Result<()> {
        let own = env::current_exe()?;
        let go_between = self
            .start(&copy_in(&self.dir, &own).unwrap_or(own.clone()), args, true)
            .or_else(|_| self.start(&own, args, true))?;
        sync::first_signalled(&[go_between.as_handle()], None);
        Ok(())
    }

    pub fn inherited() -> io::Result<Self> {
        let name = env::var(PIPE).map_err(io::Error::other)?;
        let listener = Self::new(name, io::stdin().as_handle().try_clone_to_owned()?)?;
        if env::var_os(IS_GO_BETWEEN).is_some() {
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

    /// The next client. It fails with `WouldBlock` if none is waiting.
    pub fn accept(&self) -> io::Result<Connection> {
        self.waker.reset();
        let end = self.clients().try_recv().map_err(|_| ErrorKind::WouldBlock)?;
        // More may be waiting.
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
        let own =
            [Some(format!("{PIPE}={}", self.name)), is_go_between.then(|| format!("{IS_GO_BETWEEN}=1"))];
        let variables = Some(iter::once(root).chain(own).flatten().collect());
        Daemon { program, command_line: line.as_ref(), variables, input: Some(self.first.as_handle()) }
            .start()
    }

    fn clients(&self) -> &Receiver<PipeEnd> {
        self.clients.get_or_init(|| {
            let ((sender, clients), name, waker) = (mpsc::channel(), self.name.clone(), self.waker.clone());
            let mut free = self.first.try_clone().and_then(PipeEnd::new);
            thread::spawn(move || {
                loop {
                    match &free {
                        Ok(end) => (sync::first_signalled(&[end.client_has_come()], None), end.withdraw()).1,
                        // Memory may be short for a while.
                        Err(_) => thread::sleep(Duration::from_millis(50)),
                    }
                    // The next end is made first, since a pipe without any has no name.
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

/// A copy of `program` in `dir`. A running program's file cannot be removed, and a daemon must not keep people
/// from upgrading ramjob, or from removing a build tree that has a shim in it.
fn copy_in(dir: &Path, program: &Path) -> io::Result<PathBuf> {
    let facts = program.metadata()?;
    let made = facts.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let folder = dir.join(format!("{COPY_PREFIX}{:x}-{made:x}", facts.len()));
    let copy = folder.join(paths::program_file("ramjob"));
    if !copy.exists() {
        let others = fs::read_dir(dir)?
            .flatten()
            .filter(|it| it.file_name().to_string_lossy().starts_with(COPY_PREFIX));
        others.for_each(|other| _ = fs::remove_dir_all(other.path()));
        fs::create_dir_all(folder)?;
        paths::replace(&copy, |draft| fs::copy(program, draft).map(drop))?;
    }
    Ok(copy)
}
