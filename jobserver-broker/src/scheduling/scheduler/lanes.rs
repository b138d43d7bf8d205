//! Schedules the architectures of one compile apart from each other, and the partitions of a link likewise.
//!
//! A *lane* is one architecture's steps, such as a cicc and then its ptxas. nvcc is given a thread for each
//! lane, and the scheduler decides which lanes run. So a file may run on one core at first, and on all idle
//! cores at the end of the build. Lanes are found in the samples, so the same works for hipcc's
//! `-parallel-jobs`, clang's `--offload-jobs` and gcc's `-flto`.
//!
//! When a compiler starts several lanes at once, its task goes on as one lane, and a copy of the task is
//! queued for each of the others. So the policy sees every lane as a compile for one architecture that has
//! already been through its front end. This file deals each sample out to the lanes, and turns the decisions
//! for lanes into orders for the task.

use std::time::Duration;

use super::Scheduler;
use crate::model::{Bytes, Outcome, Recording, Sample, StepSample, TaskId, TaskState};
use crate::scheduling::decision::{Action, StepPause};
use crate::scheduling::explanation::Reason;
use crate::scheduling::forecast::Recorder;
use crate::scheduling::task::Task;
use crate::tuning::lanes::HELPER_SHARE;

/// The lanes of one attempt, and the orders that the caller has been given for the attempt.
#[derive(Default)]
pub struct SplitTask {
    /// The first lane has the task's own id.
    lanes: Vec<Lane>,
    paused_steps: Vec<u32>,
    is_paused: bool,
    is_killed: bool,
}

struct Lane {
    id: TaskId,
    /// `None` until the lane has had a step that names an architecture.
    arch: Option<String>,
    /// The lane's steps at the last sample. A lane that has none is *resting*.
    steps: Vec<StepSample>,
}

impl SplitTask {
    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.lanes.iter().map(|lane| lane.id)
    }
}

/// Whether steps work on different architectures side by side.
pub fn has_lanes(sample: &Sample) -> bool {
    let mut archs = sample.steps.iter().filter_map(|step| step.arch.as_ref());
    archs.next().is_some_and(|first| archs.any(|other| other != first))
}

impl Scheduler {
    /// The task's lanes, or the task itself if it has none.
    pub(super) fn lanes_of(&self, task: TaskId) -> Vec<TaskId> {
        self.splits.get(&task).map_or_else(|| vec![task], |split| split.ids().collect())
    }

    fn lane(&self, id: TaskId) -> &Task {
        self.started.get(&id).or(self.waiting.get(&id)).unwrap_or_else(|| &self.resting[&id])
    }

    fn take_lane(&mut self, id: TaskId) -> Option<Box<Task>> {
        self.started.remove(&id).or_else(|| self.waiting.remove(&id)).or_else(|| self.resting.remove(&id))
    }

    pub(super) fn observe_lanes(&mut self, now: Duration, task: TaskId, sample: &Sample) {
        let mut split = self.splits.remove(&task).unwrap_or_else(|| self.split(task));
        if !split.is_killed {
            self.deal_steps(now, &mut split, sample);
            self.rest_and_wake(now, &split);
        }
        // Memory outside the lanes' steps, such as the driver's, is counted for one lane only.
        let in_steps = |lane: &Lane| lane.steps.iter().map(|step| step.memory).sum::<Bytes>();
        let mut shared = sample.total - split.lanes.iter().map(in_steps).sum();
        let mut awake: Vec<_> =
            split.lanes.iter().filter(|lane| !self.resting.contains_key(&lane.id)).collect();
        awake.sort_by_key(|lane| !self.started.contains_key(&lane.id));
        let mut left = sample.total;
        for lane in awake {
            let total = (in_steps(lane) + std::mem::take(&mut shared)).min(left);
            left = left - total;
            self.observe_one(now, lane.id, &Sample { total, steps: lane.steps.clone() });
        }
        let worked = split.ids().map(|id| self.lane(id).own_work()).sum();
        for id in split.ids() {
            if let Some(lane) = self.started.get_mut(&id).or(self.waiting.get_mut(&id)) {
                lane.attempt.worked_by_all = worked;
            }
        }
        self.splits.insert(task, split);
    }

