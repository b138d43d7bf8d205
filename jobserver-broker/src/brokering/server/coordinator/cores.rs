//! Shares each build's cores between its tasks and its other commands.

use std::iter;
use std::time::Duration;

use platform::events::uptime;
use platform::process::Process;

use super::Coordinator;
use crate::brokering::protocol::{CommandLimits, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::core_queue::TaskLoad;
use crate::model::{BuildId, TaskId, TaskState};

impl Coordinator {
    pub fn await_core(&mut self, id: TaskId, build: BuildId, process: Process, limits: CommandLimits) {
        self.core_queue.enter(uptime(), id, build, limits, process);
    }

    pub fn collect_exits(&mut self, builds: &mut Builds) {
        for (build, failure) in self.core_queue.collect_exits() {
            self.has_news = true;
            if let Some((stopping, build)) = failure.zip(builds.get_mut(build)) {
                self.withdraw_from(stopping, build);
            }
        }
    }

    /// Starts the commands for which there are cores, and tells the scheduler which cores are taken.
    pub(super) fn hand_out_cores(&mut self, now: Duration) {
        let (mut groups, mut has_waiting) = (Vec::new(), false);
        for build in self.core_queue.builds() {
            for id in self.core_queue.start_in(now, build, self.load_of(build)) {
                self.outbox.send(id, ToClient::Grant { threads: 1 });
            }
            has_waiting |= self.core_queue.waiting_in(build).next().is_some();
            let group = self.tasks.values().find(|task| task.build == build).map(|task| task.group);
            groups.extend(iter::repeat_n(group, self.core_queue.cores_used_in(build) as usize).flatten());
        }
        self.scheduler.set_other_commands(groups, has_waiting);
    }

    fn load_of(&self, build: BuildId) -> TaskLoad {
        let mut load = TaskLoad::default();
        for (&id, task) in self.tasks.iter().filter(|(_, task)| task.build == build) {
            let cores = self.scheduler.cores_used_by(id);
            load.cores += cores;
            load.is_progressing |= cores > 0 && !task.is_idle();
            load.has_waiting |= task.state == TaskState::Waiting;
        }
        load
    }
}
