//! What the broker keeps for one task: its request, its processes and its present attempt.

use std::time::{Duration, SystemTime};

use platform::gpus::GpuCheckpoint;
use platform::memory::{Leaf, TreeSampler};
use platform::process::ProcessId;

use super::costs::TaskCosts;
use crate::brokering::activity::Activity;
use crate::brokering::protocol::TaskSpec;
use crate::model::{
    BuildId, Bytes, Cost, GpuRequest, GroupId, Idleness, Millis, Outcome, Record, Route, Sample, ShimmedStep,
    StepSample, StepState, TaskId, TaskRequest, TaskState, Unit, gpu_compile,
};
use crate::tuning::broker::{DRIVER_SHARE, FIRST_SAMPLE_DELAY};
use crate::tuning::stall::{SHORT_STALL, WORKING_MOVEMENT};

pub struct BrokerTask {
    pub build: BuildId,
    pub group: GroupId,
    pub spec: TaskSpec,
    pub state: TaskState,
    pub tree: TreeSampler,
    pub attempt: WatchedAttempt,
    /// How often the task has been retried after an OOM kill that other programs' memory caused.
    pub displacements: u32,
    /// The task's attempts run with settings that trade time for memory.
    pub is_lean: bool,
    /// The adopted command among the task's ancestors. That command's samples leave this task's processes
    /// out.
    pub caller: Option<TaskId>,
    /// When the task is next checked for signs that a person is using it.
    pub attention_due_at: Duration,
    pub costs: TaskCosts,
}

#[derive(Default)]
pub struct WatchedAttempt {
    pub began: Option<SystemTime>,
    pub threads: u32,
    /// The kernel's count of OOM kills when the attempt began.
    pub oom_kills: Option<u64>,
    pub used: Bytes,
    pub peak: Bytes,
    /// The most memory that the attempt has used since the last logged sample.
    pub recent: Bytes,
    /// The tool and the architecture of the step that was last logged.
    pub step: Option<(String, Option<String>)>,
    /// The steps that the client has been told to pause.
    pub paused_steps: Vec<u32>,
    /// The steps that have shims, as the scheduler knows them.
    pub shimmed_steps: Vec<ShimmedStep>,
    /// A newer list of those steps, which the next decision takes in.
    pub step_report: Option<Vec<ShimmedStep>>,
    /// Those of the steps that have yet to obey an order to retry.
    pub dying_steps: Vec<u32>,
    /// The attempt is paused until there is GPU memory for it, although the scheduler may count it as
    /// running.
    pub waits_for_gpu: bool,
    /// The attempt's GPU memory is on the host until this is dropped.
    pub checkpoint: Option<GpuCheckpoint>,
    /// The attempt has run out of GPU memory, and its use of the GPU has been logged with that.
    pub ran_out_on_gpu: bool,
    /// When the client was told to kill the attempt, or its `dying_steps`.
    pub killed_at: Option<Duration>,
    /// The attempt has ended, and its exit status could not be seen.
    pub is_end_unseen: bool,
    /// What the attempt has cost, once it has ended.
    pub cost: Option<Cost>,
    /// `None` unless the last sample was zero.
    pub empty_samples: Option<EmptySamples>,
    pub activity: Activity,
    /// When the attempt's memory last changed, and its size then.
    moved: (Duration, Bytes),
    /// When the attempt last reached a new peak, and that peak.
    peaked: (Duration, Bytes),
    has_connection: Option<bool>,
}

/// An unbroken run of samples of zero. See `blindness`.
pub struct EmptySamples {
    pub since: Duration,
    pub search_at: Duration,
    pub witness: Option<ProcessId>,
}

impl BrokerTask {
    /// `pid` is the process that asked.
    pub fn new(build: BuildId, group: GroupId, spec: TaskSpec, pid: ProcessId) -> Self {
        let root = spec.adopted.map_or(pid, |compiler| compiler.pid);
        let mut tree = TreeSampler::new(root, spec.adopted.is_some(), gpu_compile::lane);
        if spec.unit.is_command() && spec.route != Route::Shim {
            tree.keep_oom_score();
        }
        Self {
            build,
            group,
            spec,
            state: TaskState::Waiting,
            tree,
            attempt: WatchedAttempt::default(),
            displacements: 0,
            is_lean: false,
            caller: None,
            attention_due_at: Duration::ZERO,
            costs: TaskCosts::default(),
        }
    }

    /// The unit under which the task's attempts are recorded.
    pub fn measured_unit(&self) -> Unit {
        if self.is_lean { self.spec.unit.lean() } else { self.spec.unit.clone() }
    }

