//! Draws a task's curve: along its guide where it has one, and from its own rise where it has none.

use super::alignment::{Alignment, Position, Scaling};
use super::curve::Curve;
use super::guide::{Guide, Shape, levels, seconds};
use super::recorder::{Recorder, StepTrace};
use crate::model::{Phase, gpu_compile};
use crate::tuning::forecast::*;

/// The bounds on a guessed peak, for a task with no guide.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prior {
    /// One core's share of the budget.
    pub share: f32,
    pub budget: f32,
}

impl Prior {
    /// The peak to assume for a step with no guide that is now at `level`. `front_end` is the peak of the
    /// compiler's front end, or zero if no front end has finished.
    fn guessed_peak(self, level: f32, front_end: f32) -> f32 {
        let guess = (MOST_GROWTH * level).min(CORE_SHARES * self.share).max(AFTER_FRONT_END * front_end);
        let proven_heavy = front_end > 0.0 && level > PROVEN_HEAVY * front_end;
        let most = if proven_heavy { self.budget } else { MOST_GUESSED * self.budget };
        guess.min(most).max(LEAST_GROWTH * level)
    }
}

/// Draws one task's curve, in one of four ways.
pub struct Drawing<'a> {
    pub curve: &'a mut Curve,
    pub recorder: &'a Recorder,
    pub prior: Prior,
}

