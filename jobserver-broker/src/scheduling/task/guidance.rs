//! Chooses a task's guide, and draws the task's forecast from that guide.
//!
//! A task follows the first of these that it has, and has not outgrown:
//!
//! 1. its own killed attempt, if that went higher than its other guides;
//! 2. its history or profile, where a near miss counts with more doubt;
//! 3. its own first architecture;
//! 4. the most similar task of its build.
//!
//! With none of them, the task's rise so far is extrapolated.

use super::Task;
use crate::model::Route;
use crate::scheduling::forecast::{BestMatch, Drawing, Example, Guide, Prior, Scaling, curve};
use crate::tuning::forecast::{MAJOR_STEP, STALE_MEMORY, STALE_TIME};

/// The inputs that a curve was drawn from. The curve is drawn again when they have changed enough.
#[derive(Clone, Copy)]
pub struct Basis {
    share: f32,
    drift: Scaling,
    used: f32,
    worked: f32,
}

impl Task {
    pub fn consider(&mut self, example: &Example) {
        if self.history.is_none()
            && self.best_match.consider(&self.features, self.attempt.worked, self.reached, example)
        {
            self.drawn = None;
        }
    }

    pub fn set_best_match(&mut self, best_match: BestMatch) {
        (self.best_match, self.drawn) = (best_match, None);
    }

    /// The recording of a killed attempt, if that went higher than the task's other guide allows for.
    pub(super) fn lower_bound(&self) -> Option<&Guide> {
        let expected = self.history.as_ref().or(self.best_match.guide.as_ref());
        let passes = |bound: &&Guide| {
            expected.is_none_or(|guide| bound.shape.peak > guide.shape.peak * (1.0 + guide.doubt))
        };
        self.lower_bound.as_ref().filter(passes)
    }

    /// The recording that the task is expected to follow.
    pub fn guide(&self) -> Option<&Guide> {
        self.lower_bound().or(self.history.as_ref()).or(self.best_match.guide.as_ref())
    }

    /// Brings the curve up to date. `drift` is how the task's build has differed from history so far.
    pub fn forecast(&mut self, prior: Prior, drift: Scaling) {
        let basis = Basis { share: prior.share, drift, used: self.used(), worked: self.attempt.worked };
        let close = |a: f32, b: f32| (a - b).abs() <= STALE_MEMORY * a;
        let fresh = |old: Basis| {
            close(old.share, basis.share)
                && close(old.used, basis.used)
                && close(old.drift.scale, drift.scale)
                && close(old.drift.pace, drift.pace)
                && basis.worked - old.worked <= STALE_TIME * (old.worked + self.curve.span())
        };
        if self.drawn.is_some_and(fresh) {
            return;
        }
        let mut curve = std::mem::take(&mut self.curve);
        curve.clear();
        self.guided =
            self.draw(Drawing { curve: &mut curve, recorder: &self.attempt.recorder, prior }, drift);
        (self.step_peak, self.peak) = (curve::peak(curve.firm()), curve::peak(curve.whole()));
        (self.curve, self.drawn) = (curve, Some(basis));
    }

    /// Draws the curve from the best guide that the task has not outgrown. Returns `true` if that guide shows
    /// its peak.
    fn draw(&self, mut forecast: Drawing, drift: Scaling) -> bool {
        let by_history = self.history.is_some() && self.lower_bound().is_none();
        let expected = if by_history { drift } else { Scaling::default() };
        let threads = self.attempt.threads;
        if threads > 1 || self.partial || self.route == Route::Unwatched {
            // Steps that overlap, or go unseen, cannot be lined up with a guide.
            if let Some(guide) = self.guide() {
                let peak = guide.shape.peak_on(threads, &self.unit.archs) * expected.scale;
                if peak > self.used() {
                    forecast.stay_at_peak(peak, guide);
                    return guide.shape.has_peaked;
                }
            }
        } else if !by_history
            && forecast.repeat(self.guide().map_or(0.0, |guide| MAJOR_STEP * guide.shape.peak))
        {
            return true;
        } else if let Some(guide) = self.guide().filter(|guide| forecast.follow(guide, expected)) {
            return guide.shape.has_peaked;
        } else if forecast.repeat(0.0) {
            return true;
        }
        forecast.extrapolate(self.used());
        false
    }
}
