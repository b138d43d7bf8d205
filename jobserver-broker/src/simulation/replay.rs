//! Plays phases back, one after another.

use crate::model::{Bytes, Phase};

/// Phases, each with the time at which it begins. All times are seconds of work.
pub struct Replay<'a> {
    phases: Vec<(f64, &'a Phase)>,
    pub length: f64,
}

impl<'a> Replay<'a> {
    /// `spawn` is the gap before each phase.
    pub fn new(phases: &'a [Phase], spawn: f64) -> Self {
        let mut length = 0.0;
        let timed = |phase: &'a Phase| {
            let start = length + spawn;
            length = start + phase.length.as_secs();
            (start, phase)
        };
        Self { phases: phases.iter().filter(|phase| !phase.kib.is_empty()).map(timed).collect(), length }
    }

    /// The phase that is under way at `time`, with its index and its memory.
    pub fn active(&self, time: f64) -> Option<(usize, &'a Phase, Bytes)> {
        self.phases.iter().enumerate().find_map(|(place, &(start, phase))| {
            let share = (time - start) / phase.length.as_secs();
            let slice = (0.0..1.0).contains(&share).then_some((share * phase.kib.len() as f64) as usize)?;
            Some((place, phase, Bytes::kib((*phase.kib.get(slice)?).into())))
        })
    }

    /// The time at which the phase with this index begins.
    pub fn start_of(&self, place: usize) -> f64 {
        self.phases[place].0
    }

    pub fn level(&self, time: f64) -> Bytes {
        self.active(time).map_or(Bytes::ZERO, |(.., level)| level)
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
}
