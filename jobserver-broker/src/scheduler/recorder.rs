//! Turns one attempt's samples into phases, and the phases into a [`Recording`].

use super::curve::Step;
use super::{Sample, Worker};
use crate::quantity::{Bytes, Millis};
use crate::recording::{Phase, Recording};

/// Past this many, further tools extend the last phase: a link can run thousands.
const MOST_PHASES: usize = 96;
/// A phase that was seen once, below this share of the peak, is the driver between two tools.
const BLIP: f32 = 0.01;
/// The kernel's count includes shared libraries, so it corrects the samples only past this ratio.
const MISSED_PEAK: f32 = 1.15;
/// The recent part of a phase, which shows where it is heading.
const RECENT: f32 = 0.3;

/// One run of one tool.
#[derive(Clone, Debug)]
pub struct Trace {
    pid: i32,
    pub tool: String,
    pub arch: Option<String>,
    pub open: bool,
    steps: Vec<Step>,
    /// Samples closer together than this share a step, which bounds the steps.
    spacing: f32,
    /// Time spent unpaused.
    pub age: f32,
    pub level: f32,
    pub top: f32,
    /// The age at which it was last close to `top`.
    pub top_age: f32,
}

impl Trace {
    fn new(worker: &Worker) -> Self {
        let Worker { pid, tool, arch, .. } = worker.clone();
        let steps = Vec::new();
        Self {
            pid,
            tool,
            arch,
            open: true,
            steps,
            spacing: 0.0,
            age: 0.0,
            level: 0.0,
            top: 0.0,
            top_age: 0.0,
        }
    }

    fn follows(&self, worker: &Worker) -> bool {
        self.open && self.pid == worker.pid && self.tool == worker.tool
    }

    fn extend(&mut self, seconds: f32, level: f32) {
        self.age += seconds;
        self.level = level;
        self.top = self.top.max(level);
        if level >= 0.9 * self.top {
            self.top_age = self.age;
        }
        match self.steps.as_mut_slice() {
            [.., before, last] if last.until - before.until <= self.spacing => {
                *last = Step { until: self.age, level: level.max(last.level) };
            }
            _ => self.steps.push(Step { until: self.age, level }),
        }
        if self.steps.len() >= 4 * Phase::MOST_SLICES {
            let join = |pair: &[Step]| Step { until: pair[1].until, level: pair[0].level.max(pair[1].level) };
            self.steps = self.steps.chunks_exact(2).map(join).collect();
            self.spacing = self.age / self.steps.len() as f32;
        }
    }

    pub fn samples(&self) -> usize {
        self.steps.len()
    }

    /// How fast it has lately been rising, in bytes a second.
    pub fn slope(&self) -> f32 {
        let since = self.age * (1.0 - RECENT);
        let first = self.steps.partition_point(|step| step.until <= since);
        let (start, base) =
            first.checked_sub(1).map_or((0.0, 0.0), |at| (self.steps[at].until, self.steps[at].level));
        let lowest = self.steps[first..].iter().fold(base, |lowest, step| step.level.min(lowest));
        (self.level - lowest).max(0.0) / (self.age - start).max(1e-4)
    }

