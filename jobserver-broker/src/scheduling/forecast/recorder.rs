//! Follows the steps of one attempt through its samples, and makes a [`Recording`] of them.

use super::curve::Segment;
use crate::model::{Bytes, Millis, Phase, Recording, Sample, StepSample};
use crate::tuning::forecast::*;

/// One step's memory so far. Several are open at once where the task has threads.
#[derive(Clone, Debug, Default)]
pub struct StepTrace {
    id: u32,
    pub tool: String,
    pub arch: Option<String>,
    /// The step is still running.
    pub open: bool,
    segments: Vec<Segment>,
    /// Samples closer together than this share a segment, which keeps the segments few.
    spacing: f32,
    /// Time spent unpaused.
    pub age: f32,
    /// The step's latest memory, in bytes.
    pub level: f32,
    /// The step's highest memory so far.
    pub top: f32,
    /// The age at which the step was last close to `top`.
    pub top_age: f32,
}

impl StepTrace {
    fn new(step: &StepSample) -> Self {
        let StepSample { id, tool, arch, .. } = step.clone();
        Self { id, tool, arch, open: true, ..Self::default() }
    }

    fn follows(&self, step: &StepSample) -> bool {
        self.open && self.id == step.id && self.tool == step.tool
    }

    fn extend(&mut self, seconds: f32, level: f32) {
        self.age += seconds;
        self.level = level;
        self.top = self.top.max(level);
        if level >= NEAR_TOP * self.top {
            self.top_age = self.age;
        }
        match self.segments.as_mut_slice() {
            [.., before, last] if last.until - before.until <= self.spacing => {
                *last = Segment { until: self.age, level: level.max(last.level) };
            }
            _ => self.segments.push(Segment { until: self.age, level }),
        }
        if self.segments.len() >= 4 * Phase::MOST_SLICES {
            let join =
                |pair: &[Segment]| Segment { until: pair[1].until, level: pair[0].level.max(pair[1].level) };
            self.segments = self.segments.chunks_exact(2).map(join).collect();
            self.spacing = self.age / self.segments.len() as f32;
        }
    }

    pub fn samples(&self) -> usize {
        self.segments.len()
    }

    /// How fast the step has lately been growing, in bytes a second.
    pub fn slope(&self) -> f32 {
        let since = self.age * (1.0 - RECENT);
        let first = self.segments.partition_point(|segment| segment.until <= since);
        let (start, base) =
            first.checked_sub(1).map_or((0.0, 0.0), |at| (self.segments[at].until, self.segments[at].level));
        let lowest = self.segments[first..].iter().fold(base, |lowest, segment| segment.level.min(lowest));
        (self.level - lowest).max(0.0) / (self.age - start).max(1e-4)
    }

