//! Tasks below an adopted command, such as the assembler that an unknown compiler calls for each module.

use platform::events::uptime;

use super::Coordinator;
use crate::brokering::server::task::BrokerTask;
use crate::model::{Route, TaskId};
use crate::scheduling::Observation;

impl Coordinator {
    /// Finds the adopted command, if any, among a new task's ancestors. If the command has started no other
    /// task, it is assumed to wait for this one.
    pub(super) fn note_caller(&self, task: &mut BrokerTask) {
        let commands: Vec<_> = self.tasks.iter().filter(|(_, other)| other.is_adopted_command()).collect();
        if commands.is_empty() {
            return;
        }
        let command_at =
            |pid| commands.iter().find(|(_, command)| command.tree.root() == pid).map(|(id, _)| **id);
        task.caller = task.tree.root().ancestry().find_map(|above| command_at(above.process.pid));
        task.spec.traits.is_awaited = task.caller.is_some()
            && task.spec.route != Route::Adopted
            && self.tasks.values().all(|other| other.caller != task.caller);
    }

    /// Makes ordinary tasks of those below `caller`, which has ceased to be a task.
    pub(super) fn forget_caller(&mut self, caller: TaskId) {
        for (&id, task) in self.tasks.iter_mut().filter(|(_, task)| task.caller == Some(caller)) {
            (task.caller, task.spec.traits.is_awaited) = (None, false);
            self.scheduler.observe(uptime(), Observation::Traits(id, task.spec.traits));
        }
    }
}