    pub fn phase(&self) -> Phase {
        let count = self.steps.len().clamp(1, Phase::MOST_SLICES);
        let slices = |time: f32| time / self.age.max(1e-6) * count as f32;
        let mut kib = vec![0; count];
        let mut start = 0.0;
        for step in &self.steps {
            // A step that barely reaches into a slice does not raise it.
            let first = ((slices(start) + 0.25) as usize).min(count - 1);
            let last = ((slices(step.until) - 0.25) as usize).clamp(first, count - 1);
            for slice in &mut kib[first..=last] {
                *slice = ((step.level / 1024.0).ceil() as u32).max(*slice);
            }
            start = step.until;
        }
        let length = Millis((self.age * 1000.0).round().max(1.0) as u64);
        Phase { tool: self.tool.clone(), arch: self.arch.clone(), length, kib }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Recorder {
    /// In the order in which they began.
    pub traces: Vec<Trace>,
    threaded: bool,
    /// Time that no trace has been given yet.
    unclaimed: f32,
}

impl Recorder {
    pub fn new(threads: u32) -> Self {
        Self { threaded: threads > 1, ..Self::default() }
    }

    /// The phase that the job is in, if it is not between two.
    pub fn present(&self) -> Option<&Trace> {
        self.traces.last().filter(|trace| trace.open)
    }

    /// Takes a sample that follows `seconds` of work. Returns whether a phase began.
    pub fn record(&mut self, seconds: f32, sample: &Sample) -> bool {
        self.unclaimed += seconds;
        let workers = if self.threaded { sample.workers.as_slice() } else { self.main_worker(sample) };
        if workers.is_empty() {
            return false;
        }
        let (seconds, before) = (std::mem::take(&mut self.unclaimed), self.traces.len());
        for trace in &mut self.traces {
            trace.open = workers.iter().any(|worker| trace.follows(worker));
        }
        // Whatever is not a followed worker's is there on one thread too.
        let shared = sample.total - workers.iter().map(|worker| worker.memory).sum();
        for worker in workers {
            let at = self.traces.iter().rposition(|trace| trace.follows(worker)).unwrap_or_else(|| {
                if self.traces.len() < MOST_PHASES {
                    self.traces.push(Trace::new(worker));
                }
                self.traces.len() - 1
            });
            let trace = &mut self.traces[at];
            trace.open = true;
            if trace.arch.is_none() {
                trace.arch.clone_from(&worker.arch);
            }
            trace.extend(seconds, (worker.memory + shared).0 as f32);
        }
        self.traces.len() > before
    }

    /// On one thread, tools that run side by side (`-pipe`) are one phase, named for the largest.
    fn main_worker<'a>(&self, sample: &'a Sample) -> &'a [Worker] {
        let followed = |worker| self.present().is_some_and(|trace| trace.follows(worker));
        let weight = |worker: &&'a Worker| worker.memory.scaled(if followed(worker) { 2.0 } else { 1.0 });
        sample.workers.iter().max_by_key(weight).map_or(&[], std::slice::from_ref)
    }

    /// The phases so far, as they would follow each other on one thread.
    pub fn recording(&self, archs: &[String], cut_short: bool) -> Recording {
        let peak = self.traces.iter().fold(0.0, |peak, trace| trace.top.max(peak));
        let real = |trace: &&Trace| trace.samples() > 1 || trace.top >= BLIP * peak;
        let mut phases: Vec<_> = self.traces.iter().filter(real).map(Trace::phase).collect();
        if self.threaded {
            let last = phases.iter().rposition(|phase| phase.arch.is_some()).unwrap_or(0);
            if let Some(overlapped) = phases.get_mut(..=last) {
                overlapped
                    .sort_by_key(|phase| archs.iter().position(|arch| Some(arch) == phase.arch.as_ref()));
            }
        }
        Recording { phases, cut_short }
    }

    /// The recording of an attempt that ended `seconds` after its last sample.
    pub fn close(
        &mut self,
        seconds: f32,
        largest: Bytes,
        archs: &[String],
        cut_short: bool,
    ) -> Option<Recording> {
        let seconds = seconds + self.unclaimed;
        if self.traces.is_empty() && largest > Bytes::ZERO {
            let unseen = Worker { pid: 0, tool: "compiler".into(), arch: None, memory: largest };
            self.traces.push(Trace::new(&unseen));
            self.traces[0].level = largest.0 as f32;
        }
        let last = self.traces.last_mut()?;
        last.extend(seconds, last.level);
        let mut recording = self.recording(archs, cut_short);
        let highest = recording.phases.iter_mut().flat_map(|phase| &mut phase.kib).max_by_key(|kib| **kib)?;
        let counted = u32::try_from(largest.0 >> 10).unwrap_or(u32::MAX);
        if counted as f32 > *highest as f32 * MISSED_PEAK {
            *highest = counted;
        }
        Some(recording)
    }
}