    /// `known` and `known_on_gpu` are the source's records of host memory and of GPU memory.
    pub fn request(&self, known: Vec<Record>, known_on_gpu: Vec<Record>) -> TaskRequest {
        let TaskSpec { source_size, route, threads, traits, .. } = self.spec;
        let gpu = self.spec.gpu.as_ref().map(|gpu| GpuRequest {
            limits: gpu.limits,
            may_retry: gpu.may_retry,
            may_move: gpu.may_move,
            is_in_a_worker: gpu.is_in_a_worker,
            may_keep_memory: gpu.may_keep_memory,
            is_held_at_device: gpu.is_held_at_device,
            is_in_a_pool: gpu.is_in_a_pool,
            caller: self.caller,
            placed: gpu.placed.clone(),
            known: known_on_gpu,
        });
        let (group, unit) = (self.group, self.measured_unit());
        TaskRequest {
            group,
            unit,
            source_size,
            route,
            threads,
            traits,
            can_pause_steps: true,
            gpu,
            known,
            chain: None,
        }
    }

    pub fn is_adopted_command(&self) -> bool {
        (self.spec.route == Route::Adopted && self.spec.unit.is_command()) || self.is_held_at_device()
    }

    pub fn is_held_at_device(&self) -> bool {
        self.spec.gpu.as_ref().is_some_and(|gpu| gpu.is_held_at_device)
    }

    /// Whether a task that has ended so may have run out of GPU memory, with nobody reading its output.
    pub fn may_have_run_out_unseen(&self, outcome: Outcome) -> bool {
        let has_failed = outcome == Outcome::Failed && !self.attempt.is_end_unseen;
        let unretried = self.spec.gpu.as_ref().filter(|gpu| gpu.is_held_at_device && !gpu.may_retry);
        unretried.is_some_and(|gpu| gpu.is_in_a_pool || has_failed)
    }

    /// Whether the task is yet to start, and starts only when a core is idle.
    pub fn waits_for_a_core(&self) -> bool {
        let TaskSpec { running, route, traits, gpu, .. } = &self.spec;
        let takes_one_unasked = traits.is_timed || traits.is_awaited || traits.is_later_stage;
        !(*running || *route == Route::Adopted || takes_one_unasked || gpu.is_some())
    }

    pub fn has_processes_to_watch(&self) -> bool {
        self.state != TaskState::Waiting || self.spec.adopted.is_some()
    }

    pub fn time_since_start(&self) -> Option<Millis> {
        self.attempt.began?.elapsed().ok().map(Millis::from)
    }

    pub fn has_just_begun(&self) -> bool {
        let age = self.attempt.began.and_then(|began| began.elapsed().ok());
        self.spec.adopted.is_none() && !self.spec.running && age.is_some_and(|age| age < FIRST_SAMPLE_DELAY)
    }

    /// Samples the task's processes. The steps are the processes that have no children. The compiler's driver
    /// has none either between two steps, or after a step was killed, so a small process that has had
    /// children is left out. So is the shim of a step, which has no child while the step is held.
    pub fn sample(&mut self) -> Sample {
        let (attempt, mut steps) = (&mut self.attempt, Vec::new());
        let is_held =
            |id| attempt.shimmed_steps.iter().any(|step| step.id == id && step.state == StepState::Held);
        let is_stopped =
            |id| self.state == TaskState::Paused || attempt.paused_steps.contains(&id) || is_held(id);
        // Only its name shows a shim that has not reported yet, or a step that has not called exec yet.
        let is_a_shim = |id, name: &str| {
            attempt.shimmed_steps.iter().any(|step| step.id == id)
                || (name.starts_with("ramjob") && !self.spec.unit.is_command())
        };
        let total = self.tree.sample(is_stopped, |Leaf { id, name, label, memory, has_had_children }| {
            if (!has_had_children || memory >= attempt.peak.scaled(DRIVER_SHARE)) && !is_a_shim(id, name) {
                steps.push(StepSample { id, tool: name.to_owned(), arch: label.map(String::from), memory });
            }
        });
        steps.iter_mut().for_each(|step| name_after_its_shim(step, &attempt.shimmed_steps, self.tree.root()));
        (attempt.used, attempt.peak, attempt.recent) =
            (total, attempt.peak.max(total), attempt.recent.max(total));
        Sample { total, steps }
    }

