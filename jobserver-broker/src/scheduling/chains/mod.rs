//! Follows one build tool through its graph, to find each command's longest remaining chain.
//!
//! Lengths are those that earlier builds of the tree have measured. With none, they are guessed from the size
//! of each source, so the chains go mostly by depth. ninja's graph comes from its manifest. For other tools
//! `learning` infers one from what ran after what.
//!
//! A command arrives a few milliseconds after the last one that it needs has ended. By then a waiting task
//! would have taken the core, and each link of a chain would wait for some other task to end. So `frontier`
//! works out which commands are *expected*, and the scheduler keeps cores for them.
//!
//! The graph only guides the order. The build tool still decides what may run, so a wrong graph costs only time.

mod frontier;
mod learning;
mod lengths;

use std::collections::HashMap;
use std::time::Duration;

use self::frontier::Frontier;
use self::learning::Learner;
use crate::model::{BuildGraph, CommandChain, CommandKey, Millis, Timings};
use crate::tuning::chains::MOST_TIMINGS;

pub struct ChainTracker {
    /// Each node's number, by each of its keys.
    numbers: HashMap<CommandKey, usize>,
    /// For each node, the key under which its timing is kept.
    keys: Vec<Option<CommandKey>>,
    frontier: Frontier,
    /// `None` if the build tool has given its graph.
    learner: Option<Learner>,
    earlier: Timings,
    /// The lengths of the commands that have succeeded in this build.
    measured: HashMap<CommandKey, Millis>,
}

impl ChainTracker {
    /// Follows a tool that has given its `graph`, and begins at most `window` commands at once.
    pub fn of_graph(now: Duration, graph: &BuildGraph, mut earlier: Timings, window: u32) -> Self {
        let mut tracker = Self::new(graph, &earlier, window);
        earlier.retain(|key, _| tracker.numbers.contains_key(key) || graph.is_partial);
        tracker.earlier = earlier;
        tracker.frontier.expect_first_commands(now, graph);
        tracker
    }

    /// Follows a tool whose graph has to be learned.
    pub fn learning(earlier: Timings, window: u32) -> Self {
        let tracker = Self::new(&learning::graph_of(&earlier), &earlier, window);
        Self { learner: Some(Learner::new(window)), earlier, ..tracker }
    }

    fn new(graph: &BuildGraph, earlier: &Timings, window: u32) -> Self {
        let numbered = graph.nodes.iter().enumerate();
        Self {
            numbers: numbered
                .flat_map(|(at, node)| node.key.into_iter().chain(node.text).map(move |key| (key, at)))
                .collect(),
            keys: graph.nodes.iter().map(|node| node.key).collect(),
            frontier: Frontier::new(graph, lengths::chains(graph, earlier), window),
            learner: None,
            earlier: Timings::new(),
            measured: HashMap::new(),
        }
    }

    /// The number of the command's node in the graph.
    pub fn node_of(&self, key: CommandKey) -> Option<usize> {
        self.numbers.get(&key).copied()
    }

    pub fn knows(&self, key: CommandKey) -> bool {
        self.numbers.contains_key(&key)
    }

    /// Notes that the tool has begun a command, and returns its chain. `None` if the tool's graph lacks it.
    pub fn arrive(&mut self, now: Duration, key: CommandKey, is_link: bool) -> Option<CommandChain> {
        let guessed = self.learner.as_mut().map(|learner| learner.arrive(now, key, is_link));
        self.numbers.get(&key).map(|&node| self.frontier.arrive(now, node)).or(guessed)
    }

    /// Notes the end of a command that has arrived. `length` is `None` unless it has succeeded.
    pub fn leave(&mut self, now: Duration, key: CommandKey, length: Option<Millis>) {
        let node = self.numbers.get(&key).copied();
        if let Some(node) = node {
            self.frontier.leave(now, node, length.is_some());
        }
        if let Some(learner) = &mut self.learner {
            learner.leave(now, key);
        }
        if let Some(length) = length {
            // A task ends before the shell command around it, whose time includes the task's waiting.
            self.measured.entry(node.and_then(|node| self.keys[node]).unwrap_or(key)).or_insert(length);
        }
    }

    /// The chains of the commands that are about to arrive, longest first.
    pub fn expected(&self) -> impl Iterator<Item = CommandChain> {
        self.frontier.expected()
    }

    /// When [`Self::expire`] must next be called.
    pub fn expires_at(&self) -> Option<Duration> {
        self.frontier.expires_at()
    }

    /// Stops expecting the commands that are late. Returns `true` if there were any.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.frontier.expire(now)
    }

    /// What the next build of the tree should know. `None` if this build has measured nothing.
    pub fn into_timings(self) -> Option<Timings> {
        let mut timings = Some(self.earlier).filter(|_| !self.measured.is_empty())?;
        for (&key, &length) in &self.measured {
            timings.entry(key).or_default().length = length;
        }
        if timings.len() > MOST_TIMINGS {
            timings.retain(|key, _| self.measured.contains_key(key));
        }
        if let Some(learner) = self.learner {
            learner.teach(&mut timings);
        }
        Some(timings)
    }
}
