//! Infers the graph of a tool that does not give one, such as make or cargo, from what runs after what.
//!
//! A command that arrives after another has ended may only have waited for one of the tool's job slots. That
//! teaches nothing. But if the tool had slots to spare, the command has waited for something else. It is then
//! taken to need:
//!
//! - the task that ended last;
//! - the link that ended last, which may have made a generator that ramjob does not see;
//! - if it is a link itself, every task that has ended since the previous link began.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::time::Duration;

use crate::model::{BuildGraph, CommandChain, CommandKey, GraphNode, Timings};
use crate::tuning::admission::ARRIVAL_GAP;
use crate::tuning::chains::FULL_WINDOW;

#[derive(Default)]
pub struct Learner {
    /// The tool may have no slot to spare while this many tasks are open.
    full: usize,
    /// The tasks that have arrived and not ended, each with `true` if it is a link.
    open: HashMap<CommandKey, bool>,
    last_arrival: Duration,
    /// The task whose end has let the tool go on. `None` if the tool may have lacked a slot.
    trigger: Option<CommandKey>,
    last_link: Option<CommandKey>,
    unlinked: Vec<CommandKey>,
    /// What each task of this build has waited for.
    needs: BTreeMap<CommandKey, Vec<CommandKey>>,
}

impl Learner {
    pub fn new(window: u32) -> Self {
        Self { full: (FULL_WINDOW * window as f32).ceil() as usize, ..Self::default() }
    }

    /// Returns a guess at the task's chain. A task that has had to wait for another is likely to be waited for in
    /// turn, so it keeps its place ahead of the tasks that the tool began early.
    pub fn arrive(&mut self, now: Duration, key: CommandKey, is_link: bool) -> CommandChain {
        let mut needs = Vec::new();
        if let Some(trigger) = self.trigger {
            needs.extend([trigger].into_iter().chain(self.last_link));
            needs.extend(if is_link { mem::take(&mut self.unlinked) } else { Vec::new() });
        }
        let tail = if needs.is_empty() { 0.0 } else { 1.0 };
        self.needs.entry(key).or_insert(needs);
        self.open.insert(key, is_link);
        self.last_arrival = now;
        CommandChain { own: 1.0, tail, is_measured: false }
    }

    pub fn leave(&mut self, now: Duration, key: CommandKey) {
        if self.open.len() >= self.full {
            self.trigger = None;
        } else if now >= self.last_arrival + ARRIVAL_GAP {
            // While tasks keep arriving, the tool is still busy with those that were ready before.
            self.trigger = Some(key);
        }
        match self.open.remove(&key) {
            Some(true) => self.last_link = Some(key),
            _ => self.unlinked.push(key),
        }
    }

    /// Writes what has been learned into `timings`. A task keeps its earlier needs on the tasks that have not run
    /// in this build, since those were up to date.
    pub fn teach(self, timings: &mut Timings) {
        let has_run: HashSet<_> = self.needs.keys().copied().collect();
        for (key, needs) in self.needs {
            let Some(timing) = timings.get_mut(&key) else { continue };
            timing.needs.retain(|need| !has_run.contains(need));
            timing.needs.extend(needs.into_iter().filter(|&need| need != key));
            timing.needs.sort_unstable();
            timing.needs.dedup();
        }
    }
}

/// The graph that earlier builds have taught.
pub fn graph_of(timings: &Timings) -> BuildGraph {
    let numbers: HashMap<_, _> = timings.keys().zip(0..).collect();
    let nodes = timings.iter().map(|(&key, timing)| GraphNode {
        key: Some(key),
        needs: timing.needs.iter().filter_map(|need| numbers.get(need).copied()).collect(),
        ..GraphNode::default()
    });
    BuildGraph { nodes: nodes.collect(), ..BuildGraph::default() }
}