    fn split(&mut self, id: TaskId) -> SplitTask {
        let task = self.started.get_mut(&id).expect("only a started task is split");
        task.attempt.is_lane = true;
        let arch = task.attempt.recorder.present().and_then(|trace| trace.arch.clone());
        task.expect_only(arch.as_ref());
        let lanes = vec![Lane { id, arch, steps: Vec::new() }];
        SplitTask { lanes, is_paused: task.state == TaskState::Paused, ..SplitTask::default() }
    }

    /// Gives each step to a lane, and opens the lanes that are missing.
    fn deal_steps(&mut self, now: Duration, split: &mut SplitTask, sample: &Sample) {
        let before: Vec<_> = split.lanes.iter_mut().map(|lane| std::mem::take(&mut lane.steps)).collect();
        let had =
            |step: &StepSample| before.iter().position(|had| had.iter().any(|earlier| earlier.id == step.id));
        let first = self.lane(split.lanes[0].id);
        let peak = split.ids().fold(0.0, |peak, id| self.lane(id).reached.max(peak));
        let mut steps: Vec<_> = sample.steps.iter().collect();
        // The architecture with the longest history is dealt first, and so gets the core that the task
        // already has.
        steps.sort_by_cached_key(|step| (step.arch.is_none(), !first.length_for(&step.arch).to_bits()));
        let has_named = steps.first().is_some_and(|step| step.arch.is_some());
        let mut unnamed = None;
        for step in steps {
            let lanes = &split.lanes;
            let is_free = |at: &usize| lanes[*at].steps.is_empty();
            let at = if step.arch.is_some() {
                let unused = || (0..lanes.len()).filter(is_free).find(|&at| lanes[at].arch.is_none());
                lanes.iter().position(|lane| lane.arch == step.arch).or_else(unused)
            } else if has_named && (step.memory.0 as f32) < HELPER_SHARE * peak {
                // A helper, such as a wrapper's `tee`, must not keep a core from the architectures.
                continue;
            } else {
                // An exiting process no longer shows its architecture, and stays in the lane that it had.
                // Other steps with no architecture share one lane, since they may be the two ends of a pipe.
                let has_core = |at: &usize| self.started.contains_key(&lanes[*at].id);
                let free = || (0..lanes.len()).filter(is_free).min_by_key(|at| !has_core(at));
                had(step).filter(is_free).or(unnamed).or_else(free)
            };
            let at = at.unwrap_or_else(|| self.open_lane(now, split));
            let lane = &mut split.lanes[at];
            if lane.arch.is_none() && step.arch.is_some() {
                lane.arch.clone_from(&step.arch);
                let task = [&mut self.started, &mut self.waiting, &mut self.resting]
                    .into_iter()
                    .find_map(|tasks| tasks.get_mut(&lane.id));
                if let Some(task) = task {
                    task.expect_only(step.arch.as_ref());
                }
            }
            unnamed = step.arch.is_none().then_some(at);
            lane.steps.push(step.clone());
        }
    }

    /// Adds a resting lane, and returns its index.
    fn open_lane(&mut self, now: Duration, split: &mut SplitTask) -> usize {
        // Lanes take their ids from the top of the range, far above any id that a caller uses.
        self.lanes_opened += 1;
        let id = TaskId(u64::MAX - self.lanes_opened);
        let mut lane = Box::new(self.lane(split.lanes[0].id).fork(now, id, split.lanes.len() as u32));
        lane.set_best_match(self.best_match_for(&lane));
        self.resting.insert(id, lane);
        split.lanes.push(Lane { id, arch: None, steps: Vec::new() });
        split.lanes.len() - 1
    }

