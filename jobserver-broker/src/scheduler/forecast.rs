//! Draws a job's curve: along its guide where it has one, and from its own rise where it has none.

use super::alignment::{Alignment, Place, Stretch};
use super::curve::Curve;
use super::guide::{FALLEN, Guide, Shape, levels, seconds};
use super::kinship::OUTGROWN;
use super::recorder::{Recorder, Trace};
use crate::recording::Phase;

/// An unguided phase rises for at most this many times as long as it has lasted.
const PERSISTENCE: f32 = 10.0;
/// It reaches at least this many times its size...
const LEAST_GROWTH: f32 = 1.3;
/// ...and, up to a few cores' shares of the budget, this many times.
const MOST_GROWTH: f32 = 5.0;
const SHARES: f32 = 2.0;
/// The front end's peak foretells this many times as much in the phase after it.
const FORETOLD: f32 = 2.5;
/// The share of the budget that a guess may take, until a phase has passed its front end by this ratio.
const MOST_GUESSED: f32 = 0.45;
const HEAVY: f32 = 1.3;
/// It stays there for this share of the time that it took, and then holds this share for good.
const LINGER: f32 = 0.2;
const AFTER: f32 = 0.3;
/// A phase that has fallen from its peak rises again only to this share of it.
const SECOND_RISE: f32 = 0.4;
/// The doubt of a job's first architecture as a guide to its next.
const REPEAT_DOUBT: f32 = 0.05;

/// What stands in for knowledge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prior {
    /// One core's share of the budget.
    pub share: f32,
    pub budget: f32,
}

impl Prior {
    /// Where an unguided rise is taken to end. `front_end` is the peak of nvcc's, if that is over.
    fn ceiling(self, level: f32, front_end: f32) -> f32 {
        let guess = (MOST_GROWTH * level).min(SHARES * self.share).max(FORETOLD * front_end);
        // Most files end near their front end's peak. A mere guess must not cost half of two cores.
        let proven_heavy = front_end > 0.0 && level > HEAVY * front_end;
        let most = if proven_heavy { self.budget } else { MOST_GUESSED * self.budget };
        guess.min(most).max(LEAST_GROWTH * level)
    }
}

pub struct Forecast<'a> {
    pub curve: &'a mut Curve,
    pub recorder: &'a Recorder,
    pub prior: Prior,
}

impl Forecast<'_> {
    /// Draws the curve along `guide`. Returns false, having drawn nothing, if the job has outgrown it.
    pub fn follow(&mut self, guide: &Guide, expected: Stretch) -> bool {
        let Shape { recording, .. } = &*guide.shape;
        let Alignment { present, next, mut stretch } =
            Alignment::new(&guide.shape, &self.recorder.traces, expected, guide.doubt);
        match (self.recorder.present(), present) {
            (Some(trace), Some(at)) => {
                let phase = &recording.phases[at];
                let place = Place::find(phase, trace, stretch);
                let spent = recording.cut_short
                    && next == recording.phases.len()
                    && place.slice + 1 == phase.kib.len();
                let outgrown = trace.top > OUTGROWN * stretch.scale * phase.peak().0 as f32;
                if spent || (outgrown && trace.top > 0.5 * stretch.scale * guide.shape.peak) {
                    return false;
                }
                let passed = levels(phase).take(place.slice + 1).fold(0.0, f32::max) >= phase.peak().0 as f32;
                let scale = if passed { place.stretch.scale } else { stretch.scale };
                stretch.pace = place.stretch.pace;
                self.draw(phase, place.slice, Stretch { scale, ..stretch }, guide.doubt);
            }
            (Some(trace), None)
                if next == recording.phases.len() || trace.top > 0.5 * stretch.scale * guide.shape.peak =>
            {
                return false;
            }
            (Some(trace), None) => self.curve.hold(trace.level, trace.age),
            (None, _) => {}
        }
        for phase in &recording.phases[next..] {
            if !self.curve.whole().is_empty() {
                self.curve.end_phase();
            }
            self.draw(phase, 0, stretch, guide.doubt);
        }
        if let (true, Some(last)) = (recording.cut_short, recording.phases.last()) {
            let level = levels(last).last().unwrap_or(0.0) * stretch.scale;
            let front_end = recording
                .phases
                .iter()
                .find(|phase| phase.tool == "cudafe++")
                .map_or(0.0, |phase| phase.peak().0 as f32);
            let end = if guide.shape.crested {
                level
            } else {
                self.prior.ceiling(level, front_end * stretch.scale)
            };
            self.curve.ramp(level, end, seconds(last) * stretch.pace * (end / level.max(1.0) - 1.0));
            if !guide.shape.crested {
                self.curve.hold(end, LINGER * self.curve.span());
            }
            self.curve.hold(
                if guide.shape.crested { end.max(AFTER * guide.shape.peak) } else { AFTER * end },
                f32::INFINITY,
            );
        }
        true
    }

    /// Draws a phase from `first` on. Doubt lets the rise to its peak go on for a little longer.
    fn draw(&mut self, phase: &Phase, first: usize, stretch: Stretch, doubt: f32) {
        let width = seconds(phase) * stretch.pace / phase.kib.len() as f32;
        let summit = (0..phase.kib.len()).max_by_key(|&slice| phase.kib[slice]).unwrap_or(0);
        for (slice, level) in levels(phase).enumerate().skip(first) {
            self.curve.hold(level * stretch.scale, width);
            if slice == summit {
                self.curve.hold(level * stretch.scale * (1.0 + doubt), doubt * width * (slice + 1) as f32);
            }
        }
    }

    /// Draws the curve along the job's heaviest phase so far, if its tool is running again and it
    /// reached `least`.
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
        let place = Place::find(&phase, present, Stretch::default());
        let scale = (present.top / model.top.max(1.0)).max(1.0);
        self.draw(&phase, place.slice, Stretch { scale, ..place.stretch }, REPEAT_DOUBT);
        true
    }

    /// Draws a guide's `peak` for good.
    pub fn reserve(&mut self, peak: f32, guide: &Guide) {
        let growth = if guide.shape.crested { 1.0 + guide.doubt } else { LEAST_GROWTH };
        self.curve.hold(peak * growth, f32::INFINITY);
    }

    /// Draws a rise that goes on as it has, up to a ceiling, and stays there.
    pub fn extrapolate(&mut self, held: f32) {
        let traces = &self.recorder.traces;
        let open = || traces.iter().filter(|trace| trace.open);
        let slope: f32 = open().map(Trace::slope).sum();
        let age = open().fold(0.0, |age, trace| trace.age.max(age));
        let earlier = traces.iter().filter(|trace| !trace.open).max_by(|a, b| a.top.total_cmp(&b.top));
        let foretelling = earlier.filter(|trace| trace.tool == "cudafe++").map_or(0.0, |trace| trace.top);
        let top: f32 = open().map(|trace| trace.top).sum();
        let ceiling = if held < FALLEN * top {
            (SECOND_RISE * top).max(LEAST_GROWTH * held)
        } else {
            self.prior.ceiling(held, foretelling)
        };
        let end = (held + slope * age * PERSISTENCE).min(ceiling);
        if end > held {
            self.curve.ramp(held, end, (end - held) / slope);
        }
        if slope > 0.0 && end > 1.1 * held {
            self.curve.hold(end, LINGER * (age + self.curve.span()));
            self.curve.hold(end * AFTER, f32::INFINITY);
        }
        self.curve.hold(end, f32::INFINITY);
    }
}
