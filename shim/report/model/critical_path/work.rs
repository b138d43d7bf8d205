//! A build's tasks and other commands, in the one form that the search for the critical path needs.

use jobserver_broker::model::{Millis, Route, UnitKind};

use crate::compilers::RUSTC_PROGRAM;
use crate::report::model::build::LoggedBuild;
use crate::report::model::graph::WorkIndex;
use crate::report::model::task::LoggedTask;

pub struct TimedWork {
    pub index: WorkIndex,
    /// When the build tool began it.
    pub queued: Millis,
    pub started: Millis,
    pub ended: Millis,
    /// The time that its last attempt ran, without pauses.
    pub ran: Millis,
    pub is_link: bool,
    /// Its build tool may start what needs it before it has ended, as cargo does once rustc has written its metadata.
    pub is_pipelined: bool,
}

impl TimedWork {
    /// All that has started in `build`, in the order in which it was queued.
    pub fn all_of(build: &LoggedBuild) -> Vec<Self> {
        // A heavy generator is in the log twice: as an adopted task, and as the command that has a place in the graph.
        let is_part_of_a_command = |task: &LoggedTask| {
            let mut commands = build.graph.commands.iter();
            (task.route, task.unit.kind) == (Route::Adopted, UnitKind::Command)
                && commands.any(|command| (command.started..=command.ended).contains(&task.queued))
        };
        let tasks =
            build.tasks.iter().enumerate().filter(|(_, task)| task.is_work() && !is_part_of_a_command(task));
        let tasks = tasks.filter_map(|(index, task)| {
            Some(Self {
                index: WorkIndex::Task(index),
                queued: task.queued,
                started: task.started()?,
                ended: task.ended(build.now)?,
                ran: task.run_time(build.now),
                is_link: task.unit.kind == UnitKind::Link,
                is_pipelined: task.unit.compiler.starts_with(RUSTC_PROGRAM),
            })
        });
        let commands = build.graph.commands.iter().enumerate().map(|(index, command)| Self {
            index: WorkIndex::Command(index),
            queued: command.started,
            started: command.started,
            ended: command.ended,
            ran: Millis(command.ended.0 - command.started.0),
            is_link: false,
            is_pipelined: false,
        });
        let mut all: Vec<_> = tasks.chain(commands).collect();
        all.sort_by_key(|work| (work.queued, work.ended));
        all
    }

    /// The part of `ran` that came before the moment `at`.
    pub fn ran_until(&self, at: Millis) -> Millis {
        Millis(self.ran.0.saturating_sub(self.ended.0.saturating_sub(at.0)))
    }
}
