//! How each build differs from its history as a whole: a slower machine, or a wrong profile.

use super::alignment::Stretch;
use super::guide::Shape;
use crate::quantity::BuildId;

/// What an earlier job counts beside the one after it.
const FADING: f32 = 0.8;
const MOST_BUILDS: usize = 32;

/// Sums over a build's finished jobs, each as measured and as history had it.
#[derive(Default)]
struct Sums {
    peaks: [f32; 2],
    lengths: [f32; 2],
}

#[derive(Default)]
pub struct Drifts(Vec<(BuildId, Sums)>);

impl Drifts {
    pub fn note(&mut self, build: BuildId, measured: &Shape, history: &Shape) {
        let mut sums = self
            .0
            .iter()
            .position(|(id, _)| *id == build)
            .map_or_else(Sums::default, |at| self.0.remove(at).1);
        for (side, shape) in [measured, history].into_iter().enumerate() {
            // One file that has changed beyond recognition says little of the others.
            let peak = shape.peak.clamp(history.peak / 2.5, history.peak * 2.5);
            sums.peaks[side] = FADING * sums.peaks[side] + peak;
            sums.lengths[side] = FADING * sums.lengths[side] + shape.length;
        }
        self.0.insert(0, (build, sums));
        self.0.truncate(MOST_BUILDS);
    }

    pub fn of(&self, build: BuildId) -> Stretch {
        let ratio = |[measured, history]: [f32; 2]| {
            if measured > 0.0 && history > 0.0 { measured / history } else { 1.0 }
        };
        let sums = self.0.iter().find(|(id, _)| *id == build);
        sums.map_or_else(Stretch::default, |(_, sums)| Stretch {
            scale: ratio(sums.peaks),
            pace: ratio(sums.lengths),
        })
    }
}
