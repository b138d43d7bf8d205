//! Keeps a crowd of short commands out of the scheduler until it has room for them.
//!
//! Each decision looks at every waiting task. Look-ahead limits how many compiles wait, but a script may start
//! thousands of `ramjob exec` at once, and the broker's time would then grow with the square of their number. So the
//! scheduler gets only enough of them to choose from. The rest are in the *backlog*, and follow in their order of
//! arrival. Compiles and long commands take no part in this, so a steady supply of them keeps nothing in the backlog.

use std::collections::{BTreeMap, BTreeSet};

use platform::events::uptime;

use super::Coordinator;
use crate::brokering::server::task::BrokerTask;
use crate::model::{BuildId, GroupId, Millis, TaskId, TaskRequest, TaskState};
use crate::tuning::backlog::{CHOICE_PER_CORE, LEAST_CHOICE, WORTH_ORDERING};

/// A group has a backlog only while it has tasks in the scheduler too.
#[derive(Default)]
pub struct Backlog {
    groups: BTreeMap<GroupId, BTreeMap<TaskId, (BrokerTask, TaskRequest)>>,
    /// The short commands that the scheduler has been given to choose from. Some may have started or gone since.
    submitted: BTreeSet<TaskId>,
}

impl Backlog {
    pub fn contains(&self, id: TaskId) -> bool {
        self.groups.values().any(|tasks| tasks.contains_key(&id))
    }

    pub fn tasks_of(&self, build: BuildId) -> impl Iterator<Item = (&TaskId, &BrokerTask)> {
        let all = self.groups.values().flatten().map(|(id, (task, _))| (id, task));
        all.filter(move |(_, task)| task.build == build)
    }

    pub(super) fn add(&mut self, id: TaskId, task: BrokerTask, request: TaskRequest) {
        self.groups.entry(task.group).or_default().insert(id, (task, request));
    }

    fn first_in(&self, group: GroupId) -> Option<TaskId> {
        self.groups.get(&group)?.keys().next().copied()
    }

    fn remove(&mut self, id: TaskId) -> Option<(BrokerTask, TaskRequest)> {
        let removed = self.groups.values_mut().find_map(|tasks| tasks.remove(&id))?;
        self.groups.retain(|_, tasks| !tasks.is_empty());
        Some(removed)
    }
}

impl Coordinator {
    /// Decides whether a new task goes to the backlog. `length` is how long it took the last time.
    pub(super) fn goes_to_the_backlog(
        &mut self,
        id: TaskId,
        task: &BrokerTask,
        length: Option<Millis>,
    ) -> bool {
        let is_short_command = task.spec.unit.is_command()
            && task.waits_for_a_core()
            && length.is_none_or(|length| length < WORTH_ORDERING);
        let has_room = is_short_command && self.room_in(task.group) > 0;
        self.backlog.submitted.extend(has_room.then_some(id));
        is_short_command && !has_room
    }

    /// Hands the task to the scheduler now, if it is in the backlog.
    pub fn take_from_backlog(&mut self, id: TaskId) {
        if let Some((task, request)) = self.backlog.remove(id) {
            self.has_news |= self.might_start_at_once(&task);
            self.backlog.submitted.insert(id);
            self.tasks.insert(id, task);
            self.scheduler.submit(uptime(), id, request);
        }
    }

    /// Replaces the waiting tasks that have started or gone. Call this whenever one has.
    pub(super) fn refill_from_backlog(&mut self) {
        self.backlog.submitted.retain(|id| self.tasks.contains_key(id));
        for group in self.backlog.groups.keys().copied().collect::<Vec<_>>() {
            for _ in 0..self.room_in(group) {
                let Some(id) = self.backlog.first_in(group) else { break };
                self.take_from_backlog(id);
            }
        }
    }

    /// How many more waiting short commands of the group would be of use to the scheduler.
    fn room_in(&self, group: GroupId) -> usize {
        let useful = LEAST_CHOICE.max(CHOICE_PER_CORE * self.groups.spec(group).width() as usize);
        let is_waiting = |task: &&BrokerTask| task.group == group && task.state == TaskState::Waiting;
        let submitted = self.backlog.submitted.iter().filter_map(|id| self.tasks.get(id));
        useful.saturating_sub(submitted.filter(is_waiting).count())
    }
}
