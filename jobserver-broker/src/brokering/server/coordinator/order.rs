//! Puts a build's tasks and its other commands in one order, by their chains.

use std::time::Duration;

use platform::events::uptime;
use platform::process::ProcessId;

use super::Coordinator;
use crate::brokering::protocol::{BuildSpec, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::chains::{LoadedTree, OpenCommand};
use crate::brokering::server::task::BrokerTask;
use crate::model::{BuildId, CommandChain, CommandKey, Event, Millis, TaskId, TaskState, UnitKind};

impl Coordinator {
    pub fn follow(&mut self, mut tree: LoadedTree, builds: &mut Builds) {
        if let Some(timings) = self.chains.conclude_earlier_run(&tree) {
            builds.storage.save_timings(tree.build, tree.file.clone(), timings.clone());
            tree.timings = timings;
        }
        if tree.graph.is_none() {
            builds.log(tree.build, Event::Slots { jobs: tree.window });
        }
        self.chains.follow(uptime(), tree);
    }

    /// The chain of the command that the process `pid` is part of, as a nested build tool is.
    pub fn chain_around(&self, pid: ProcessId) -> Option<CommandChain> {
        self.chains.chain_of(self.core_queue.command_above(pid)?)
    }

    /// Saves what the build has measured, for the next build of its trees.
    pub fn save_timings(&mut self, build: BuildId, builds: &mut Builds) {
        for (file, timings) in self.chains.conclude(build) {
            builds.storage.save_timings(build, file, timings);
        }
    }

    /// Notes the arrival of a task, and returns its chain.
    pub(super) fn place_task(
        &mut self,
        id: TaskId,
        task: &BrokerTask,
        build: &BuildSpec,
    ) -> Option<CommandChain> {
        let (unit, output) = (&task.spec.unit, task.spec.output.as_ref());
        let in_graph = output.map(|output| CommandKey::of_output(output.path()));
        // Flags may differ in every build, as with a version stamp, so the output is the better name.
        let learned_as = Some(in_graph.unwrap_or_else(|| CommandKey::of_unit(unit)));
        let chain = self.chains.arrive(
            uptime(),
            id,
            OpenCommand { build: task.build, in_graph, learned_as, kind: unit.kind },
        )?;
        if build.wants_reasons {
            self.outbox.send(id, ToClient::Reason(format!("begins a chain of {chain}")));
        }
        Some(chain)
    }

    /// Notes the arrival of a command that waits for a core.
    pub fn place_command(&mut self, id: TaskId, build: BuildId, key: CommandKey) {
        let command = OpenCommand { build, in_graph: Some(key), learned_as: None, kind: UnitKind::Command };
        self.chains.arrive(uptime(), id, command);
    }

    /// Notes the end of a task or another command. The lengths are as in [`Chains::leave`](super::Chains::leave).
    pub(super) fn leave_chain(
        &mut self,
        id: TaskId,
        length: Option<Millis>,
        elapsed: Option<Millis>,
        builds: &mut Builds,
    ) {
        if let Some((build, events)) = self.chains.leave(uptime(), id, length, elapsed) {
            events.into_iter().for_each(|event| builds.log(build, event));
        }
    }

    /// Before the scheduler decides: tells it which chains want cores, and makes each waiting command yield if a
    /// waiting task has a clearly longer chain.
    pub(super) fn order_commands(&mut self, now: Duration, builds: &mut Builds) {
        for (id, length) in self.core_queue.take_ends() {
            self.leave_chain(id, length.map(Into::into), None, builds);
        }
        self.has_news |= self.chains.expire(now);
        let cores = |build| builds.get(build).map_or(0, |build| build.spec.cores as usize);
        let mut awaited: Vec<_> = self.chains.expected(cores).collect();
        for build in self.core_queue.builds() {
            let held =
                self.tasks.iter().filter(|(_, task)| task.build == build && task.state == TaskState::Waiting);
            let chains = held.filter_map(|(&id, _)| self.chains.chain_of(id));
            let longest = chains.max_by(|a, b| a.length().total_cmp(&b.length()));
            let yielding = self.core_queue.line_up(now, build, |id| self.chains.chain_of(id), longest);
            awaited.extend(yielding.into_iter().take(cores(build)).map(|chain| (build, chain)));
        }
        let group_of = |build| self.tasks.values().find(|task| task.build == build).map(|task| task.group);
        let awaited = awaited.into_iter().filter_map(|(build, chain)| Some((group_of(build)?, chain)));
        // A core that was left to a command may be free for a task now.
        self.has_news |= self.scheduler.set_awaited(awaited.collect());
    }

    /// After the scheduler has decided: gives the cores that no task has taken to the commands that yielded.
    pub fn hand_out_spare_cores(&mut self, builds: &mut Builds) {
        if self.core_queue.stop_yielding() {
            self.hand_out_cores(uptime(), builds);
        }
    }
}
