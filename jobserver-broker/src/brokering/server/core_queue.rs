//! Hands out cores to a build tool's commands that are no tasks, such as generators and archivers.
//!
//! Under look-ahead a build tool starts far more commands than there are cores, so each such command waits
//! here for a core. The waiting shim then execs the real command, which closes the connection. From then on
//! the broker watches the process instead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use platform::events::EventSource;
use platform::exit;
use platform::process::{ExitWatch, Process, ProcessId};

use crate::brokering::activity::Activity;
use crate::brokering::protocol::{CommandLimits, StoppingTool};
use crate::model::{BuildId, TaskId};
use crate::tuning::stall::{FIRST_CORE_WAIT, SHORT_STALL};

/// Commands go by their connections' ids, which are in the order of arrival.
#[derive(Default)]
pub struct CoreQueue {
    waiting: BTreeMap<TaskId, WaitingCommand>,
    running: BTreeMap<TaskId, RunningCommand>,
}

struct WaitingCommand {
    build: BuildId,
    limits: CommandLimits,
    /// The build tool that has started the command.
    tool: Option<Process>,
    process: Process,
    since: Duration,
}

struct RunningCommand {
    build: BuildId,
    process: Process,
    tool: Option<Process>,
    exit: ExitWatch,
    since: Duration,
    activity: Activity,
    /// The tasks and commands that this command has started. While there are any, they use its core.
    below: BTreeSet<TaskId>,
    /// The command seemed to wait for another that had no core, so it no longer counts against a core.
    gave_up_core: bool,
}

impl RunningCommand {
    fn uses_a_core(&self) -> bool {
        self.below.is_empty() && !self.gave_up_core
    }

    fn failure(&self) -> Option<StoppingTool> {
        let status = self.exit.status().filter(|status| !status.success())?;
        Some(StoppingTool { tool: self.tool?, failure: Some((self.process, exit::number(status))) })
    }
}

/// What the tasks of one build are doing.
#[derive(Clone, Copy, Default)]
pub struct TaskLoad {
    pub cores: u32,
    pub is_progressing: bool,
    pub has_waiting: bool,
    /// How many cores the other builds leave to this one. `None` if no other build wants any.
    pub fair_cores: Option<u32>,
}

impl CoreQueue {
    pub fn builds(&self) -> BTreeSet<BuildId> {
        self.waiting
            .values()
            .map(|command| command.build)
            .chain(self.running.values().map(|command| command.build))
            .collect()
    }

    pub fn waiting_in(&self, build: BuildId) -> impl Iterator<Item = TaskId> {
        self.waiting.iter().filter(move |(_, command)| command.build == build).map(|(&id, _)| id)
    }

    pub fn cores_used_in(&self, build: BuildId) -> u32 {
        self.running.values().filter(|command| command.build == build && command.uses_a_core()).count() as u32
    }