    pub fn phase(&self) -> Phase {
        let count = self.segments.len().clamp(1, Phase::MOST_SLICES);
        let slices = |time: f32| time / self.age.max(1e-6) * count as f32;
        let mut kib = vec![0; count];
        let mut start = 0.0;
        for segment in &self.segments {
            // A segment that barely reaches into a slice does not raise it.
            let first = ((slices(start) + 0.25) as usize).min(count - 1);
            let last = ((slices(segment.until) - 0.25) as usize).clamp(first, count - 1);
            for slice in &mut kib[first..=last] {
                *slice = ((segment.level / 1024.0).ceil() as u32).max(*slice);
            }
            start = segment.until;
        }
        let length = Millis((self.age * 1000.0).round().max(1.0) as u64);
        Phase { tool: self.tool.clone(), arch: self.arch.clone(), length, kib }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Recorder {
    /// One for each step, in the order in which the steps began.
    pub traces: Vec<StepTrace>,
    threaded: bool,
    /// How many of the traces are copies from another lane.
    inherited: usize,
    /// Seconds of work during which no step was seen. They are added to the next step.
    unassigned: f32,
}

impl Recorder {
    pub fn new(threads: u32) -> Self {
        Self { threaded: threads > 1, ..Self::default() }
    }

    /// A recorder for a new lane, with a copy of the steps that come before the first architecture.
    pub fn front_end(&self) -> Self {
        let before = self.traces.iter().take_while(|trace| trace.arch.is_none());
        let traces: Vec<_> = before.map(|trace| StepTrace { open: false, ..trace.clone() }).collect();
        Self { inherited: traces.len(), traces, ..Self::default() }
    }

    /// The steps of all of a task's lanes: the front end, the architectures, and then the rest.
    pub fn join<'a>(lanes: impl Iterator<Item = &'a Self>) -> Self {
        let mut traces: Vec<_> = lanes.flat_map(|lane| &lane.traces[lane.inherited..]).cloned().collect();
        let first = traces.iter().position(|trace| trace.arch.is_some()).unwrap_or(0);
        traces[first..].sort_by_key(|trace| trace.arch.is_none());
        Self { traces, threaded: true, ..Self::default() }
    }

    /// The seconds of the steps that were copied from another lane.
    pub fn inherited_time(&self) -> f32 {
        self.traces[..self.inherited].iter().map(|trace| trace.age).sum()
    }

    /// The step that the task is in. `None` between two steps.
    pub fn present(&self) -> Option<&StepTrace> {
        self.traces.last().filter(|trace| trace.open)
    }

    /// Says that the steps seen so far have ended, although no sample has shown another.
    pub fn end_steps(&mut self) {
        self.traces.iter_mut().for_each(|trace| trace.open = false);
    }

    /// Forgets the latest step if that is a run of `tool`, and returns its seconds of work.
    pub fn forget_step(&mut self, tool: &str) -> f32 {
        let has_own = self.traces.len() > self.inherited;
        let step = self.traces.pop_if(|trace| has_own && trace.tool == tool);
        std::mem::take(&mut self.unassigned) + step.map_or(0.0, |trace| trace.age)
    }

    /// Records a sample that follows `seconds` of work. Returns `true` if a step began. `can_be_narrowed` is
    /// `false` for a task whose processes run side by side whatever the scheduler does.
    pub fn record(&mut self, seconds: f32, sample: &Sample, can_be_narrowed: bool) -> bool {
        self.unassigned += seconds;
        let steps = if self.threaded { sample.steps.as_slice() } else { self.main_step(sample) };
        if steps.is_empty() {
            return false;
        }
        let (seconds, before) = (std::mem::take(&mut self.unassigned), self.traces.len());
        for trace in &mut self.traces {
            trace.open = steps.iter().any(|step| trace.follows(step));
        }
        // Memory outside the steps, such as the driver's, would be used on one thread too, so it is added to
        // each step. Further copies of one tool, such as a preprocessor for each architecture, would not run
        // on one thread, and are left out.
        let is_own = |step: &&StepSample| {
            steps
                .iter()
                .any(|recorded| recorded.tool == step.tool && (can_be_narrowed || recorded.id == step.id))
        };
        let shared = sample.total - sample.steps.iter().filter(is_own).map(|step| step.memory).sum();
        for step in steps {
            let at = self.traces.iter().rposition(|trace| trace.follows(step)).unwrap_or_else(|| {
                if self.traces.len() < MOST_STEPS {
                    self.traces.push(StepTrace::new(step));
                }
                self.traces.len() - 1
            });
            let trace = &mut self.traces[at];
            trace.open = true;
            if trace.arch.is_none() {
                trace.arch.clone_from(&step.arch);
            }
            trace.extend(seconds, (step.memory + shared).0 as f32);
        }
        self.traces.len() > before
    }

    /// On one thread, tools that run side by side (`-pipe`) are one step, named for the largest.
    fn main_step<'a>(&self, sample: &'a Sample) -> &'a [StepSample] {
        let followed = |step| self.present().is_some_and(|trace| trace.follows(step));
        let weight = |step: &&'a StepSample| step.memory.scaled(if followed(step) { 2.0 } else { 1.0 });
        sample.steps.iter().max_by_key(weight).map_or(&[], std::slice::from_ref)
    }

    /// The steps so far, as they would follow each other on one thread.
    pub fn recording(&self, archs: &[String], cut_short: bool) -> Recording {
        let peak = self.traces.iter().fold(0.0, |peak, trace| trace.top.max(peak));
        let real = |trace: &&StepTrace| trace.samples() > 1 || trace.top >= NEGLIGIBLE * peak;
        let mut phases: Vec<_> = self.traces.iter().filter(real).map(StepTrace::phase).collect();
        if self.threaded {
            let last = phases.iter().rposition(|phase| phase.arch.is_some()).unwrap_or(0);
            if let Some(overlapped) = phases.get_mut(..=last) {
                overlapped
                    .sort_by_key(|phase| archs.iter().position(|arch| Some(arch) == phase.arch.as_ref()));
            }
        }
        Recording { phases, cut_short }
    }

    /// The recording of an attempt that ended `seconds` after its last sample. `largest` is the kernel's
    /// figure for the peak of its largest process. `None` if neither shows any memory.
    pub fn close(
        &mut self,
        seconds: f32,
        largest: Bytes,
        archs: &[String],
        cut_short: bool,
    ) -> Option<Recording> {
        let seconds = seconds + self.unassigned;
        if self.traces.is_empty() && largest > Bytes::ZERO {
            let unseen = StepSample { id: 0, tool: "compiler".into(), arch: None, memory: largest };
            self.traces.push(StepTrace::new(&unseen));
            self.traces[0].level = largest.0 as f32;
        }
        let last = self.traces.last_mut()?;
        last.extend(seconds, last.level);
        let mut recording = self.recording(archs, cut_short);
        let highest = recording.phases.iter_mut().flat_map(|phase| &mut phase.kib).max_by_key(|kib| **kib)?;
        let counted = u32::try_from(largest.0 >> 10).unwrap_or(u32::MAX);
        // The kernel's figure misses no brief peak, and is the one by which builds are compared.
        *highest = counted.max(*highest);
        Some(recording)
    }
}