    /// A lane that has no step gives up its core. A resting lane that has a step again takes such a core, or
    /// is queued.
    fn rest_and_wake(&mut self, now: Duration, split: &SplitTask) {
        // Between two steps no lane has a step, and the task keeps one core.
        let mut keeps_one = split.lanes.iter().all(|lane| lane.steps.is_empty());
        let mut freed_cores = 0;
        for id in split.lanes.iter().filter(|lane| lane.steps.is_empty()).map(|lane| lane.id) {
            if self.resting.contains_key(&id) || std::mem::take(&mut keeps_one) {
                continue;
            }
            let Some(mut lane) = self.take_lane(id) else { continue };
            freed_cores += u32::from(lane.state == TaskState::Running);
            if let Some(example) = lane.rest(now) {
                self.share_example(&example);
            }
            self.resting.insert(id, lane);
        }
        for id in split.lanes.iter().filter(|lane| !lane.steps.is_empty()).map(|lane| lane.id) {
            let Some(mut lane) = self.resting.remove(&id) else { continue };
            lane.deferred_at = self.starts;
            if freed_cores > 0 {
                freed_cores -= 1;
                lane.enter(now, TaskState::Running);
                lane.reason = Reason::Fits;
                self.started.insert(id, lane);
            } else {
                self.waiting.insert(id, lane);
            }
        }
    }

    /// Replaces the actions for lanes with orders for their tasks. A task is paused when none of its lanes runs.
    pub(super) fn order_tasks(&mut self, actions: Vec<Action>) -> (Vec<StepPause>, Vec<Action>) {
        let mut step_pauses = Vec::new();
        if self.splits.is_empty() {
            return (step_pauses, actions);
        }
        let is_lane = |action: &Action| self.started[&action.task()].attempt.is_lane;
        let mut actions: Vec<_> = actions.into_iter().filter(|action| !is_lane(action)).collect();
        for (&task, split) in self.splits.iter_mut().filter(|(_, split)| !split.is_killed) {
            let is_in =
                |lane: &Lane, state| self.started.get(&lane.id).is_some_and(|task| task.state == state);
            if split.lanes.iter().any(|lane| is_in(lane, TaskState::Dying)) {
                split.is_killed = true;
                actions.insert(0, Action::Kill(task));
                continue;
            }
            let is_paused = !split.lanes.iter().any(|lane| is_in(lane, TaskState::Running));
            let paused = split.lanes.iter().filter(|lane| !is_in(lane, TaskState::Running));
            let steps: Vec<_> = paused.flat_map(|lane| &lane.steps).map(|step| step.id).collect();
            if !is_paused && steps != split.paused_steps {
                split.paused_steps.clone_from(&steps);
                step_pauses.push(StepPause { task, steps });
            }
            match (std::mem::replace(&mut split.is_paused, is_paused), is_paused) {
                (false, true) => actions.insert(0, Action::Pause(task)),
                (true, false) => actions.push(Action::Resume(task)),
                _ => {}
            }
        }
        (step_pauses, actions)
    }

    /// Takes a task's lanes out of the scheduler. The first has the task's id.
    fn remove_lanes(&mut self, task: TaskId) -> Option<Vec<Task>> {
        let split = self.splits.remove(&task)?;
        Some(split.ids().filter_map(|id| self.take_lane(id)).map(|lane| *lane).collect())
    }

    /// Merges a killed task's lanes into one task again, which keeps the recording of the lane that used the
    /// most memory.
    pub(super) fn join_lanes(&mut self, task: TaskId) {
        let Some(mut lanes) = self.remove_lanes(task) else { return };
        let ended = lanes.iter().filter_map(|lane| lane.attempt.example.clone());
        ended
            .filter(|example| !example.shape.recording.cut_short)
            .for_each(|example| self.finished.remember(example));
        let mut first = Box::new(lanes.remove(0));
        if let Some(highest) = lanes
            .into_iter()
            .filter(|lane| lane.reached > first.reached)
            .max_by_key(|lane| lane.reached.to_bits())
        {
            (first.attempt.recorder, first.reached) = (highest.attempt.recorder, highest.reached);
        }
        self.started.insert(task, first);
    }

    /// Does what [`Self::finish`] does, for a task that has lanes.
    pub(super) fn finish_lanes(
        &mut self,
        now: Duration,
        task: TaskId,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        let mut lanes = self.remove_lanes(task)?;
        for lane in &mut lanes {
            self.learn_from(now, lane, outcome, Bytes::ZERO);
        }
        let recorder = Recorder::join(lanes.iter().map(|lane| &lane.attempt.recorder));
        let whole = &mut lanes[0];
        whole.attempt.recorder = recorder;
        whole.conclude(now, outcome, largest)
    }
}