impl Drawing<'_> {
    /// Draws the curve along `guide`. Returns `false`, and draws nothing, if the task has outgrown the guide.
    pub fn follow(&mut self, guide: &Guide, expected: Scaling) -> bool {
        let Shape { recording, .. } = &*guide.shape;
        let Alignment { present, next, mut scaling } =
            Alignment::new(&guide.shape, &self.recorder.traces, expected, guide.doubt);
        let most_scale = MOST_SCALED * self.prior.budget / guide.shape.peak.max(1.0);
        scaling.scale = scaling.scale.min(most_scale.max(expected.scale));
        match (self.recorder.present(), present) {
            (Some(trace), Some(at)) => {
                let phase = &recording.phases[at];
                let position = Position::find(phase, trace, scaling);
                let spent = recording.cut_short
                    && next == recording.phases.len()
                    && position.slice + 1 == phase.kib.len();
                let outgrown = trace.top > OUTGROWN * scaling.scale * phase.peak().0 as f32;
                if spent || (outgrown && trace.top > MAJOR_STEP * scaling.scale * guide.shape.peak) {
                    return false;
                }
                let passed =
                    levels(phase).take(position.slice + 1).fold(0.0, f32::max) >= phase.peak().0 as f32;
                // The higher a step has climbed, the more its own size says about its peak.
                let climbed = (trace.top / (scaling.scale * phase.peak().0 as f32)).min(1.0);
                let trust = if passed { 1.0 } else { OWN_RISE_WEIGHT * climbed };
                let scale = scaling.scale + trust * (position.scaling.scale - scaling.scale);
                scaling.pace = position.scaling.pace;
                self.draw(phase, position.slice, Scaling { scale, ..scaling }, guide.doubt);
            }
            (Some(trace), None)
                if next == recording.phases.len()
                    || trace.top > MAJOR_STEP * scaling.scale * guide.shape.peak =>
            {
                return false;
            }
            (Some(trace), None) => self.curve.stay_at(trace.level, trace.age),
            (None, _) => {}
        }
        for phase in &recording.phases[next..] {
            if !self.curve.whole().is_empty() {
                self.curve.end_step();
            }
            self.draw(phase, 0, scaling, guide.doubt);
        }
        if let (true, Some(last)) = (recording.cut_short, recording.phases.last()) {
            let level = levels(last).last().unwrap_or(0.0) * scaling.scale;
            let front_end = recording
                .phases
                .iter()
                .find(|phase| gpu_compile::is_front_end(&phase.tool))
                .map_or(0.0, |phase| phase.peak().0 as f32);
            let end = if guide.shape.has_peaked {
                level
            } else {
                self.prior.guessed_peak(level, front_end * scaling.scale)
            };
            self.curve.ramp(level, end, seconds(last) * scaling.pace * (end / level.max(1.0) - 1.0));
            if !guide.shape.has_peaked {
                self.curve.stay_at(end, TIME_AT_PEAK * self.curve.span());
            }
            self.curve.stay_at(
                if guide.shape.has_peaked {
                    end.max(AFTER_PEAK * guide.shape.peak)
                } else {
                    AFTER_PEAK * end
                },
                f32::INFINITY,
            );
        }
        true
    }

    /// Draws a step from the slice `first` on. `doubt` extends the rise to the step's peak by that fraction.
    fn draw(&mut self, phase: &Phase, first: usize, scaling: Scaling, doubt: f32) {
        let width = seconds(phase) * scaling.pace / phase.kib.len() as f32;
        let summit = (0..phase.kib.len()).max_by_key(|&slice| phase.kib[slice]).unwrap_or(0);
        for (slice, level) in levels(phase).enumerate().skip(first) {
            self.curve.stay_at(level * scaling.scale, width);
            if slice == summit {
                self.curve.stay_at(level * scaling.scale * (1.0 + doubt), doubt * width * (slice + 1) as f32);
            }
        }
    }

    /// Draws the curve along the task's own heaviest step so far, as for a second architecture. Returns
    /// `false`, and draws nothing, unless the same tool is running again and its earlier run reached `least`
    /// bytes.
    pub fn repeat(&mut self, least: f32) -> bool {
        let Some((present, earlier)) = self.recorder.traces.split_last() else { return false };
        let heaviest = earlier.iter().max_by(|a, b| a.top.total_cmp(&b.top));
        let Some(model) =
            heaviest.filter(|model| model.tool == present.tool && present.top < OUTGROWN * model.top)
        else {
            return false;
        };
        if model.top < least || model.samples() <= 2 || model.age * OUTGROWN < present.age {
            return false;
        }
        let phase = model.phase();
        let position = Position::find(&phase, present, Scaling::default());
        let scale = (present.top / model.top.max(1.0)).max(1.0);
        self.draw(&phase, position.slice, Scaling { scale, ..position.scaling }, REPEAT_DOUBT);
        true
    }

    /// Draws a flat curve at a guide's `peak`, with no end.
    pub fn stay_at_peak(&mut self, peak: f32, guide: &Guide) {
        let growth = if guide.shape.has_peaked { 1.0 + guide.doubt } else { LEAST_GROWTH };
        self.curve.stay_at(peak * growth, f32::INFINITY);
    }

    /// Draws a rise at the present rate up to a guessed peak, and a fall after that peak.
    pub fn extrapolate(&mut self, used: f32) {
        let traces = &self.recorder.traces;
        let open = || traces.iter().filter(|trace| trace.open);
        let slope: f32 = open().map(StepTrace::slope).sum();
        let age = open().fold(0.0, |age, trace| trace.age.max(age));
        let earlier = traces.iter().filter(|trace| !trace.open).max_by(|a, b| a.top.total_cmp(&b.top));
        let foretelling =
            earlier.filter(|trace| gpu_compile::is_front_end(&trace.tool)).map_or(0.0, |trace| trace.top);
        let top: f32 = open().map(|trace| trace.top).sum();
        let guessed_peak = if used < FALLEN * top {
            (SECOND_RISE * top).max(LEAST_GROWTH * used)
        } else {
            self.prior.guessed_peak(used, foretelling)
        };
        let end = (used + slope * age * PERSISTENCE).min(guessed_peak);
        if end > used {
            self.curve.ramp(used, end, (end - used) / slope);
        }
        if slope > 0.0 && end > 1.1 * used {
            self.curve.stay_at(end, TIME_AT_PEAK * (age + self.curve.span()));
            self.curve.stay_at(end * AFTER_PEAK, f32::INFINITY);
        }
        self.curve.stay_at(end, f32::INFINITY);
    }
}