    fn unpaused_steps<'s>(&self, sample: &'s Sample) -> impl Iterator<Item = &'s StepSample> {
        sample.steps.iter().filter(|step| !self.attempt.paused_steps.contains(&step.id))
    }

    /// How many more threads of the task's steps are busy than the `cores` that the task has been given. The
    /// busy threads of a linker or of rustc count as cores in this way.
    pub fn extra_threads(&self, sample: &Sample, cores: u32) -> u32 {
        let total = |count: fn(&TreeSampler, u32) -> u32| -> u32 {
            self.unpaused_steps(sample).map(|step| count(&self.tree, step.id)).sum()
        };
        // Most steps have one thread. The sample has counted the threads already, so the costlier count of
        // busy ones can mostly be skipped.
        let may_have_more = self.state == TaskState::Running && total(TreeSampler::threads) > cores;
        if may_have_more { total(TreeSampler::busy_threads).saturating_sub(cores) } else { 0 }
    }

    /// The step to log next: the largest running step of the sample. `None` while the last logged step still
    /// runs.
    pub fn new_step(&mut self, sample: &Sample) -> Option<(String, Option<String>)> {
        let is_logged = |step: &StepSample| {
            self.attempt.step.as_ref().is_some_and(|(tool, arch)| (tool, arch) == (&step.tool, &step.arch))
        };
        let largest = self.unpaused_steps(sample).max_by_key(|step| step.memory);
        let largest = largest.filter(|_| !self.unpaused_steps(sample).any(is_logged))?;
        self.attempt.step = Some((largest.tool.clone(), largest.arch.clone()));
        self.attempt.step.clone()
    }

    /// Resets the task's idle time to zero.
    pub fn note_progress(&mut self, now: Duration) {
        self.attempt.activity.progress(now);
        let WatchedAttempt { used, moved, peaked, has_connection, .. } = &mut self.attempt;
        (*moved, *has_connection) = ((now, *used), None);
        if self.state != TaskState::Running || peaked.0.is_zero() || *used > peaked.1 + WORKING_MOVEMENT {
            *peaked = (now, peaked.1.max(*used));
        }
    }

    /// For how long the task has made no progress. Call it after each sample.
    pub fn idleness(&mut self, now: Duration) -> Idleness {
        let WatchedAttempt { used, moved: (_, before), .. } = self.attempt;
        if self.state != TaskState::Running || used.max(before) - used.min(before) > WORKING_MOVEMENT {
            self.note_progress(now);
        }
        let WatchedAttempt { activity, has_connection, moved, peaked, shimmed_steps, .. } = &mut self.attempt;
        if activity.read(now, self.tree.processes()) && activity.still_time().is_zero() {
            // Idle processes open and close nothing, so their connections are looked up again only after some
            // activity.
            *has_connection = None;
        }
        // A step's shim is connected only to its compiler's shim, and to no server that may be at work.
        let is_a_shim = |pid: &ProcessId| shimmed_steps.iter().any(|step| *pid == step.id.into());
        let look = || self.tree.processes().filter(|pid| !is_a_shim(pid)).any(ProcessId::has_connection);
        let has_connection = activity.idle_time() >= SHORT_STALL && *has_connection.get_or_insert_with(look);
        let [steady, since_peak] = [moved.0, peaked.0].map(|at| now.saturating_sub(at));
        Idleness {
            time: activity.idle_time(),
            still: activity.still_time(),
            steady,
            since_peak,
            has_connection,
        }
    }

    /// Whether the task has made no progress for long enough to count as stalled.
    pub fn is_idle(&self) -> bool {
        self.attempt.activity.idle_time() >= SHORT_STALL
    }
}

/// Gives a process that runs below one of the `shims` the tool and the architecture of that shim's step. The children
/// of a wrapper may have any name and any arguments. In a lane of their own they would wait for a core, while their
/// step keeps its core and waits for them.
fn name_after_its_shim(sampled: &mut StepSample, shims: &[ShimmedStep], root: ProcessId) {
    // Most steps have no wrapper, and their ancestors need not be read.
    if shims.is_empty() || shims.iter().any(|shim| shim.tool == sampled.tool && shim.arch == sampled.arch) {
        return;
    }
    let parents = ProcessId::from(sampled.id).ancestry().map(|info| info.parent);
    let shim_at = |pid: ProcessId| shims.iter().find(|shim| pid == shim.id.into());
    if let Some(shim) = parents.take_while(|&pid| pid != root).find_map(shim_at) {
        (sampled.tool, sampled.arch) = (shim.tool.clone(), shim.arch.clone());
    }
}
