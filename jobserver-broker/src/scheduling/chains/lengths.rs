//! How long each command's chain is, and which differences between chains matter.

use crate::model::{BuildGraph, CommandChain, GraphNode, Timings};
use crate::tuning::chains::*;

impl CommandChain {
    /// Whether it is worth a short wait to start this chain before `other`.
    pub fn is_clearly_longer_than(self, other: Self) -> bool {
        let margin = if self.is_measured { CLEARLY_LONGER } else { CLEARLY_DEEPER };
        self.is_measured == other.is_measured && self.length() > other.length() + margin
    }

    /// Whether the command is known to be over so soon that its place in the order does not matter.
    pub fn begins_briefly(self) -> bool {
        self.is_measured && self.own < CLEARLY_LONGER
    }
}

/// Each node's chain. A command that has not been measured is guessed in proportion to those that have.
pub fn chains(graph: &BuildGraph, timings: &Timings) -> Vec<CommandChain> {
    let seconds: Vec<_> =
        graph.nodes.iter().map(|node| Some(timings.get(&node.key?)?.length.as_secs() as f32)).collect();
    let known = graph.nodes.iter().zip(&seconds).filter_map(|(node, &seconds)| Some((seconds?, guess(node))));
    let (all_seconds, all_guesses) = known.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    let is_measured = all_guesses > 0.0;
    let scale = if is_measured { all_seconds / all_guesses } else { 1.0 };
    let own = |at: usize| seconds[at].unwrap_or_else(|| scale * guess(&graph.nodes[at]));
    graph
        .tails(own)
        .into_iter()
        .enumerate()
        .map(|(at, tail)| CommandChain { own: own(at), tail, is_measured })
        .collect()
}

/// A command's length by the size of its source. A small command counts as 1.
fn guess(node: &GraphNode) -> f32 {
    let doublings = (node.source_size.max(SMALL_SOURCE) / SMALL_SOURCE).ilog2() as f32;
    node.commands() * (1.0 + LENGTH_PER_DOUBLING * doublings)
}
