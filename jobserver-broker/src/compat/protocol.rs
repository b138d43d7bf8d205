//! The broker's messages as they were released. The broker still reads and writes the same JSON.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use platform::compat::{connection, peer_and_fd};
pub use platform::events::uptime;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::event::{Ceiling, Event, Limit, Route};
use super::process::Process;
use crate::brokering as new;
pub use crate::brokering::Moment;
use crate::model::{BuildId, Bytes, RawPath, Threads, Unit};

pub const VERSION: u32 = 1;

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
    /// This build tool has seen a failure, so the jobs that it started ahead of time need not run.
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

pub struct Wire {
    wire: new::Wire,
    pub peer: i32,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        connection(stream).map(new::Wire::new).map(Self::from_new)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.wire.send(message)
    }

    pub fn receive<M: DeserializeOwned>(&mut self) -> io::Result<Vec<M>> {
        self.wire.receive()
    }

    pub(super) fn from_new(wire: new::Wire) -> Self {
        Self { peer: peer_and_fd(&wire.connection).0, wire }
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        peer_and_fd(&self.wire.connection).1
    }
}
