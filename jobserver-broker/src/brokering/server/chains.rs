//! The graphs of the open builds, and the place of each task and command in them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::longest_paths::{EndedCommand, LongestPaths};
use crate::model::{BuildGraph, BuildId, CommandChain, CommandKey, Event, Millis, TaskId, Timings, UnitKind};
use crate::scheduling::ChainTracker;
use crate::store::TimingsFile;

/// What the storage has read for a build tool that is about to start.
pub struct LoadedTree {
    pub build: BuildId,
    pub file: TimingsFile,
    pub timings: Timings,
    /// `None` if the graph has to be learned.
    pub graph: Option<BuildGraph>,
    pub window: u32,
    /// The chain of another tool's command that has started this tool. Its tail follows each chain of this tree.
    pub outer: Option<CommandChain>,
}

struct FollowedTree {
    build: BuildId,
    file: TimingsFile,
    is_learned: bool,
    outer: Option<CommandChain>,
    tracker: ChainTracker,
    /// `None` for a learned graph.
    paths: Option<LongestPaths>,
}

/// A task or a command that has arrived and not ended.
pub struct OpenCommand {
    pub build: BuildId,
    /// How a graph from a build tool names the command. `None` for a task with no output.
    pub in_graph: Option<CommandKey>,
    /// How a learned graph names the command. `None` for one that is no task.
    pub learned_as: Option<CommandKey>,
    pub kind: UnitKind,
}

/// Where an open command has been found.
struct PlaceInGraph {
    tree: u64,
    key: CommandKey,
    chain: CommandChain,
}

#[derive(Default)]
pub struct Chains {
    /// One build may run several tools, so the trees are numbered as they come.
    trees: BTreeMap<u64, FollowedTree>,
    trees_followed: u64,
    open: BTreeMap<TaskId, (OpenCommand, Option<PlaceInGraph>)>,
}

impl Chains {
    /// Begins to follow a tree. A build has one learned graph, in which the tasks of all its makes take part.
    pub fn follow(
        &mut self,
        now: Duration,
        LoadedTree { build, file, timings, graph, window, outer }: LoadedTree,
    ) {
        let tracker = match &graph {
            Some(graph) => ChainTracker::of_graph(now, graph, timings, window),
            None if self.trees.values().any(|tree| tree.build == build && tree.is_learned) => return,
            None => ChainTracker::learning(timings, window),
        };
        self.trees_followed += 1;
        self.trees.insert(
            self.trees_followed,
            FollowedTree {
                build,
                file,
                is_learned: graph.is_none(),
                outer,
                tracker,
                paths: graph.map(LongestPaths::new),
            },
        );
        // A command that is no task does not wait for the storage, so it may have come before its graph.
        for (command, placement) in self.open.values_mut().filter(|(_, placement)| placement.is_none()) {
            *placement = place(&mut self.trees, now, command);
        }
    }

    /// Returns the command's chain, if that is known.
    pub fn arrive(&mut self, now: Duration, id: TaskId, command: OpenCommand) -> Option<CommandChain> {
        // A cache's look-up has the output of the compile that may follow it.
        if command.kind != UnitKind::Preprocess {
            let placement = place(&mut self.trees, now, &command);
            self.open.insert(id, (command, placement));
        }
        self.chain_of(id)
    }

    pub fn chain_of(&self, id: TaskId) -> Option<CommandChain> {
        Some(self.open.get(&id)?.1.as_ref()?.chain)
    }

    /// `length` is the command's work on one thread, and `None` unless it has succeeded. `elapsed` is the time since
    /// a task started. Returns the command's build, and what to log there of the command's place in the graph.
    pub fn leave(
        &mut self,
        now: Duration,
        id: TaskId,
        length: Option<Millis>,
        elapsed: Option<Millis>,
    ) -> Option<(BuildId, Vec<Event>)> {
        let (command, placement) = self.open.remove(&id)?;
        let PlaceInGraph { tree: number, key, .. } = placement?;
        let tree = self.trees.get_mut(&number)?;
        tree.tracker.leave(now, key, length);
        let length = length.map(|length| length.min(elapsed.unwrap_or(length)));
        let ended = EndedCommand {
            id,
            node: tree.tracker.node_of(key)?,
            is_a_task: command.learned_as.is_some(),
            length,
        };
        Some((tree.build, tree.paths.as_mut()?.leave(number, ended)))
    }

    /// The chains of the commands that are about to arrive: the `most` longest of each tree.
    pub fn expected(&self, most: impl Fn(BuildId) -> usize) -> impl Iterator<Item = (BuildId, CommandChain)> {
        let expecting = self.trees.values().filter(|tree| tree.tracker.expires_at().is_some());
        expecting.flat_map(move |tree| {
            tree.tracker.expected().take(most(tree.build)).map(|chain| (tree.build, chain.within(tree.outer)))
        })
    }

    pub fn expires_at(&self) -> Option<Duration> {
        self.trees.values().filter_map(|tree| tree.tracker.expires_at()).min()
    }

    /// Stops expecting the commands that are late. Returns `true` if there were any.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.trees.values_mut().fold(false, |any, tree| tree.tracker.expire(now) | any)
    }

    /// Stops following the last run of the tool that is about to build `next` again, unless that run has an open
    /// command. Returns its timings. A watcher may run ninja thousands of times within one build.
    pub fn conclude_earlier_run(&mut self, next: &LoadedTree) -> Option<Timings> {
        let is_in_use =
            |number| self.open.values().flat_map(|(_, place)| place).any(|place| place.tree == number);
        let (&number, _) = self.trees.iter().rfind(|&(&number, tree)| {
            tree.build == next.build && tree.file == next.file && !tree.is_learned && !is_in_use(number)
        })?;
        self.trees.remove(&number)?.tracker.into_timings()
    }

    /// Stops following the trees of `build`, and returns the timings to save.
    pub fn conclude(&mut self, build: BuildId) -> Vec<(TimingsFile, Timings)> {
        let own: Vec<_> =
            self.trees.iter().filter(|(_, tree)| tree.build == build).map(|(&number, _)| number).collect();
        let own = own.iter().filter_map(|number| self.trees.remove(number));
        own.filter_map(|tree| Some((tree.file, tree.tracker.into_timings()?))).collect()
    }
}

/// Tells the newest graph that has the command of its arrival, or else the build's learned graph.
fn place(
    trees: &mut BTreeMap<u64, FollowedTree>,
    now: Duration,
    command: &OpenCommand,
) -> Option<PlaceInGraph> {
    let own = trees.iter_mut().filter(|(_, tree)| tree.build == command.build);
    let with_keys = own.filter_map(|(&number, tree)| {
        let key = if tree.is_learned {
            command.learned_as
        } else {
            command.in_graph.filter(|&key| tree.tracker.knows(key))
        };
        Some((number, key?, tree))
    });
    let (number, key, tree) = with_keys.max_by_key(|(number, _, tree)| (!tree.is_learned, *number))?;
    let chain = tree.tracker.arrive(now, key, command.kind == UnitKind::Link)?.within(tree.outer);
    Some(PlaceInGraph { tree: number, key, chain })
}
