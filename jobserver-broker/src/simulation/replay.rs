//! Plays a recording back, on any number of threads.

use crate::model::{Bytes, Phase, Recording, Sample, StepSample};

/// A recording's phases, each with the time at which it begins. All times are seconds of work.
pub struct Replay<'a> {
    phases: Vec<(f64, &'a Phase)>,
    pub length: f64,
}

impl<'a> Replay<'a> {
    /// `spawn` is the gap before each phase. As in nvcc, each architecture's phases run in turn on
    /// the first thread that is free, and any other phase waits for all that came before it.
    pub fn new(recording: &'a Recording, threads: u32, spawn: f64) -> Self {
        let mut free = vec![spawn; threads.max(1) as usize];
        let (mut phases, mut lane) = (Vec::<(f64, &Phase)>::new(), 0);
        let latest = |free: &[f64]| free.iter().copied().fold(0.0, f64::max);
        let last_named = recording.phases.iter().rposition(|phase| phase.arch.is_some());
        let mut arch = None;
        for (at, phase) in recording.phases.iter().enumerate().filter(|(_, phase)| !phase.kib.is_empty()) {
            let alone = phase.arch.is_none() && (arch.is_none() || Some(at) > last_named);
            if alone {
                free = vec![latest(&free); free.len()];
            } else if phase.arch.is_some() && phase.arch.as_ref() != arch {
                arch = phase.arch.as_ref();
                lane = (0..free.len()).min_by(|&a, &b| free[a].total_cmp(&free[b])).unwrap_or(0);
            }
            phases.push((free[lane] + spawn, phase));
            free[lane] += spawn + phase.length.as_secs();
            if alone {
                free = vec![free[lane]; free.len()];
            }
        }
        Self { phases, length: latest(&free) }
    }

    /// Each phase that is under way at `time`: its number, and its memory.
    fn active(&self, time: f64) -> impl Iterator<Item = (usize, Bytes)> {
        self.phases.iter().enumerate().filter_map(move |(number, (start, phase))| {
            let share = (time - start) / phase.length.as_secs();
            let slice = (0.0..1.0).contains(&share).then_some((share * phase.kib.len() as f64) as usize)?;
            Some((number, Bytes::kib((*phase.kib.get(slice)?).into())))
        })
    }

    pub fn level(&self, time: f64) -> Bytes {
        self.active(time).map(|(_, level)| level).sum()
    }

    /// The next time after `time` at which the level may change.
    pub fn next_change(&self, time: f64) -> f64 {
        let change = |(start, phase): &(f64, &Phase)| {
            let width = phase.length.as_secs() / phase.kib.len() as f64;
            let slice = if time < *start { 0.0 } else { ((time - start) / width).floor() + 1.0 };
            (slice <= phase.kib.len() as f64).then_some(start + slice * width)
        };
        // A hair past the change, so that rounding cannot leave the time just short of it.
        self.phases.iter().filter_map(change).fold(self.length, f64::min).max(time) + 1e-7
    }

    pub fn sample(&self, time: f64, sample: &mut Sample) {
        sample.steps.clear();
        sample.steps.extend(self.active(time).map(|(number, memory)| {
            let Phase { tool, arch, .. } = self.phases[number].1;
            StepSample { id: number as u32, tool: tool.clone(), arch: arch.clone(), memory }
        }));
        sample.total = sample.steps.iter().map(|step| step.memory).sum();
    }
}
