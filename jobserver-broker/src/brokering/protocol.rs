//! What shims and the broker say to each other.
//!
//! [`RELEASE`] is part of the socket's name, so each release runs a broker of its own.

use std::time::SystemTime;

use platform::events::uptime;
use platform::gpus::GpuFilter;
use platform::process::Process;
use serde::{Deserialize, Serialize};

use crate::model::{
    BuildId, Bytes, Ceiling, CommandKey, Event, FrameworkSwitches, GpuLimits, Limit, Mechanism, Millis,
    RawPath, Route, ShimmedStep, StepOrder, TaskTraits, Threads, Unit,
};
use crate::store::output::OutputFile;

/// Tells this release from every other: its version number, and a fingerprint of its source.
pub const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCE_FINGERPRINT"));

/// A variable that is set for everything that a granted task starts. Its value is the process id of the
/// task's shim. A server such as sccache's passes its client's environment on to the compiler, and so shows
/// which task the compiler works for.
pub const GRANT_VARIABLE: &str = "_RAMJOB_INSIDE";

/// All that the broker needs to know of a build. Every request carries this, so that a new broker can take
/// over from a dead one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildSpec {
    pub id: BuildId,
    pub label: String,
    /// The build lasts no longer than this process.
    pub anchor: Process,
    /// When the build began, if the anchor is a supervisor that will report the build's end. With `None` the
    /// build begins with its first request, and ends when it has been idle for a while.
    pub owned_since: Option<Moment>,
    pub cores: u32,
    pub ceiling: Option<Ceiling>,
    pub budget: Option<Limit>,
    pub profile: Option<RawPath>,
    /// The build's clients want to be sent [`ToClient::Reason`].
    pub wants_reasons: bool,
    /// The tasks are the experiments of `ramjob why`. They are scheduled, but leave no log and no history.
    pub is_aside: bool,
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
    /// The task is running already: a broker that has since died granted it, or it was suspended with Ctrl-Z.
    pub running: bool,
    /// The task's process, if that is not the child of the process that asks.
    pub adopted: Option<Process>,
    /// The directory in which the task's scratch directory lies. The broker sweeps it if the shim is killed.
    pub temp_dir: Option<RawPath>,
    /// The task's output, which the broker removes if the shim is killed while the file may be half written.
    pub output: Option<OutputFile>,
    /// `None` for a task that uses no GPU.
    pub gpu: Option<GpuSpec>,
}

/// A build tool that is about to build a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeSpec {
    pub tool: String,
    pub dir: RawPath,
    /// A file with the tool's [`BuildGraph`](crate::model::BuildGraph) as JSON, which the broker reads and removes.
    /// `None` if the broker is to learn the graph.
    pub graph: Option<RawPath>,
    /// How many commands the tool may have begun at once.
    pub window: u32,
}

/// When a build tool's command that is no task may start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandLimits {
    /// The command waits while the build's tasks and commands use this many cores, unless they have stalled.
    pub cores: u32,
    /// The command waits in any case while its build tool runs this many such commands, which is as many as
    /// the tool would run without ramjob.
    pub siblings: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptExit {
    pub success: bool,
    /// `false` if the exit status could not be seen. `success` and `looks_killed` are then guesses, which
    /// guide history but are never reported.
    pub is_seen: bool,
    /// The exit status or the output says that SIGKILL or SIGTERM ended the attempt, or one of its steps.
    pub looks_killed: bool,
    /// The peak of the attempt's largest process, as the kernel counted it.
    pub largest: Bytes,
    /// The processor time of all of the attempt's processes.
    #[serde(default)]
    pub cpu: Millis,
    /// The build tool that will start no more commands unless this failure is retried.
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
    /// The failed command and its exit status, if only the broker has seen that failure.
    pub failure: Option<(Process, i32)>,
}

impl From<Process> for StoppingTool {
    fn from(tool: Process) -> Self {
        Self { tool, failure: None }
    }
}

