//! A build's commands, and which of them wait for which.

use serde::{Deserialize, Serialize};

/// The nodes are numbered by their places in the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildGraph {
    pub nodes: Vec<GraphNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphNode {
    /// The nodes that must end before this one can start.
    pub needs: Vec<usize>,
}

impl BuildGraph {
    /// For each node, the nodes that need it.
    pub fn followers(&self) -> Vec<Vec<usize>> {
        let mut followers = vec![Vec::new(); self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.needs.iter().for_each(|&need| followers[need].push(at));
        }
        followers
    }

    /// For each node, the length of its *tail*: the longest chain of nodes that can only start after it. A
    /// cycle is not followed.
    pub fn tails(&self, length: impl Fn(usize) -> f32) -> Vec<f32> {
        let (mut tails, mut unvisited_followers) = (vec![0.0; self.nodes.len()], vec![0; self.nodes.len()]);
        self.nodes.iter().flat_map(|node| &node.needs).for_each(|&need| unvisited_followers[need] += 1);
        let mut settled: Vec<_> = (0..tails.len()).filter(|&at| unvisited_followers[at] == 0).collect();
        while let Some(at) = settled.pop() {
            let chain = length(at) + tails[at];
            for &need in &self.nodes[at].needs {
                tails[need] = chain.max(tails[need]);
                unvisited_followers[need] -= 1;
                settled.extend((unvisited_followers[need] == 0).then_some(need));
            }
        }
        tails
    }

    /// The length of the longest chain of nodes.
    pub fn longest_chain(&self, length: impl Fn(usize) -> f32) -> f32 {
        self.tails(&length).into_iter().enumerate().map(|(at, tail)| length(at) + tail).fold(0.0, f32::max)
    }
}
