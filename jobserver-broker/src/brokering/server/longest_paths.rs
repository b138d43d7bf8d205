//! Finds, for each command of a build tool's graph, the command before it on the longest chain that leads to it.
//!
//! The log has that one edge for each command, and the report follows the edges back to get the critical path. The
//! whole graph would make the log of a small rebuild as large as the manifest.

use std::mem;

use crate::model::{BuildGraph, Event, Millis, TaskId};

/// The length of a chain of commands that have succeeded, and the last of them. `None` for an empty chain.
type SucceededChain = Option<(Millis, TaskId)>;

struct PathNode {
    /// Empty once `before` has been worked out.
    needs: Vec<usize>,
    output: String,
    /// The longest chain that this node has had to wait for.
    before: SucceededChain,
    /// That chain with the node itself. `None` unless the node has been seen to succeed.
    through: SucceededChain,
}

pub struct LongestPaths {
    nodes: Vec<PathNode>,
}

/// A task or another command that has just ended.
pub struct EndedCommand {
    pub id: TaskId,
    pub node: usize,
    pub is_a_task: bool,
    /// `None` unless the command has succeeded.
    pub length: Option<Millis>,
}

impl LongestPaths {
    pub fn new(graph: BuildGraph) -> Self {
        let nodes = graph.nodes.into_iter();
        let nodes = nodes.map(|node| PathNode {
            needs: node.needs,
            output: node.output,
            before: None,
            through: None,
        });
        Self { nodes: nodes.collect() }
    }

    /// Returns what to log of a command in the graph that has the number `graph`.
    pub fn leave(
        &mut self,
        graph: u64,
        EndedCommand { id, node, is_a_task, length }: EndedCommand,
    ) -> Vec<Event> {
        let before = self.chain_before(node);
        let node = &mut self.nodes[node];
        let mut events = Vec::new();
        match length {
            _ if is_a_task => {}
            Some(length) if node.through.is_none() => {
                events.push(Event::CommandRan { job: id, output: mem::take(&mut node.output), length })
            }
            // The command has failed, or it is the shell around a task that has ended already.
            _ => return events,
        }
        let so_far = before.map_or(0, |(length, _)| length.0);
        node.through = node.through.or(length.map(|length| (Millis(so_far + length.0), id)));
        events.push(Event::InGraph { job: id, graph, after: before.map(|(_, last)| last) });
        events
    }

    /// A chain passes through the nodes that were not seen to run: phony targets, cache hits, and commands that were
    /// up to date.
    fn chain_before(&mut self, node: usize) -> SucceededChain {
        // Each entry is a node whose needs are being visited, with those needs and how many have been visited.
        let mut stack = vec![(node, mem::take(&mut self.nodes[node].needs), 0)];
        while let Some((at, needs, visited)) = stack.last_mut() {
            let Some(&need) = needs.get(*visited) else {
                stack.pop();
                continue;
            };
            let further = mem::take(&mut self.nodes[need].needs);
            if further.is_empty() {
                let chain = self.nodes[need].through.or(self.nodes[need].before);
                self.nodes[*at].before = self.nodes[*at].before.max(chain);
                *visited += 1;
            } else {
                stack.push((need, further, 0));
            }
        }
        self.nodes[node].before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GraphNode;

    #[test]
    fn a_command_follows_its_longest_chain_through_nodes_that_never_ran() {
        // Node 3 is phony, node 4 is up to date, and the two need each other.
        let needs = [&[][..], &[], &[1], &[0, 2, 4], &[3], &[3]];
        let node =
            |needs: &[usize]| GraphNode { needs: needs.into(), output: "out".into(), ..GraphNode::default() };
        let mut paths =
            LongestPaths::new(BuildGraph { nodes: needs.map(node).into(), ..BuildGraph::default() });
        let mut leave = |node: usize, is_a_task, ms| {
            paths
                .leave(1, EndedCommand { id: TaskId(node as u64), node, is_a_task, length: Some(Millis(ms)) })
        };
        let placed =
            |job, after: Option<u64>| Event::InGraph { job: TaskId(job), graph: 1, after: after.map(TaskId) };

        let generator = Event::CommandRan { job: TaskId(1), output: "out".into(), length: Millis(30) };
        assert_eq!(leave(1, false, 30), [generator, placed(1, None)]);
        assert_eq!(leave(2, true, 30), [placed(2, Some(1))]);
        assert_eq!(leave(2, false, 900), []);
        assert_eq!(leave(0, true, 50), [placed(0, None)]);
        assert_eq!(leave(5, true, 1), [placed(5, Some(2))]);
    }
}
