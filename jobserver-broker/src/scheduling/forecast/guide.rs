//! A *guide* is a recording that a task is expected to follow: its own history, or that of a similar task.

use std::sync::Arc;

use crate::model::{Phase, Record, Recording, TaskRequest};
use crate::tuning::forecast::*;

/// A recording, with figures that are worked out once because they are needed often.
#[derive(Debug)]
pub struct Shape {
    pub recording: Recording,
    pub peak: f32,
    pub length: f32,
    /// The integral of memory over time, in byte-seconds.
    pub area: f32,
    /// `false` if `peak` is only a lower bound.
    pub has_peaked: bool,
}

impl Shape {
    pub fn new(mut recording: Recording) -> Arc<Self> {
        recording.phases.retain(|phase| !phase.kib.is_empty());
        let (peak, length) = (recording.peak().0 as f32, recording.length().as_secs() as f32);
        let mean = |phase: &Phase| levels(phase).sum::<f32>() / phase.kib.len() as f32;
        let area = recording.phases.iter().map(|phase| mean(phase) * seconds(phase)).sum();
        let fallen = |phase: &Phase| {
            let past_peak = levels(phase).skip_while(|&level| level < peak);
            past_peak.skip(1).any(|level| level < FALLEN * peak)
        };
        let has_peaked = !recording.cut_short || recording.phases.iter().any(fallen);
        Arc::new(Self { recording, peak, length, area, has_peaked })
    }

    /// The memory of a compile on `threads` threads, if its heaviest architectures peak at once.
    pub fn peak_on(&self, threads: u32, archs: &[String]) -> f32 {
        let phases = &self.recording.phases;
        let peak_of = |arch: &String| {
            let own = phases.iter().filter(|phase| phase.arch.as_ref() == Some(arch));
            own.map(|phase| phase.peak().0 as f32).reduce(f32::max).unwrap_or(self.peak)
        };
        let mut peaks: Vec<f32> = archs.iter().map(peak_of).collect();
        peaks.sort_by(|a, b| b.total_cmp(a));
        // One name, such as `all-major`, may stand for many.
        peaks.resize(threads as usize, self.peak);
        peaks.iter().sum::<f32>().max(self.peak)
    }
}

pub fn levels(phase: &Phase) -> impl Iterator<Item = f32> {
    phase.kib.iter().map(|&kib| kib as f32 * 1024.0)
}

pub fn seconds(phase: &Phase) -> f32 {
    phase.length.0.max(1) as f32 / 1000.0
}

#[derive(Clone, Debug)]
pub struct Guide {
    pub shape: Arc<Shape>,
    /// The share by which the task's peak may well pass the guide's.
    pub doubt: f32,
}

impl Guide {
    /// The best guide among the request's whole records, or among its lower bounds if `cut_short` is `true`.
    pub fn from_history(request: &TaskRequest, cut_short: bool) -> Option<Self> {
        let same = |record: &Record| record.unit == request.unit && record.source_size == request.source_size;
        let usable = request
            .known
            .iter()
            .filter(|record| record.recording.cut_short == cut_short && record.recording.peak().0 > 0);
        let shared = |record: &Record| {
            request.unit.archs.iter().filter(|arch| record.unit.archs.contains(arch)).count()
        };
        let best =
            usable.clone().min_by_key(|record| (record.unit != request.unit, usize::MAX - shared(record)))?;
        let recording = if best.unit.archs == request.unit.archs {
            best.recording.clone()
        } else {
            for_archs(best, &request.unit.archs, usable)
        };
        Some(Self {
            shape: Shape::new(recording),
            doubt: if same(best) { SAME_UNIT_DOUBT } else { NEAR_MISS_DOUBT },
        })
    }

    /// This guide reduced to one architecture: `arch` if the recording has it, and otherwise the heaviest.
    pub fn for_lane(&self, arch: Option<&String>) -> Self {
        let Recording { phases, cut_short } = &self.shape.recording;
        let named = || phases.iter().enumerate().filter(|(_, phase)| phase.arch.is_some());
        let own = named().find(|(_, phase)| phase.arch.as_ref() == arch);
        let (Some((first, _)), Some((last, _)), Some((_, model))) = (
            named().next(),
            named().next_back(),
            own.or_else(|| named().max_by_key(|(_, phase)| phase.peak())),
        ) else {
            return self.clone();
        };
        let chain = phases.iter().filter(|phase| phase.arch == model.arch);
        let phases = phases[..first].iter().chain(chain).chain(&phases[last + 1..]).cloned().collect();
        Self { shape: Shape::new(Recording { phases, cut_short: *cut_short }), doubt: self.doubt }
    }
}

/// Rebuilds `best` for another list of architectures. Each architecture takes its steps from one of `records`
/// that has that architecture, or else from the heaviest architecture of `best`.
fn for_archs<'a>(
    best: &'a Record,
    archs: &[String],
    records: impl Iterator<Item = &'a Record> + Clone,
) -> Recording {
    let phases = &best.recording.phases;
    let named = || phases.iter().enumerate().filter(|(_, phase)| phase.arch.is_some());
    let (Some((first, _)), Some((last, _)), false) = (named().next(), named().next_back(), archs.is_empty())
    else {
        return best.recording.clone();
    };
    let heaviest = named().max_by_key(|(_, phase)| phase.peak()).and_then(|(_, phase)| phase.arch.as_ref());
    let mut rebuilt = phases[..first].to_vec();
    for arch in archs {
        let has_arch =
            |record: &&Record| record.recording.phases.iter().any(|phase| phase.arch.as_ref() == Some(arch));
        let (record, model) =
            records.clone().find(has_arch).map_or((best, heaviest), |record| (record, Some(arch)));
        let chain = record.recording.phases.iter().filter(|phase| phase.arch.as_ref() == model);
        rebuilt.extend(chain.map(|phase| Phase { arch: Some(arch.clone()), ..phase.clone() }));
    }
    rebuilt.extend_from_slice(&phases[last + 1..]);
    Recording { phases: rebuilt, cut_short: best.recording.cut_short }
}
