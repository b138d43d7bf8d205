//! A companion's side of its talk with the hook. `examples/exec_hook/gpu_protocol.rs` has the words.

mod sys;
mod unread_pipes;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};

pub use self::unread_pipes::UnreadPipes;
use crate::gpu_process::{DeviceOpening, GpuDir, ProcessOrder, ProcessRequest, protocol};
use crate::identity::{Process, ProcessId};
use crate::linux::dialect;
use crate::stream::Stream;
use crate::unix::events::EventSource;
use crate::unix::ipc::{Connection, Listener};
use crate::unix::terminal::Redirect;
use crate::unix::{exit, files};

/// This much of the end of a file is searched for an error.
const LAST_WORDS: u64 = 1 << 20;

/// Makes the socket for `pid`, and starts this program again as a daemon, with `args` and one more `variable`. The
/// daemon takes the socket over by [`HookLine::inherited`], and is in no process tree or group that a test runner
/// would kill.
pub fn start(
    dir: &GpuDir,
    pid: ProcessId,
    args: &[&str],
    variable: (&str, &str),
    shares_output: bool,
) -> io::Result<()> {
    let socket = dir.socket(pid);
    // A companion that was killed has left its socket.
    let _ = fs::remove_file(&socket);
    let mut daemon = exit::command_named(files::THIS_PROGRAM, "ramjob");
    daemon.args(args).env(variable.0, variable.1).stdin(OwnedFd::from(UnixListener::bind(&socket)?));
    if !shares_output {
        daemon.stdout(Stdio::null()).stderr(Stdio::null());
    }
    crate::unix::sys::as_daemon(&mut daemon);
    daemon.spawn().map(|mut launcher| _ = launcher.wait()).inspect_err(|_| _ = fs::remove_file(&socket))
}

/// The connections from the hook in one process.
pub struct HookLine {
    pid: ProcessId,
    listener: Listener,
    /// The connections whose request has yet to come.
    silent: Vec<Connection>,
    /// The connection that waits for an answer.
    asking: Option<Connection>,
    listening: Option<Connection>,
    /// What the next answer gives the process as its stdout and its stderr.
    output: [Option<OwnedFd>; 2],
}

impl HookLine {
    pub fn inherited(pid: ProcessId) -> io::Result<Self> {
        let listener = Listener::inherited()?;
        Ok(Self { pid, listener, silent: Vec::new(), asking: None, listening: None, output: [None, None] })
    }

    pub fn sources(&self) -> Vec<Option<EventSource<'_>>> {
        self.silent.iter().map(Connection::source).chain([self.listener.source()]).map(Some).collect()
    }

    /// The next request, if one has come. It must be answered by [`Self::let_go_on`] or [`Self::restart`].
    pub fn next_request(&mut self) -> Option<ProcessRequest> {
        while let Ok(connection) = self.listener.accept() {
            self.silent.extend((connection.peer == self.pid).then_some(connection));
        }
        while let Some(ready) = self.silent.iter().position(|connection| connection.source().is_ready()) {
            let (connection, mut line) = (self.silent.remove(ready), [0; 1024]);
            let length = connection.read(&mut line).unwrap_or(0);
            let line = String::from_utf8_lossy(&line[..length]);
            let mut words = line.split_whitespace();
            let (word, numbers) = (words.next(), words.flat_map(str::parse).collect::<Vec<u64>>());
            let request = match (word, &numbers[..]) {
                (Some(protocol::OPEN), &[is_nvidia, age, can_restart, ref channels @ ..]) => {
                    ProcessRequest::Open(DeviceOpening {
                        can_choose_gpu: is_nvidia != 0,
                        age: Duration::from_millis(age),
                        can_restart: can_restart != 0,
                        channels: channels.to_vec(),
                    })
                }
                (Some(protocol::END), &[status, can_restart]) => {
                    ProcessRequest::End { status: status as i32, can_restart: can_restart != 0 }
                }
                (Some(protocol::LISTEN), []) => {
                    self.listening = Some(connection);
                    continue;
                }
                _ => continue,
            };
            self.asking = Some(connection);
            return Some(request);
        }
        None
    }

    /// Redirects these streams of the process, from the next answer on.
    pub fn redirect(&mut self, streams: &[Stream]) -> io::Result<Redirect> {
        let (redirect, writer) = Redirect::open(streams)?;
        for &stream in streams {
            self.output[usize::from(stream == Stream::Stderr)] = Some(writer.try_clone()?);
        }
        Ok(redirect)
    }

    /// Lets the process open the device, or exit. `variable` is a `NAME=VALUE` for it to set. With `must_listen` it
    /// will obey [`Self::order`].
    pub fn let_go_on(&mut self, variable: Option<&str>, must_listen: bool) {
        self.answer(protocol::GO_ON, if must_listen { protocol::MUST_LISTEN } else { 0 }, variable);
    }

    /// Makes a process that waits to exit run its program again.
    pub fn restart(&mut self) {
        self.answer(protocol::RESTART, 0, None);
    }

    fn answer(&mut self, verdict: u8, mut flags: u8, variable: Option<&str>) {
        let output = std::mem::take(&mut self.output);
        for (file, flag) in output.iter().zip([protocol::HAS_STDOUT, protocol::HAS_STDERR]) {
            flags |= if file.is_some() { flag } else { 0 };
        }
        let bytes = [&[verdict, flags], variable.unwrap_or_default().as_bytes()].concat();
        let files: Vec<_> = output.iter().flatten().map(AsFd::as_fd).collect();
        if let Some(Err(error)) =
            self.asking.take().map(|line| sys::send(line.stream.as_fd(), &bytes, &files))
        {
            log::debug!("process {} gets no answer: {error}", self.pid);
        }
    }

    /// Returns `false` if the process does not listen.
    pub fn order(&self, order: ProcessOrder) -> bool {
        let byte = match order {
            ProcessOrder::EmptyCaches => protocol::EMPTY_CACHES,
            ProcessOrder::LockPython => protocol::LOCK_PYTHON,
            ProcessOrder::UnlockPython => protocol::UNLOCK_PYTHON,
            ProcessOrder::GiveUp => protocol::GIVE_UP,
        };
        self.listening.as_ref().is_some_and(|line| sys::send(line.stream.as_fd(), &[byte], &[]).is_ok())
    }
}

/// Whether stdout is an empty file, and not one that is appended to.
pub fn is_stdout_an_empty_file() -> bool {
    let is_empty = fs::metadata("/proc/self/fd/1").is_ok_and(|file| file.is_file() && file.len() == 0);
    is_empty && fcntl(io::stdout(), FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_APPEND == 0)
}

/// Whether this process's stdout is written by no process of the `build` but `process` and its descendants. A shell
/// that has opened the file for its only child does not count.
pub fn is_stdout_only_of(process: Process, build: Process) -> bool {
    let is_its_shell = |parent: &ProcessId| parent.runs_a_shell() && parent.children() == [process.pid];
    let shell = process.pid.info().map(|info| info.parent).filter(is_its_shell);
    let own: Vec<_> = process.with_descendants().map(|own| own.pid).chain(shell).collect();
    let mut others = build.with_descendants().filter(|other| !own.contains(&other.pid));
    !others.any(|other| other.pid != ProcessId::current() && dialect::may_share(other, libc::STDOUT_FILENO))
}

/// The end of the file that is this process's stdout.
pub fn end_of_stdout() -> io::Result<Vec<u8>> {
    let (mut file, mut end) = (File::open("/proc/self/fd/1")?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_WORDS)))?;
    file.take(LAST_WORDS).read_to_end(&mut end).map(|_| end)
}
