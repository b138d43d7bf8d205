//! *Drift* is how a build as a whole differs from its history, as on a slower machine or with a wrong
//! profile.

use super::alignment::Scaling;
use super::guide::{Guide, Shape};
use crate::model::GroupId;
use crate::tuning::alignment::*;

/// Fading sums over a build's finished tasks. In each pair the first is as measured, and the second as
/// history had it.
#[derive(Default)]
struct Sums {
    peaks: [f32; 2],
    lengths: [f32; 2],
}

#[derive(Default)]
pub struct Drifts(Vec<(GroupId, Sums)>);

impl Drifts {
    pub fn note(&mut self, group: GroupId, measured: &Shape, history: &Shape) {
        let mut sums = self
            .0
            .iter()
            .position(|(id, _)| *id == group)
            .map_or_else(Sums::default, |at| self.0.remove(at).1);
        for (side, shape) in [measured, history].into_iter().enumerate() {
            let peak = shape.peak.clamp(history.peak / LARGEST_DRIFT, history.peak * LARGEST_DRIFT);
            sums.peaks[side] = DRIFT_FADING * sums.peaks[side] + peak;
            sums.lengths[side] = DRIFT_FADING * sums.lengths[side] + shape.length;
        }
        self.0.insert(0, (group, sums));
        self.0.truncate(MOST_DRIFTS);
    }

    /// How a task is expected to differ from its `history`. The drift of small files has little effect on a
    /// large one.
    pub fn of(&self, group: GroupId, history: Option<&Guide>) -> Scaling {
        let sums = self.0.iter().find(|(id, _)| *id == group);
        let (Some((_, sums)), Some(history)) = (sums, history) else { return Scaling::default() };
        let ratio = |[measured, recorded]: [f32; 2], own: f32| {
            let prior = (DRIFT_PRIOR * own).max(1e-6);
            (measured + prior) / (recorded + prior)
        };
        Scaling {
            scale: ratio(sums.peaks, history.shape.peak),
            pace: ratio(sums.lengths, history.shape.length),
        }
    }
}
