//! Hands out cores to a build tool's commands that are no tasks, such as generators and archivers.
//!
//! Under look-ahead a build tool starts far more commands than there are cores, so each such command waits
//! here for a core. The waiting shim then execs the real command, which closes the connection. From then on
//! the broker watches the process instead.
//!
//! The command with the longest chain goes first. It goes before the build's tasks too, unless one of those has a
//! clearly longer chain. The command then *yields*: it takes only a core that the scheduler has left idle.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use platform::events::{EventSource, uptime};
use platform::exit;
use platform::process::{ExitWatch, Process, ProcessId};

use crate::brokering::activity::Activity;
use crate::brokering::protocol::{CommandLimits, StoppingTool};
use crate::model::{BuildId, CommandChain, TaskId};
use crate::tuning::chains::LONGEST_YIELDING;
use crate::tuning::stall::{FIRST_CORE_WAIT, SHORT_STALL};

/// Commands go by their connections' ids, which are in the order of arrival.
#[derive(Default)]
pub struct CoreQueue {
    waiting: BTreeMap<TaskId, WaitingCommand>,
    running: BTreeMap<TaskId, RunningCommand>,
    /// The commands that have ended since [`Self::take_ends`], each with its length unless it has failed.
    ends: Vec<(TaskId, Option<Duration>)>,
}

struct WaitingCommand {
    build: BuildId,
    limits: CommandLimits,
    /// The build tool that has started the command.
    tool: Option<Process>,
    process: Process,
    since: Duration,
    /// The length of the command's chain. Infinite if that is unknown.
    urgency: f32,
    yields: bool,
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
        self.waiting.insert(
            id,
            WaitingCommand {
                build,
                limits,
                tool,
                process,
                since: now,
                urgency: f32::INFINITY,
                yields: false,
            },
        );
    }

    /// Forgets a command that has closed its connection before it had a core.
    pub fn leave(&mut self, id: TaskId) {
        if self.waiting.remove(&id).is_some() {
            self.ends.push((id, None));
            self.forget_below(id);
        }
    }

    /// Notes that the process `pid` wants a core. If a running command is among its ancestors, that command's
    /// core is freed, or the two would wait for each other.
    pub fn note_below(&mut self, id: TaskId, pid: ProcessId) {
        if let Some(command) = self.command_above(pid).and_then(|above| self.running.get_mut(&above)) {
            command.below.insert(id);
        }
    }

    /// The nearest running command among the process `pid` and its ancestors.
    pub fn command_above(&self, pid: ProcessId) -> Option<TaskId> {
        if self.running.is_empty() {
            return None;
        }
        let command_of = |process| self.running.iter().find(|(_, command)| command.process == process);
        pid.ancestry().find_map(|above| Some(*command_of(above.process)?.0))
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
            let Some(command) = self.running.remove(&id) else { continue };
            let failure = command.failure();
            self.ends.push((id, failure.is_none().then(|| uptime().saturating_sub(command.since))));
            ends.push((command.build, failure));
            self.forget_below(id);
        }
        ends
    }

    pub fn take_ends(&mut self) -> Vec<(TaskId, Option<Duration>)> {
        mem::take(&mut self.ends)
    }

    /// Orders the waiting commands of `build` among its waiting tasks, whose longest chain is `longest_task`. Returns
    /// the chains of the commands that yield, and would start if a core were left to them, longest first.
    pub fn line_up(
        &mut self,
        now: Duration,
        build: BuildId,
        chain_of: impl Fn(TaskId) -> Option<CommandChain>,
        longest_task: Option<CommandChain>,
    ) -> Vec<CommandChain> {
        let running = self.running.values().filter(|command| command.build == build).count();
        let mut yielding = Vec::new();
        for (&id, command) in self.waiting.iter_mut().filter(|(_, command)| command.build == build) {
            let Some(chain) = chain_of(id) else { continue };
            command.urgency = chain.length();
            command.yields = !chain.begins_briefly()
                && now < command.since + LONGEST_YIELDING
                && longest_task.is_some_and(|task| task.is_clearly_longer_than(chain));
            yielding.extend((command.yields && running < command.limits.siblings as usize).then_some(chain));
        }
        yielding.sort_by(|a, b| b.length().total_cmp(&a.length()));
        yielding
    }

    /// Returns `true` if any command was yielding.
    pub fn stop_yielding(&mut self) -> bool {
        self.waiting.values_mut().fold(false, |any, command| mem::take(&mut command.yields) | any)
    }

    /// Gives the free cores of `build` to its first waiting commands. Returns the ids of those commands.
    pub fn start_in(&mut self, now: Duration, build: BuildId, tasks: TaskLoad) -> Vec<TaskId> {
        let (mut started, mut has_stalled) = (Vec::new(), self.relieve_stall(now, build, tasks));
        let mut queue: Vec<_> =
            self.waiting_in(build).filter(|id| has_stalled || !self.waiting[id].yields).collect();
        queue.sort_by(|a, b| self.waiting[b].urgency.total_cmp(&self.waiting[a].urgency));
        for id in queue {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_start_by_their_chains_and_yield_to_a_longer_task_but_not_for_ever() {
        let (build, limits) = (BuildId(1), CommandLimits { cores: 8, siblings: 8 });
        // The commands are a short chain, a long one, a brief command, and one that the graph lacks.
        let chain = |own, tail| CommandChain { own, tail, is_measured: true };
        let chain_of = |id: TaskId| {
            [Some(chain(1.0, 1.0)), Some(chain(1.0, 9.0)), Some(chain(0.0, 0.0)), None][id.0 as usize]
        };
        let busy = TaskLoad { is_progressing: true, ..TaskLoad::default() };
        for (now, first, spare) in
            [(Duration::ZERO, &[3, 1, 2][..], &[0][..]), (LONGEST_YIELDING, &[3, 1, 0, 2], &[])]
        {
            let mut queue = CoreQueue::default();
            (0..4).for_each(|id| queue.enter(Duration::ZERO, TaskId(id), build, limits, Process::current()));
            let start = |queue: &mut CoreQueue| {
                Vec::from_iter(queue.start_in(now, build, busy).iter().map(|id| id.0))
            };

            assert_eq!(queue.line_up(now, build, chain_of, Some(chain(5.0, 0.0))).len(), spare.len());
            assert_eq!(start(&mut queue), first);
            queue.stop_yielding();
            assert_eq!(start(&mut queue), spare);
        }
    }
}