#[allow(clippy::large_enum_variant, reason = "a message lives only until it is sent or handled")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToBroker {
    /// Keeps the build open for as long as this connection. Answered by [`ToClient::Opened`].
    Open(BuildSpec),
    /// Ends every task of the open build, and refuses new ones.
    Abort,
    /// Answered by [`ToClient::Closed`] once the log and the history are saved. A connection that has opened no
    /// build closes none, and only waits for that.
    Close { status: i32 },
    /// Ends the builds that are open only because another command might yet join them. Answered as [`Self::Close`] is.
    EndIdleBuilds,
    /// Adds an event to the build's log.
    Note(BuildSpec, Event),
    /// Has the broker order the tool's commands by their chains.
    Follow(BuildSpec, TreeSpec),
    /// Asks to run a task. A connection serves one task.
    Acquire(BuildSpec, TaskSpec),
    /// Asks for a core for this process, which is a build tool's command but no task. Answered by
    /// [`ToClient::Grant`]. The process then counts against a core until it exits, although the connection
    /// closes.
    AwaitCore(BuildSpec, Process, CommandLimits, CommandKey),
    /// All steps of the running attempt that have shims. It is sent whenever the list changes.
    Steps(Vec<ShimmedStep>),
    /// The attempt has exited. A failure is answered by [`ToClient::Again`] or [`ToClient::Final`].
    Exited(AttemptExit),
    /// This build tool has seen a command fail. Each client that waits is sent [`ToClient::Withdraw`].
    Stopping(BuildSpec, Process),
    /// A pause or a kill of the client's task has had no effect.
    Lost(Mechanism),
    /// The shim abandons its task, and has cleaned up after the task itself.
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
    /// Replaces `Pong` for a task in the backlog. Thousands of those would keep the broker busy with their pings.
    PingLater,
    Grant {
        threads: u32,
    },
    /// The process that asks is part of a task that has a grant already, and needs none of its own.
    Inside,
    /// This build tool has seen a failure. The tasks that the tool started ahead of time should leave the
    /// queue, and wait to be interrupted.
    Withdraw(StoppingTool),
    Pause,
    Resume,
    Kill,
    /// Pause these steps until another list replaces this one. They stay paused even when the task is
    /// resumed.
    PauseSteps(Vec<u32>),
    /// An order for one of the steps in [`ToBroker::Steps`].
    OrderStep {
        step: u32,
        order: StepOrder,
    },
    /// Run every later attempt with the settings that trade time for memory.
    BeLean,
    /// Run the next attempt on this GPU, with these variables. A variable whose value is `None` is removed.
    UseGpu {
        gpu: String,
        variables: Vec<(String, Option<String>)>,
    },
    /// The worker whose test waits must free the GPU memory that it keeps.
    FreeGpuMemory,
    /// The attempt was killed or ran out of memory. Discard its results, and wait for another grant.
    Again,
    /// The broker has forgotten the task, because the client did not obey [`Self::Kill`] in time. The client
    /// must send [`ToBroker::Acquire`] again.
    AskAgain,
    /// The failed task is not retried.
    Final,
    /// Something to tell the user when the task is over.
    Warn(String),
    /// Something to tell the user at once.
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
    /// Set for the task when it is placed on a GPU.
    pub switches: FrameworkSwitches,
    /// No GPU can be chosen for the task, which uses the first that `filter` leaves.
    pub keeps_first_gpu: bool,
    /// This field and the next five are as in [`crate::model::GpuRequest`].
    pub is_held_at_device: bool,
    #[serde(default)]
    pub is_in_a_pool: bool,
    pub may_retry: bool,
    pub is_in_a_worker: bool,
    pub may_keep_memory: bool,
    pub placed: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuShortage {
    /// `false` for a bare "out of memory", which may be about the host's memory.
    pub names_the_gpu: bool,
    /// The text says only that the GPU is busy, as when another process has a GPU in exclusive-process mode.
    pub is_only_busy: bool,
    /// The size of the allocation that failed.
    pub asked: Option<Bytes>,
}
