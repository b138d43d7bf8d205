//! A build's commands, and which of them wait for which.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::digest;
use super::unit::Unit;

/// Names a command within its build tree. It is a digest, since a command's text may contain secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommandKey(pub u64);

impl CommandKey {
    /// The key of the command that makes the file at an absolute `path`, however that is spelled. Links are not
    /// followed.
    pub fn of_output(path: &Path) -> Self {
        let mut names = Vec::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => names.push(name.as_encoded_bytes()),
                Component::ParentDir => _ = names.pop(),
                _ => {}
            }
        }
        Self(digest::number(names))
    }

    /// The key of a shell command.
    pub fn of_text(text: &str) -> Self {
        Self(digest::number([text]))
    }

    /// The key of a task, where no build tool says what its outputs are.
    pub fn of_unit(unit: &Unit) -> Self {
        Self(digest::number([&*unit.source, unit.package().unwrap_or_default(), &unit.flags]))
    }
}

/// The nodes are numbered by their places in the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildGraph {
    pub nodes: Vec<GraphNode>,
    /// The tree has further commands, which this build's targets do not need.
    pub is_partial: bool,
    /// Most of the commands are out of date.
    pub is_mostly_due: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphNode {
    /// `None` for a node that only groups others, as a phony target does.
    pub key: Option<CommandKey>,
    /// The key of the command's text, by which a command that is no task is recognised.
    pub text: Option<CommandKey>,
    /// The name of the file that the command makes, without its directory.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// In bytes. Zero if the command has no source, or the source is yet to be generated.
    pub source_size: u64,
    /// The nodes that must end before this one can start.
    pub needs: Vec<usize>,
}

impl GraphNode {
    /// What the node adds to a chain's depth: 1, or 0 if it only groups others.
    pub fn commands(&self) -> f32 {
        if self.key.is_some() { 1.0 } else { 0.0 }
    }
}

impl BuildGraph {
    /// Whether every node that is needed exists. The other methods rely on that.
    pub fn is_whole(&self) -> bool {
        self.nodes.iter().flat_map(|node| &node.needs).all(|&need| need < self.nodes.len())
    }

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
