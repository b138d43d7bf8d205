//! Attempts laid out side by side, as on the cores that ran them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jobserver_broker::model::Millis;

use super::build::LoggedBuild;
use super::task::TimeSpan;

/// An unbroken stretch in which a task held memory.
pub struct LaneAttempt<'a> {
    /// The task's place in the build's tasks.
    pub task: usize,
    pub from: Millis,
    pub to: Millis,
    pub spans: &'a [TimeSpan],
    pub lane: usize,
}

/// Every attempt in order of its start, each in the first lane that is free, and the number of lanes.
pub fn lay_out(build: &LoggedBuild) -> (Vec<LaneAttempt<'_>>, usize) {
    let mut attempts = Vec::new();
    for (index, task) in build.tasks.iter().enumerate() {
        for spans in task.spans.chunk_by(|a, b| a.to == Some(b.from) && a.lost == b.lost) {
            let (from, to) = (spans[0].from, spans[spans.len() - 1].end(build.now));
            attempts.push(LaneAttempt { task: index, from, to, spans, lane: 0 });
        }
    }
    attempts.sort_by_key(|attempt| (attempt.from, attempt.to));

    let (mut taken, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    for attempt in &mut attempts {
        while let Some(&Reverse((_, lane))) = taken.peek().filter(|Reverse((to, _))| *to <= attempt.from) {
            taken.pop();
            free.push(Reverse(lane));
        }
        attempt.lane = free.pop().map_or(taken.len(), |Reverse(lane)| lane);
        taken.push(Reverse((attempt.to, attempt.lane)));
    }
    (attempts, taken.len() + free.len())
}
