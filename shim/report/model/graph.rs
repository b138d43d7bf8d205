//! What a build's log says of which command had to wait for which.

use std::collections::HashMap;

use jobserver_broker::model::{Millis, TaskId};

/// A task or another command, by its index in the build's `tasks` or in [`LoggedGraph::commands`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkIndex {
    Task(usize),
    Command(usize),
}

/// A build tool's command that was no task, such as a generator or an archiver.
#[derive(Clone, Debug)]
pub struct LoggedCommand {
    pub output: String,
    pub started: Millis,
    pub ended: Millis,
}

#[derive(Clone, Copy, Debug)]
pub struct GraphPlace {
    /// A build has one graph for each run of ninja.
    pub graph: u64,
    /// What comes before on the longest chain. `None` if nothing that was needed has run.
    pub after: Option<WorkIndex>,
}

#[derive(Clone, Debug, Default)]
pub struct LoggedGraph {
    pub commands: Vec<LoggedCommand>,
    pub places: HashMap<WorkIndex, GraphPlace>,
    /// The most commands that a tool with no graph could have begun at once. `None` if no tool has said.
    pub slots: Option<u32>,
    /// The index in `commands` for each id of the present broker.
    ids: HashMap<TaskId, usize>,
}

impl LoggedGraph {
    pub(super) fn add_command(&mut self, id: TaskId, output: &str, length: Millis, ended: Millis) {
        self.ids.insert(id, self.commands.len());
        let started = Millis(ended.0.saturating_sub(length.0));
        self.commands.push(LoggedCommand { output: output.to_owned(), started, ended });
    }

    pub(super) fn command(&self, id: TaskId) -> Option<WorkIndex> {
        self.ids.get(&id).copied().map(WorkIndex::Command)
    }

    pub(super) fn change_brokers(&mut self) {
        self.ids.clear();
    }
}
