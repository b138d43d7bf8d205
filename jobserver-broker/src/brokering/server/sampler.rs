//! Samples the tasks' processes when the scheduler asks for that.

use std::collections::BTreeMap;
use std::time::Duration;

use platform::memory::TreeSampler;

use super::builds::Builds;
use super::cache_servers::CacheServers;
use super::task::BrokerTask;
use super::{attention, blindness};
use crate::model::{BuildId, Bytes, Event, Mechanism, Route, TaskId};
use crate::scheduling::{Observation, Scheduler};
use crate::tuning::broker::{FIRST_SAMPLE_DELAY, SPARE_FILES};

pub struct Sampler {
    pub due_at: Duration,
    /// The scheduler is in no hurry, so a task that has only just begun can miss a round.
    is_calm: bool,
    open_files: u64,
    cache_servers: CacheServers,
}

impl Sampler {
    pub fn new(open_files: u64) -> Self {
        Self { due_at: Duration::ZERO, is_calm: false, open_files, cache_servers: CacheServers::default() }
    }

    /// A decision between two rounds can only bring the next one forward.
    pub fn plan_next(&mut self, now: Duration, interval: Duration) {
        self.is_calm = interval > FIRST_SAMPLE_DELAY;
        self.due_at = if now >= self.due_at { now + interval } else { self.due_at.min(now + interval) };
    }

    /// Returns the tasks whose memory has turned out not to be measurable.
    pub fn sample(
        &mut self,
        now: Duration,
        tasks: &mut BTreeMap<TaskId, BrokerTask>,
        scheduler: &mut Scheduler,
        builds: &mut Builds,
    ) -> Vec<TaskId> {
        // Open files go to the connections first. With those that are left, some tasks' samplers keep their
        // files open between samples.
        let kept_open =
            self.open_files.saturating_sub(2 * tasks.len() as u64 + SPARE_FILES) / TreeSampler::OPEN_FILES;
        let is_served = |task: &BrokerTask| task.spec.route == Route::Unwatched;
        let is_a_shim = |pid| tasks.values().any(|task| task.tree.root() == pid);
        let mut served =
            tasks.values().any(is_served).then(|| self.cache_servers.compilers(now, is_a_shim)).flatten();
        let has_server = served.is_some();
        let is_due = |task: &BrokerTask| {
            task.has_processes_to_watch()
                && if is_served(task) { has_server } else { !(self.is_calm && task.has_just_begun()) }
        };
        let roots: Vec<_> = tasks.values().map(|task| task.tree.root()).collect();
        let compiling =
            tasks.values().filter(|task| task.spec.route != Route::Adopted && !task.is_held_at_device());
        let callers: Vec<_> = compiling.filter_map(|task| task.caller).collect();
        let mut totals: BTreeMap<BuildId, Bytes> = BTreeMap::new();
        let mut unmeasurable = Vec::new();
        for (count, (&id, task)) in tasks.iter_mut().filter(|(_, task)| is_due(task)).enumerate() {
            if let Some(compilers) = served.as_mut().filter(|_| is_served(task)) {
                task.tree.follow(compilers.remove(&task.tree.root()).unwrap_or_default());
            }
            if task.is_adopted_command() {
                task.tree.leave_out(roots.clone());
            }
            let sample = task.sample();
            if callers.contains(&id) {
                // The command only waits for a compile that it has started, which is no stall.
                task.note_progress(now);
            }
            scheduler.observe(now, Observation::Memory(id, &sample));
            if attention::look_at(task, now) {
                scheduler.observe(now, Observation::Traits(id, task.spec.traits));
            }
            // A server may be working for a task out of sight, so such a task never counts as idle.
            if !is_served(task) {
                let is_lost = builds.of(task).lost.contains(&Mechanism::Measuring);
                let idleness = if is_lost && sample.total == Bytes::ZERO {
                    blindness::idleness(task, now)
                } else {
                    task.idleness(now)
                };
                scheduler.observe(now, Observation::Idleness(id, idleness));
                unmeasurable.extend((!is_lost && blindness::is_evident(task, now)).then_some(id));
            }
            let extra_threads = task.extra_threads(&sample, scheduler.cores_of(id));
            scheduler.observe(now, Observation::ExtraThreads(id, extra_threads));
            *totals.entry(task.build).or_default() += sample.total;
            if let Some((tool, arch)) = task.new_step(&sample) {
                builds.log(task.build, Event::Phase { job: id, tool, arch });
            }
            if count as u64 >= kept_open {
                task.tree.close_files();
            }
        }
        for (build, total) in totals {
            if let Some(build) = builds.get_mut(build) {
                build.log.set_used(total);
            }
        }
        unmeasurable
    }
}
