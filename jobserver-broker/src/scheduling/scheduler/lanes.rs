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
//!
//! nvcc's cicc and ptxas can have shims of their own. A lane is then known before its step has a process, and waits
//! with no memory. A kill ends only that step, and the lane is queued again. Such a task has lanes even for one
//! architecture.

use std::time::Duration;

use super::Scheduler;
use super::step_shims::StepShims;
use crate::model::{Bytes, Outcome, Recording, Route, Sample, ShimmedStep, StepSample, TaskId, TaskState};
use crate::scheduling::decision::{Action, ShimOrder, StepPause};
use crate::scheduling::explanation::Reason;
use crate::scheduling::forecast::Recorder;
use crate::scheduling::task::{Shimmed, Task};
use crate::tuning::lanes::HELPER_SHARE;

/// The lanes of one attempt, and the orders that the caller has been given for the attempt.
#[derive(Default)]
pub struct SplitTask {
    /// The first lane has the task's own id.
    lanes: Vec<Lane>,
    pub shims: StepShims,
    paused_steps: Vec<u32>,
    is_paused: bool,
    is_killed: bool,
}

struct Lane {
    id: TaskId,
    /// `None` until the lane has had a step that names an architecture.
    arch: Option<String>,
    /// The lane's steps at the last sample. A lane that has none, and no held step either, is *resting*.
    steps: Vec<StepSample>,
}

impl SplitTask {
    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.lanes.iter().map(|lane| lane.id)
    }

    fn has_a_step(&self, lane: &Lane) -> bool {
        !lane.steps.is_empty() || self.shims.has_any_in(lane.id)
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

    pub(super) fn lane_mut(&mut self, id: TaskId) -> Option<&mut Task> {
        let mut places = [&mut self.started, &mut self.waiting, &mut self.resting].into_iter();
        places.find_map(|tasks| tasks.get_mut(&id)).map(|lane| &mut **lane)
    }

    fn take_lane(&mut self, id: TaskId) -> Option<Box<Task>> {
        self.started.remove(&id).or_else(|| self.waiting.remove(&id)).or_else(|| self.resting.remove(&id))
    }

    /// Takes the list of a started task's steps that have shims, which the caller passes whenever the list changes.
    /// If a step has become held or killed, a fresh `sample` of the task must come with the list.
    ///
    /// Returns `false` if the task's steps get no orders, and the caller must then release them. That is so for a
    /// task that has been killed so often that it runs one step at a time.
    pub fn observe_steps(
        &mut self,
        now: Duration,
        task: TaskId,
        steps: &[ShimmedStep],
        sample: Option<&Sample>,
    ) -> bool {
        let may_split = |task: &Task| {
            task.can_pause_steps
                && task.route == Route::Shim
                && task.state != TaskState::Dying
                && !(task.is_single_threaded || task.runs_alone)
        };
        let takes_orders = match self.splits.get(&task) {
            Some(split) => !split.is_killed && self.lane(task).is_killable(),
            None => self.started.get(&task).is_some_and(|task| may_split(task)),
        };
        if !takes_orders {
            return false;
        }
        let mut split = self.splits.remove(&task).unwrap_or_else(|| self.split(task));
        for (id, tool) in split.shims.update(steps) {
            self.started.entry(id).and_modify(|lane| lane.forget_step(&tool));
        }
        // A killed lane is queued again once its step is held, or has ended before the kill could reach it.
        for id in split.ids().filter(|&id| !split.shims.is_retrying(id)) {
            if self.lane(id).state == TaskState::Dying
                && let Some(mut lane) = self.take_lane(id)
            {
                lane.enter(now, TaskState::Waiting);
                lane.deferred_at = self.starts;
                self.waiting.insert(id, lane);
            }
        }
        if sample.is_none() {
            self.note_shims(&split);
        }
        self.splits.insert(task, split);
        if let Some(sample) = sample {
            self.observe_lanes(now, task, sample);
        }
        true
    }

    pub(super) fn observe_lanes(&mut self, now: Duration, task: TaskId, sample: &Sample) {
        let mut split = self.splits.remove(&task).unwrap_or_else(|| self.split(task));
        if !split.is_killed {
            self.deal_steps(now, &mut split, sample);
            self.rest_and_wake(now, &split);
            self.note_shims(&split);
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
        let placeholders = split.shims.placeholders(sample);
        let mut steps: Vec<_> = sample.steps.iter().chain(&placeholders).collect();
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
            } else if has_named && (step.memory.0 as f32) < HELPER_SHARE * peak && !split.shims.has_shim(step)
            {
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
                if let Some(task) = self.lane_mut(lane.id) {
                    task.expect_only(step.arch.as_ref());
                }
            }
            unnamed = step.arch.is_none().then_some(at);
            lane.steps.push(step.clone());
            split.shims.assign(step, lane.id);
        }
        split.lanes.iter_mut().for_each(|lane| lane.steps.retain(|step| !placeholders.contains(step)));
    }

    /// Tells each lane what the shim of its step allows.
    fn note_shims(&mut self, split: &SplitTask) {
        for Lane { id, steps, .. } in &split.lanes {
            let shimmed = match steps.is_empty() {
                true if split.shims.has_any_in(*id) => Shimmed::Held,
                false if split.shims.can_retry(*id) => Shimmed::Retriable,
                _ => Shimmed::No,
            };
            if let Some(lane) = self.lane_mut(*id) {
                lane.set_shimmed(shimmed);
            }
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
        let mut keeps_one = !split.lanes.iter().any(|lane| split.has_a_step(lane));
        let mut freed_cores = 0;
        for id in split.lanes.iter().filter(|lane| !split.has_a_step(lane)).map(|lane| lane.id) {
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
        for id in split.lanes.iter().filter(|lane| split.has_a_step(lane)).map(|lane| lane.id) {
            let Some(mut lane) = self.resting.remove(&id) else { continue };
            lane.deferred_at = self.starts;
            if freed_cores > 0 {
                freed_cores -= 1;
                lane.enter(now, TaskState::Running);
                lane.reason = Reason::Fits;
                self.started.insert(id, lane);
            } else {
                lane.reason = Reason::NoCore;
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
            let dying = || split.lanes.iter().filter(|lane| is_in(lane, TaskState::Dying));
            let dies_alone = |lane: &Lane| {
                split.shims.is_retrying(lane.id)
                    || (self.started[&lane.id].attempt.shimmed == Shimmed::Retriable
                        && split.shims.can_retry(lane.id))
            };
            if !dying().all(dies_alone) {
                split.is_killed = true;
                actions.insert(0, Action::Kill(task));
                continue;
            }
            dying().for_each(|lane| split.shims.retry(lane.id));
            let running = split.lanes.iter().filter(|lane| is_in(lane, TaskState::Running));
            running.for_each(|lane| split.shims.start(lane.id));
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

    pub(super) fn take_shim_orders(&mut self) -> Vec<ShimOrder> {
        let of_task = |(&task, split): (&TaskId, &mut SplitTask)| {
            split.shims.take_orders().into_iter().map(move |(step, order)| ShimOrder { task, step, order })
        };
        self.splits.iter_mut().flat_map(of_task).collect()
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