    pub fn exits(&self) -> impl Iterator<Item = Option<EventSource<'_>>> {
        self.running.values().map(|command| command.exit.source())
    }

    pub fn enter(
        &mut self,
        now: Duration,
        id: TaskId,
        build: BuildId,
        limits: CommandLimits,
        process: Process,
    ) {
        self.note_below(id, process.pid);
        let tool = process.pid.ancestry().nth(1).map(|parent| parent.process);
        self.waiting.insert(id, WaitingCommand { build, limits, tool, process, since: now });
    }

    /// Forgets a command that has closed its connection before it had a core.
    pub fn leave(&mut self, id: TaskId) {
        if self.waiting.remove(&id).is_some() {
            self.forget_below(id);
        }
    }

    /// Notes that the process `pid` wants a core. If a running command is among its ancestors, that command's
    /// core is freed, or the two would wait for each other.
    pub fn note_below(&mut self, id: TaskId, pid: ProcessId) {
        if self.running.is_empty() {
            return;
        }
        for above in pid.ancestry() {
            if let Some(command) = self.running.values_mut().find(|command| command.process == above.process)
            {
                command.below.insert(id);
                return;
            }
        }
    }

    pub fn forget_below(&mut self, id: TaskId) {
        self.running.values_mut().for_each(|command| _ = command.below.remove(&id));
    }

    /// Whether the task `id` is part of a command of `tool` that has had its core, and so may have changed files.
    pub fn has_begun(&self, id: TaskId, tool: Process) -> bool {
        self.running.values().any(|command| command.tool == Some(tool) && command.below.contains(&id))
    }

    /// Forgets the commands that have exited. Returns the build of each, with the command's failure if the
    /// system shows one.
    pub fn collect_exits(&mut self) -> Vec<(BuildId, Option<StoppingTool>)> {
        let exited: Vec<_> =
            self.running.iter().filter(|(_, command)| command.exit.has_exited()).map(|(&id, _)| id).collect();
        let mut ends = Vec::new();
        for id in exited {
            ends.extend(self.running.remove(&id).map(|command| (command.build, command.failure())));
            self.forget_below(id);
        }
        ends
    }

    /// Gives the free cores of `build` to its first waiting commands. Returns the ids of those commands.
    pub fn start_in(&mut self, now: Duration, build: BuildId, tasks: TaskLoad) -> Vec<TaskId> {
        let (mut started, mut has_stalled) = (Vec::new(), self.relieve_stall(now, build, tasks));
        for id in self.waiting_in(build).collect::<Vec<_>>() {
            let WaitingCommand { limits, tool, process, .. } = self.waiting[&id];
            let is_full = tasks.cores + self.cores_used_in(build)
                >= limits.cores.min(tasks.fair_cores.unwrap_or(u32::MAX));
            let siblings = self.running.values().filter(|command| command.tool == tool).count();
            if (is_full && !has_stalled) || siblings >= limits.siblings as usize {
                continue;
            }
            self.waiting.remove(&id);
            let (exit, mut activity) = (ExitWatch::new(process), Activity::default());
            activity.progress(now);
            let (below, gave_up_core) = (BTreeSet::new(), false);
            let command =
                RunningCommand { build, process, tool, exit, since: now, activity, below, gave_up_core };
            self.running.insert(id, command);
            started.push(id);
            has_stalled = false;
        }
        started
    }

    /// The running commands may be waiting for one that has no core, as the two ends of a pipe do. So when
    /// nothing makes progress, one running command gives up its core. Returns `true` if tasks use all the
    /// cores and have stalled, so that a command must start beyond the limit.
    fn relieve_stall(&mut self, now: Duration, build: BuildId, tasks: TaskLoad) -> bool {
        let first_waiting =
            self.waiting.values().find(|command| command.build == build).map(|command| command.since);
        if first_waiting.is_none() && !tasks.has_waiting {
            return false;
        }
        let mut running: Vec<_> =
            self.running.values_mut().filter(|command| command.build == build).collect();
        let last_change = running.iter().map(|command| command.since).chain(first_waiting).max();
        let given_up = running.iter().filter(|command| command.gave_up_core).count().min(16) as u32;
        let is_overdue = last_change.is_some_and(|at| now > at + FIRST_CORE_WAIT * (1 << given_up));
        running.retain(|command| command.uses_a_core());
        for command in &mut running {
            // The processes are listed only when a reading is due.
            let processes = [command.process].into_iter().flat_map(Process::with_descendants);
            command.activity.read(now, processes.map(|process| process.pid));
        }
        let is_idle = !tasks.is_progressing
            && running.iter().all(|command| command.activity.idle_time() >= SHORT_STALL);
        if (is_idle || is_overdue)
            && let Some((first, others)) = running.split_first_mut()
        {
            first.gave_up_core = true;
            // The command that starts now may end the stall, so the other commands' idle time starts again
            // from zero.
            others.iter_mut().for_each(|command| command.activity.progress(now));
            return false;
        }
        is_idle && tasks.cores > 0
    }
}
