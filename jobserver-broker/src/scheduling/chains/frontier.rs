//! Which of a graph's commands are about to arrive.
//!
//! Nobody says which commands are out of date. So a command counts as *due* once it has arrived, or anything
//! that it needs is due. It is *expected* when all the due commands that it needs have succeeded.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use crate::model::{BuildGraph, CommandChain};
use crate::tuning::chains::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum NodeState {
    /// The command may well be up to date.
    Unknown,
    Due,
    Arrived,
    Succeeded,
}

struct TrackedNode {
    state: NodeState,
    chain: CommandChain,
    /// The node only groups other nodes, as a phony target does.
    is_group: bool,
    /// How many due nodes this one needs, which have not succeeded yet.
    unmet: u32,
}

pub struct Frontier {
    nodes: Vec<TrackedNode>,
    followers: Vec<Vec<usize>>,
    /// The expected nodes, with the bits of their chains' lengths. Positive floats sort as their bits do.
    expected: BTreeSet<(Reverse<u32>, usize)>,
    /// The nodes that were expected when that last expired.
    late: BTreeSet<(Reverse<u32>, usize)>,
    /// Since when some node has been expected.
    expected_since: Duration,
    /// When a command last arrived or became expected.
    active_at: Duration,
    /// How many more commands the build tool may begin.
    room: i64,
    /// The earliest time at which commands are expected again, after some have failed to arrive.
    trusted_from: Duration,
}

impl Frontier {
    pub fn new(graph: &BuildGraph, chains: Vec<CommandChain>, window: u32) -> Self {
        let nodes = graph.nodes.iter().zip(chains);
        Self {
            nodes: nodes
                .map(|(node, chain)| TrackedNode {
                    state: NodeState::Unknown,
                    chain,
                    is_group: node.key.is_none(),
                    unmet: 0,
                })
                .collect(),
            followers: graph.followers(),
            expected: BTreeSet::new(),
            late: BTreeSet::new(),
            expected_since: Duration::ZERO,
            active_at: Duration::ZERO,
            room: window.into(),
            trusted_from: Duration::ZERO,
        }
    }

    /// If most of the graph is out of date, expects the commands that need no other. Those with the shortest
    /// tail are left out, so nothing is expected in a flat list.
    pub fn expect_first_commands(&mut self, now: Duration, graph: &BuildGraph) {
        if !graph.is_mostly_due {
            return;
        }
        let commands: Vec<_> = (0..self.nodes.len()).filter(|&at| !self.nodes[at].is_group).collect();
        commands.iter().for_each(|&at| self.mark_due(at));
        let first: Vec<_> = commands.into_iter().filter(|&at| self.nodes[at].unmet == 0).collect();
        let shortest = first.iter().map(|&at| self.nodes[at].chain.tail).fold(f32::INFINITY, f32::min);
        for at in first {
            if self.nodes[at].chain.tail > shortest {
                self.expect(now, at);
            }
        }
    }

    pub fn arrive(&mut self, now: Duration, at: usize) -> CommandChain {
        self.mark_due(at);
        if self.nodes[at].state == NodeState::Due {
            self.nodes[at].state = NodeState::Arrived;
        }
        self.expected.remove(&self.place_of(at));
        // If the command is only a little late, the machine is busy, and the graph was right.
        if self.late.remove(&self.place_of(at)) && now < self.expected_since + LONGEST_EXPECTATION {
            self.trusted_from = now;
        }
        (self.active_at, self.room) = (now, self.room - 1);
        if self.room <= 0 {
            self.expected.clear();
        }
        self.nodes[at].chain
    }

    pub fn leave(&mut self, now: Duration, at: usize, has_succeeded: bool) {
        self.room += 1;
        let mut ended =
            Vec::from_iter((has_succeeded && self.nodes[at].state == NodeState::Arrived).then_some(at));
        while let Some(at) = ended.pop() {
            self.nodes[at].state = NodeState::Succeeded;
            for follower in mem::take(&mut self.followers[at]) {
                let node = &mut self.nodes[follower];
                node.unmet -= 1;
                match (node.state, node.unmet, node.is_group) {
                    (NodeState::Due, 0, true) => ended.push(follower),
                    (NodeState::Due, 0, false) => self.expect(now, follower),
                    _ => {}
                }
            }
        }
    }

    /// Only as many as the build tool has room to begin.
    pub fn expected(&self) -> impl Iterator<Item = CommandChain> {
        self.expected.iter().take(self.room.max(0) as usize).map(|&(_, at)| self.nodes[at].chain)
    }

    pub fn expires_at(&self) -> Option<Duration> {
        let at = (self.active_at + EXPECTED_GAP).min(self.expected_since + LONGEST_EXPECTATION);
        (!self.expected.is_empty()).then_some(at)
    }

    pub fn expire(&mut self, now: Duration) -> bool {
        let is_late = self.expires_at().is_some_and(|at| now >= at);
        if is_late {
            self.late = mem::take(&mut self.expected);
            self.trusted_from = now + (now - self.expected_since).min(LONGEST_EXPECTATION) * DISTRUST;
        }
        is_late
    }

    fn mark_due(&mut self, at: usize) {
        let mut unmarked = vec![at];
        while let Some(at) = unmarked.pop() {
            if self.nodes[at].state == NodeState::Unknown {
                self.nodes[at].state = NodeState::Due;
                self.followers[at].iter().for_each(|&follower| self.nodes[follower].unmet += 1);
                unmarked.extend(&self.followers[at]);
            }
        }
    }

    fn expect(&mut self, now: Duration, at: usize) {
        if now < self.trusted_from {
            return;
        }
        if self.expected.is_empty() {
            self.expected_since = now;
        }
        self.active_at = now;
        self.expected.insert(self.place_of(at));
    }

    fn place_of(&self, at: usize) -> (Reverse<u32>, usize) {
        (Reverse(self.nodes[at].chain.length().to_bits()), at)
    }
}
