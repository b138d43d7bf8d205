//! What shims and the broker say to each other.
//!
//! [`RELEASE`] is part of the socket's name, so each release runs a broker of its own.

use std::time::SystemTime;

use platform::events::uptime;
use platform::gpus::GpuFilter;
use platform::process::Process;
use serde::{Deserialize, Serialize};

use crate::model::{
    BuildId, Bytes, Ceiling, Event, GpuLimits, Limit, Millis, RawPath, Route, TaskTraits, Threads, Unit,
};
use crate::store::output::OutputFile;

/// Tells this release from every other: its version number, and a fingerprint of its source.
pub const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCE_FINGERPRINT"));

/// Set for everything that a granted task starts, to the id of the task's shim. A server that passes its
/// client's environment on to a compiler thereby shows whose work that is.
pub const GRANT_VARIABLE: &str = "_RAMJOB_INSIDE";

/// All that the broker needs to know of a build. Every request carries it, so that a new broker can
/// take over from a dead one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildSpec {
    pub id: BuildId,
    pub label: String,
    /// The build lasts no longer than this process.
    pub anchor: Process,
    /// When the build began, if the anchor is a supervisor and will say when it ends. Otherwise the build
    /// begins with its first request, and ends when it has been idle for a while.
    pub owned_since: Option<Moment>,
    pub cores: u32,
    pub ceiling: Option<Ceiling>,
    pub budget: Option<Limit>,
    pub profile: Option<RawPath>,
    /// Its clients want to be sent [`ToClient::Reason`].
    pub wants_reasons: bool,
}

impl BuildSpec {
    /// How many tasks may run at once.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub unit: Unit,
    pub source_size: u64,
    pub route: Route,
    pub threads: Threads,
    pub traits: TaskTraits,
    /// It was granted before, by a broker that died or ahead of a Ctrl-Z, and is running.
    pub running: bool,
    /// The compiler, if it is not the child of the process that asks.
    pub adopted: Option<Process>,
    /// What to tidy if the shim is killed: the directory that holds its scratch, and a half-written output.
    pub temp_dir: Option<RawPath>,
    pub output: Option<OutputFile>,
    /// `None` for a task that uses no GPU.
    pub gpu: Option<GpuSpec>,
}

/// When a build tool's command that is no task may start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandLimits {
    /// It waits while the build's tasks and commands use this many cores, unless they seem to wait for it.
    pub cores: u32,
    /// It waits in any case while its tool runs this many such commands, which is as many as it would without ramjob.
    pub siblings: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptExit {
    pub success: bool,
    /// False if its status could not be seen. `success` and `looks_killed` are then guesses, which guide history
    /// but are never reported.
    pub is_seen: bool,
    /// Its status or its output says that SIGKILL or SIGTERM ended it, or one of its steps.
    pub looks_killed: bool,
    /// The peak of its largest process, as the kernel counted it.
    pub largest: Bytes,
    /// The build tool that will start nothing more if this failure stands.
    pub stops: Option<Process>,
    /// What the output of a failed attempt says about running out of GPU memory.
    pub gpu_shortage: Option<GpuShortage>,
    /// The most GPU memory that the attempt used, by its own count.
    pub gpu_peak: Option<Bytes>,
}

/// A build tool that has seen a command fail, and only waits for the commands that it has started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoppingTool {
    pub tool: Process,
    /// The failed command and its exit status, where only the broker has seen them.
    pub failure: Option<(Process, i32)>,
}

impl From<Process> for StoppingTool {
    fn from(tool: Process) -> Self {
        Self { tool, failure: None }
    }
}

#[expect(clippy::large_enum_variant, reason = "a message lives only until it is sent or handled")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToBroker {
    /// Keeps the build open for as long as this connection. Answered by [`ToClient::Opened`].
    Open(BuildSpec),
    /// Ends every task of the open build, and refuses new ones.
    Abort,
    /// Answered by [`ToClient::Closed`] once the log and the history are saved.
    Close { status: i32 },
    /// Adds an event to the build's log.
    Note(BuildSpec, Event),
    /// Asks to run a task. A connection serves one task.
    Acquire(BuildSpec, TaskSpec),
    /// Asks for a core for this process, which is a build tool's command but no task. It is answered by
    /// [`ToClient::Grant`], and then counts until it exits, although the connection closes.
    AwaitCore(BuildSpec, Process, CommandLimits),
    /// The compiler has exited. A failure is answered by [`ToClient::Again`] or [`ToClient::Final`].
    Exited(AttemptExit),
    /// This build tool has seen a command fail. Each client that waits is sent [`ToClient::Withdraw`].
    Stopping(BuildSpec, Process),
    /// The shim gives its task up, and has cleaned up after it.
    Leave,
    /// Answered by [`ToClient::Pong`].
    Ping,
    /// The client has had no answer for too long, and has gone to another broker with its task or its build.
    Desert,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToClient {
    Opened {
        log: Option<RawPath>,
    },
    Closed,
    Pong,
    Grant {
        threads: u32,
    },
    /// The process that asks is part of a compile that has its grant.
    Inside,
    /// This build tool has seen a failure, so the tasks that it started ahead of time should leave the
    /// queue, and wait to be interrupted.
    Withdraw(StoppingTool),
    Pause,
    Resume,
    Kill,
    /// These steps stand still, whether or not the task is paused, until another list replaces this one.
    PauseSteps(Vec<u32>),
    /// Every later attempt is to be lean.
    BeLean,
    /// The next attempt is to run on this GPU, with these variables set, or removed where they have no value.
    UseGpu {
        gpu: String,
        variables: Vec<(String, Option<String>)>,
    },
    /// The attempt was lost to memory: discard it, and wait for another grant.
    Again,
    /// The broker has forgotten the task, which did not obey [`Self::Kill`] in time. Its client must ask afresh.
    AskAgain,
    /// The failure stands.
    Final,
    /// Something to tell the person when the task is over.
    Warn(String),
    /// Something to tell the person at once.
    Tell(String),
    /// Why the broker has decided as it has, for the debug log.
    Reason(String),
    /// The build was interrupted or killed.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuSpec {
    pub limits: GpuLimits,
    pub filter: GpuFilter,
    /// Where the client would find the driver's libraries. The broker has no environment of its own.
    pub library_path: RawPath,
    /// The task may be paused by moving its GPU memory to the host.
    pub may_move: bool,
    /// These are as in [`crate::model::GpuRequest`].
    pub may_retry: bool,
    pub is_in_a_worker: bool,
    pub placed: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuShortage {
    /// False for a bare "out of memory", which may be about the host's.
    pub names_the_gpu: bool,
    /// The size of the allocation that failed.
    pub asked: Option<Bytes>,
}
