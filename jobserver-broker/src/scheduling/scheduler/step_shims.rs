//! Keeps track of the steps of one attempt that have shims of their own, and of the orders for them.
//!
//! Such a step is held until it is ordered to start, and can be killed and run again while its compiler only waits.
//! Reports and orders cross on their way, so each order is remembered until a report shows that it was obeyed.

use crate::model::{Bytes, Sample, ShimmedStep, StepOrder, StepSample, StepState, TaskId};
use crate::tuning::steps::MOST_STEP_KILLS;

#[derive(Default)]
pub struct StepShims {
    shims: Vec<TrackedStep>,
    /// The orders that the caller has yet to be given, each with its step's id.
    unsent: Vec<(u32, StepOrder)>,
}

struct TrackedStep {
    step: ShimmedStep,
    /// `None` until the step has been dealt to a lane.
    lane: Option<TaskId>,
    /// The order that the step has yet to obey.
    pending: Option<StepOrder>,
    kills: u32,
    /// The step has been retried after a kill by the kernel or by another program.
    has_been_lost: bool,
}

impl TrackedStep {
    /// Whether a sampled process is this step's, or its placeholder.
    fn matches(&self, sampled: &StepSample) -> bool {
        self.step.arch == sampled.arch && (sampled.arch.is_some() || self.step.tool == sampled.tool)
    }
}

impl StepShims {
    /// Takes a new report. Returns the lanes in which a step has obeyed [`StepOrder::Retry`], each with that
    /// step's tool.
    pub fn update(&mut self, report: &[ShimmedStep]) -> Vec<(TaskId, String)> {
        let (before, mut retried) = (std::mem::take(&mut self.shims), Vec::new());
        for step in report {
            let known = before.iter().find(|shim| shim.step.id == step.id);
            let (lane, mut pending, kills, has_been_lost) = known.map_or_else(Default::default, |shim| {
                (shim.lane, shim.pending, shim.kills, shim.has_been_lost)
            });
            let is_held = step.state == StepState::Held;
            if pending.take_if(|order| is_held == (*order == StepOrder::Retry)) == Some(StepOrder::Retry) {
                retried.extend(lane.map(|lane| (lane, step.tool.clone())));
            }
            self.shims.push(TrackedStep { step: step.clone(), lane, pending, kills, has_been_lost });
        }
        retried
    }

    /// A step with no memory for each shim that has no process in `sample`, so that its lane is scheduled too.
    pub fn placeholders(&self, sample: &Sample) -> Vec<StepSample> {
        let unseen = self.shims.iter().filter(|shim| !sample.steps.iter().any(|step| shim.matches(step)));
        let placeholder = |shim: &TrackedStep| {
            let ShimmedStep { id, tool, arch, .. } = shim.step.clone();
            StepSample { id, tool, arch, memory: Bytes::ZERO }
        };
        unseen.map(placeholder).collect()
    }

    pub fn has_shim(&self, sampled: &StepSample) -> bool {
        self.shims.iter().any(|shim| shim.matches(sampled))
    }

    /// Notes that `sampled` has been dealt to `lane`. A step that is being killed stays in the lane that it had.
    pub fn assign(&mut self, sampled: &StepSample, lane: TaskId) {
        let movable = self.shims.iter_mut().filter(|shim| shim.pending != Some(StepOrder::Retry));
        movable.filter(|shim| shim.matches(sampled)).for_each(|shim| shim.lane = Some(lane));
    }

    fn of(&self, lane: TaskId) -> impl Iterator<Item = &TrackedStep> {
        self.shims.iter().filter(move |shim| shim.lane == Some(lane))
    }

    pub fn has_any_in(&self, lane: TaskId) -> bool {
        self.of(lane).next().is_some()
    }

    /// The lane of the step with this id. `None` if that step has already been retried after a kill that the scheduler
    /// did not order.
    pub fn lane_if_first_lost(&self, step: u32) -> Option<TaskId> {
        self.shims.iter().find(|shim| shim.step.id == step && !shim.has_been_lost)?.lane
    }

    /// Whether the lane has a started step that may be killed once more.
    pub fn can_retry(&self, lane: TaskId) -> bool {
        self.of(lane).any(|shim| shim.step.state != StepState::Held && shim.kills < MOST_STEP_KILLS)
    }

    /// Whether a step of the lane has yet to obey [`StepOrder::Retry`].
    pub fn is_retrying(&self, lane: TaskId) -> bool {
        self.of(lane).any(|shim| shim.pending == Some(StepOrder::Retry))
    }

    /// Orders the lane's held steps to start.
    pub fn start(&mut self, lane: TaskId) {
        self.order(lane, StepOrder::Start);
    }

    /// Orders the lane's started steps to be killed, and held again.
    pub fn retry(&mut self, lane: TaskId) {
        self.order(lane, StepOrder::Retry);
    }

    fn order(&mut self, lane: TaskId, order: StepOrder) {
        let is_retry = order == StepOrder::Retry;
        for shim in self.shims.iter_mut().filter(|shim| shim.lane == Some(lane) && shim.pending.is_none()) {
            if is_retry != (shim.step.state == StepState::Held) {
                (shim.pending, shim.kills) = (Some(order), shim.kills + u32::from(is_retry));
                shim.has_been_lost |= shim.step.state == StepState::Killed;
                self.unsent.push((shim.step.id, order));
            }
        }
    }

    pub fn take_orders(&mut self) -> Vec<(u32, StepOrder)> {
        std::mem::take(&mut self.unsent)
    }
}
