//! The order in which a build tool begins its commands.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{SimulatedMachine, SimulatedTask};
use crate::model::{BuildGraph, CommandKey, GraphNode, Timing, Timings};

/// The tasks' graph. Each node has the number of its task, which is its key too.
pub fn graph_of(tasks: &[SimulatedTask]) -> BuildGraph {
    let node = |(task, at): (&SimulatedTask, u64)| GraphNode {
        key: Some(CommandKey(at)),
        source_size: task.actual.source_size,
        needs: task.needs.clone(),
        ..GraphNode::default()
    };
    BuildGraph { nodes: tasks.iter().zip(0..).map(node).collect(), is_partial: false, is_mostly_due: true }
}

/// The timings of the build that left the tasks' history.
pub fn timings_of(tasks: &[SimulatedTask]) -> Timings {
    let timing = |(task, at): (&SimulatedTask, u64)| {
        Some((CommandKey(at), Timing { length: task.known.first()?.recording.length(), needs: Vec::new() }))
    };
    tasks.iter().zip(0..).filter_map(timing).collect()
}

pub struct SimulatedTool {
    followers: Vec<Vec<usize>>,
    /// For each task, how many of the tasks that it needs have not succeeded yet.
    unmet: Vec<usize>,
    /// For each task, the most commands in a row that follow it. All zero for a tool that ignores this.
    depths: Vec<u32>,
    ready: BinaryHeap<(u32, Reverse<usize>)>,
}

impl SimulatedTool {
    pub fn new(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> Self {
        let (graph, step) = (graph_of(tasks), if machine.begins_deepest_first { 1.0 } else { 0.0 });
        let depths: Vec<_> = graph.tails(|_| step).into_iter().map(|depth| depth as u32).collect();
        let unmet: Vec<_> = tasks.iter().map(|task| task.needs.len()).collect();
        let ready =
            (0..tasks.len()).filter(|&at| unmet[at] == 0).map(|at| (depths[at], Reverse(at))).collect();
        Self { followers: graph.followers(), unmet, depths, ready }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The number of the next task to begin. `None` if each remaining task needs one that is not over.
    pub fn begin_next(&mut self) -> Option<usize> {
        self.ready.pop().map(|(_, Reverse(at))| at)
    }

    /// Notes that a task has succeeded. Returns `true` if that has made another task ready.
    pub fn succeed(&mut self, at: usize) -> bool {
        let ready_before = self.ready.len();
        for &follower in &self.followers[at] {
            self.unmet[follower] -= 1;
            self.ready
                .extend((self.unmet[follower] == 0).then_some((self.depths[follower], Reverse(follower))));
        }
        self.ready.len() > ready_before
    }
}
