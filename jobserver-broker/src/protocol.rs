//! What shims and the broker say to each other: one JSON message a line.
//!
//! [`RELEASE`] is part of the socket's name, so each release runs a broker of its own.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use nix::sys::socket::{getsockopt, sockopt};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::event::{Ceiling, Event, Limit, Route};
use crate::process::Process;
use crate::quantity::{BuildId, Bytes, Millis};
use crate::raw_path::RawPath;
use crate::scheduler::Threads;
use crate::unit::Unit;

pub const VERSION: u32 = 1;
/// Tells this release from every other: its version number, and a fingerprint of its source.
pub const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCE_FINGERPRINT"));
/// A peer that sends a longer line is dropped.
const LONGEST_MESSAGE: usize = 64 << 10;

/// All that the broker needs to know of a build. Every request carries it, so that a new broker can
/// take over from a dead one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildSpec {
    pub id: BuildId,
    pub label: String,
    /// The build lasts no longer than this process.
    pub anchor: Process,
    /// Set if the anchor is ramjob's own, and will say when the build ends. Otherwise the build begins
    /// with its first request, and ends when it has been idle for a while.
    pub owned_since: Option<Moment>,
    pub cores: u32,
    pub ceiling: Option<Ceiling>,
    pub budget: Option<Limit>,
    pub profile: Option<RawPath>,
}

impl BuildSpec {
    /// How many jobs may run at once.
    pub fn width(&self) -> u32 {
        self.ceiling.as_ref().map_or(self.cores, |ceiling| ceiling.jobs.min(self.cores)).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub unix: Millis,
    pub uptime: Millis,
}

impl Moment {
    pub fn now() -> Self {
        Self { unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into(), uptime: uptime().into() }
    }
}

/// A clock that all processes share, and that never jumps.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub unit: Unit,
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    /// It was granted before, by a broker that died or ahead of a Ctrl-Z, and is running.
    pub running: bool,
    /// The compiler, if it is not the child of the process that asks.
    pub adopted: Option<Process>,
    /// What to tidy if the shim is killed: the directory that holds its scratch, and a half-written output.
    pub temp_dir: Option<RawPath>,
    pub output: Option<RawPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub success: bool,
    /// Its status or its output says that SIGKILL or SIGTERM ended it, or one of its steps.
    pub by_sigkill: bool,
    /// The peak of its largest process, as the kernel counted it.
    pub largest: Bytes,
    /// The build tool that will start nothing more if this failure stands.
    pub stops: Option<Process>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToBroker {
    /// Keeps the build open for as long as this connection. Answered by [`ToClient::Opened`].
    Open(BuildSpec),
    /// Ends every job of the open build, and refuses new ones.
    Abort,
    /// Answered by [`ToClient::Closed`] once the log and the history are saved.
    Close { status: i32 },
    /// Adds an event to the build's log.
    Note(BuildSpec, Event),
    /// Asks to run a job. A connection serves one job.
    Acquire(BuildSpec, JobSpec),
    /// The compiler has exited. A failure is answered by [`ToClient::Again`] or [`ToClient::Final`].
    Exited(Exit),
    /// The shim lets go of its job in good order.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToClient {
    Opened {
        log: Option<RawPath>,
    },
    Closed,
    Grant {
        threads: u32,
    },
    /// The process that asks is part of a compile that has its grant.
    Inside,
    /// This build tool has seen a failure, so the jobs that it started ahead of time should leave the
    /// queue, and wait to be interrupted.
    Withdraw(Process),
    Pause,
    Resume,
    Kill,
    /// The attempt was lost to memory: discard it, and wait for another grant.
    Again,
    /// The failure stands.
    Final,
    /// Something to tell the person.
    Warn(String),
    /// The build was interrupted or killed.
    Abort,
}

/// One end of a connection between two processes of the same user.
pub struct Wire {
    stream: UnixStream,
    inbox: Vec<u8>,
    /// The process at the other end.
    pub peer: i32,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
        if peer.uid() != geteuid().as_raw() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the socket's peer is another user"));
        }
        Ok(Self { stream, inbox: Vec::new(), peer: peer.pid() })
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&self.stream).write_all(&line)
    }

    /// Reads once, and returns the messages that are whole. An error means that the connection is over.
    pub fn receive<M: DeserializeOwned>(&mut self) -> io::Result<Vec<M>> {
        let mut chunk = [0; 4096];
        match self.stream.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.inbox.extend_from_slice(&chunk[..length]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        if self.inbox.len() > LONGEST_MESSAGE {
            return Err(io::Error::new(ErrorKind::InvalidData, "the message is too long"));
        }
        let whole = self.inbox.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = self.inbox.split_off(whole);
        let lines = std::mem::replace(&mut self.inbox, rest);
        lines.split_inclusive(|&byte| byte == b'\n').map(|line| Ok(serde_json::from_slice(line)?)).collect()
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
