//! Going on without a mechanism that has failed. The scheduler assumes that its orders are carried out, so it would
//! otherwise give away the cores and the memory of tasks that still run.

use std::time::Duration;

use platform::events::uptime;

use super::Coordinator;
use crate::brokering::protocol::TaskSpec;
use crate::brokering::server::builds::Builds;
use crate::brokering::server::task::BrokerTask;
use crate::model::{Mechanism, Route, TaskId, TaskState, Threads};
use crate::scheduling::{Action, Observation};

impl Coordinator {
    /// `mechanism` has failed for the task `id`. Its build does without from now on, and the user is told once.
    pub fn lose(&mut self, id: TaskId, mechanism: Mechanism, builds: &mut Builds) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        if mechanism == Mechanism::Killing {
            // The kill is overdue at once, so the next upkeep lets the task go on.
            task.attempt.killed_at = task.attempt.killed_at.map(|_| Duration::ZERO);
        }
        let Some(build) = builds.get_mut(task.build) else { return };
        if !build.lost.insert(mechanism) {
            return;
        }
        let may_kill = !build.lost.contains(&Mechanism::Killing);
        let must_restart = |other: &BrokerTask| {
            may_kill && other.build == build.spec.id && runs_on_unchecked_threads(other, mechanism)
        };
        let restarted: Vec<_> = self.tasks.iter().filter(|(_, other)| must_restart(other)).collect();
        for other in restarted.into_iter().map(|(&other, _)| other).collect::<Vec<_>>() {
            self.act(Action::Kill(other), builds);
        }
        (self.has_losses, self.has_news) = (true, true);
        let warning = mechanism.warning();
        self.warn(id, &warning, |_| warning.clone(), builds);
    }

    /// Tells the scheduler what each task has to do without. Call it before each decision, since tasks come and go.
    pub(super) fn report_losses(&mut self, builds: &Builds) {
        for (&id, task) in self.tasks.iter().filter(|_| self.has_losses) {
            for &mechanism in &builds.of(task).lost {
                self.scheduler.observe(uptime(), Observation::Lost(id, mechanism));
            }
        }
    }
}

/// Whether ramjob has given a compiler threads, and can no longer keep those within the cores. Such a compile starts
/// again on one thread. Steps that have shims are still held by those.
fn runs_on_unchecked_threads(task: &BrokerTask, lost: Mechanism) -> bool {
    let TaskSpec { route, threads, unit, .. } = &task.spec;
    matches!(lost, Mechanism::Measuring | Mechanism::Pausing)
        && matches!((route, threads), (Route::Shim, Threads::UpTo(_)))
        && matches!(task.state, TaskState::Running | TaskState::Paused)
        && unit.sources_at_once.is_none()
        && task.attempt.threads > 1
        && task.attempt.shimmed_steps.is_empty()
}
