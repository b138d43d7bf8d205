//! How each build differs from its history as a whole: a slower machine, or a wrong profile.

use super::alignment::Stretch;
use super::guide::Shape;
use super::job::Job;
use crate::quantity::BuildId;

/// What an earlier job counts beside the one after it.
const FADING: f32 = 0.8;
/// What a job's own history weighs against the finished jobs, as a share of itself.
const PRIOR: f32 = 0.2;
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

    /// How the job is expected to differ from its history. Small files say little of a large one.
    pub fn of(&self, job: &Job) -> Stretch {
        let sums = self.0.iter().find(|(id, _)| *id == job.build);
        let (Some((_, sums)), Some(history)) = (sums, &job.history) else { return Stretch::default() };
        let ratio = |[measured, recorded]: [f32; 2], own: f32| {
            let prior = (PRIOR * own).max(1e-6);
            (measured + prior) / (recorded + prior)
        };
        Stretch {
            scale: ratio(sums.peaks, history.shape.peak),
            pace: ratio(sums.lengths, history.shape.length),
        }
    }
}
