//! The clients that wait for the history, which may be on a slow or hanging network disk.

use std::collections::BTreeMap;
use std::time::Duration;

use super::task::BrokerTask;
use crate::model::{BuildId, TaskId};
use crate::tuning::broker::HISTORY_PATIENCE;

/// Each entry starts with the time at which the wait began.
#[derive(Default)]
pub struct HistoryWaits {
    /// Tasks whose history is being read.
    pub arrivals: BTreeMap<TaskId, (Duration, BrokerTask)>,
    /// Supervisors whose build's history is being saved, with that build's exit status.
    pub closings: BTreeMap<TaskId, (Duration, i32)>,
    /// A read has not been answered in time. No client waits for the history until some read is answered.
    pub is_stuck: bool,
}

impl HistoryWaits {
    /// The arrivals and the closings that must go on without the history.
    pub fn overdue(&mut self, now: Duration) -> (Vec<(TaskId, BuildId)>, Vec<TaskId>) {
        let is_late = |since: Duration| now > since + HISTORY_PATIENCE;
        self.is_stuck |= self.arrivals.values().any(|(since, _)| is_late(*since));
        let arrivals =
            self.arrivals.iter().filter(|_| self.is_stuck).map(|(&id, (_, task))| (id, task.build));
        let closings = self.closings.iter().filter(|(_, (since, _))| self.is_stuck || is_late(*since));
        (arrivals.collect(), closings.map(|(&client, _)| client).collect())
    }
}
