//! Arranging a build's attempts in rows, called lanes, so that no two in a lane overlap. The page and the trace draw
//! these rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jobserver_broker::model::Millis;

use super::build::LoggedBuild;
use super::task::TimeSpan;

/// One attempt at a task: an unbroken time in which the task was running or paused.
pub struct LaneAttempt<'a> {
    /// The task's index in the build's tasks.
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
        for spans in task.spans.chunk_by(|span, next| span.to == Some(next.from) && span.lost == next.lost) {
            let (from, to) = (spans[0].from, spans[spans.len() - 1].end(build.now));
            attempts.push(LaneAttempt { task: index, from, to, spans, lane: 0 });
        }
    }
    attempts.sort_by_key(|attempt| (attempt.from, attempt.to));

    // `taken` has each lane in use, with the time at which it becomes free. The earliest comes out first.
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
