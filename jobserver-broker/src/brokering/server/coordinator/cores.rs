//! Shares each build's cores between its tasks and its other commands.
//!
//! Where several builds run, a build's commands keep to its fair part of the cores. So a long queue of
//! generators leaves cores to the tasks of another build.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use platform::events::uptime;
use platform::process::Process;

use super::Coordinator;
use crate::brokering::protocol::{CommandLimits, ToClient};
use crate::brokering::server::builds::Builds;
use crate::brokering::server::core_queue::TaskLoad;
use crate::model::{BuildId, TaskId, TaskState};

/// What one build asks of the cores.
#[derive(Clone, Copy, Default)]
struct Demand {
    cores: u32,
    weight: f32,
    has_waiting_task: bool,
}

impl Coordinator {
    pub fn await_core(&mut self, id: TaskId, build: BuildId, process: Process, limits: CommandLimits) {
        self.groups.note_priority(build, process.pid);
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
    pub(super) fn hand_out_cores(&mut self, now: Duration, builds: &mut Builds) {
        let (mut groups, mut has_waiting) = (Vec::new(), false);
        let (demands, cores) = self.demands(builds);
        let parts = fair_parts(&demands, cores);
        for build in self.core_queue.builds() {
            // A core that cannot be divided goes to the waiting tasks of another build, if there are any.
            let yields = demands.iter().any(|(&other, demand)| other != build && demand.has_waiting_task);
            let part = parts.get(&build).map(|part| if yields { part.floor() } else { part.ceil() } as u32);
            let load = TaskLoad { fair_cores: part.map(|part| part.max(1)), ..self.load_of(build) };
            for id in self.core_queue.start_in(now, build, load) {
                self.outbox.send(id, ToClient::Grant { threads: 1 });
            }
            has_waiting |= self.core_queue.waiting_in(build).next().is_some();
            let group = self.tasks.values().find(|task| task.build == build).map(|task| task.group);
            // One command may always run. If the build is due less than a core, that command keeps no task waiting.
            let counted = self.core_queue.cores_used_in(build).saturating_sub(u32::from(part == Some(0)));
            groups.extend(iter::repeat_n(group, counted as usize).flatten());
        }
        self.scheduler.set_other_commands(groups, has_waiting);
    }

    /// What each build asks for, and how many cores they share. Empty unless a build has commands, and another
    /// build runs too.
    fn demands(&self, builds: &mut Builds) -> (BTreeMap<BuildId, Demand>, u32) {
        let (mut demands, mut cores) = (BTreeMap::<_, Demand>::new(), 0);
        let with_commands = self.core_queue.builds();
        let Some(&first) = with_commands.first() else { return (demands, cores) };
        if with_commands.len() == 1 && self.tasks.values().all(|task| task.build == first) {
            return (demands, cores);
        }
        for build in with_commands {
            let waiting = self.core_queue.waiting_in(build).count() as u32;
            demands.entry(build).or_default().cores = self.core_queue.cores_used_in(build) + waiting;
        }
        for (&id, task) in &self.tasks {
            let (demand, waits) = (demands.entry(task.build).or_default(), task.state == TaskState::Waiting);
            demand.cores += if waits { 1 } else { self.scheduler.cores_used_by(id) };
            demand.has_waiting_task |= waits;
        }
        for (&id, demand) in &mut demands {
            demand.weight = self.groups.nice(id).weight();
            if let Some(build) = builds.get_mut(id) {
                (demand.cores, cores) = (demand.cores.min(build.spec.width()), cores.max(build.spec.cores));
            }
        }
        (demands, cores)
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

/// Divides `cores` by weight. What a build does not ask for goes to the others.
fn fair_parts(demands: &BTreeMap<BuildId, Demand>, cores: u32) -> BTreeMap<BuildId, f32> {
    let mut modest_first: Vec<_> = demands.iter().collect();
    modest_first.sort_by_key(|(_, demand)| (demand.cores as f32 / demand.weight).to_bits());
    let mut weights: f64 = demands.values().map(|demand| f64::from(demand.weight)).sum();
    let (mut left, mut parts) = (f64::from(cores), BTreeMap::new());
    for (&build, demand) in modest_first {
        let part = (left * f64::from(demand.weight) / weights).min(demand.cores.into());
        (left, weights) = (left - part, weights - f64::from(demand.weight));
        parts.insert(build, part as f32);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts_of_eight(asked: &[(u32, f32)]) -> Vec<f32> {
        let demand = |&(cores, weight)| Demand { cores, weight, has_waiting_task: false };
        fair_parts(&(0..).map(BuildId).zip(asked.iter().map(demand)).collect(), 8).into_values().collect()
    }

    #[test]
    fn cores_are_divided_by_weight_and_none_is_kept_for_a_build_that_does_not_want_it() {
        assert_eq!(parts_of_eight(&[(8, 3.0), (8, 1.0)]), [6.0, 2.0]);
        assert_eq!(parts_of_eight(&[(8, 0.1), (1, 1.0)]), [7.0, 1.0]);
        assert_eq!(parts_of_eight(&[(8, 1.0), (2, 1.0), (8, 1.0), (0, 1.0)]), [3.0, 2.0, 3.0, 0.0]);
    }
}
