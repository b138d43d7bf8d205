//! Where a job stands in its guide: by phase, then by memory, then by time.

use super::guide::{Shape, levels, seconds};
use super::recorder::Trace;
use crate::recording::Phase;

/// A tool that would skip more than this share of the guide is taken for one that the guide missed.
const MOST_SKIPPED: f32 = 0.1;
/// Below this share of the guide's peak, a tool may be a driver or a shell, and skips nothing.
const DRIVER: f32 = 0.005;
/// How much the earlier expectation weighs against the job's own phases, as a share of the guide.
const PRIOR_PEAK: f32 = 0.05;
const PRIOR_LENGTH: f32 = 0.1;
/// A doubtful guide's small phases say less of its large ones, so the expectation weighs more.
const PRIOR_DOUBT: f32 = 2.0;
/// The error of a phase's peak, times the number of its samples.
const SAMPLING_ERROR: f32 = 1.0;
/// What an error in scale, and one in time, count beside an error in shape.
const SCALE_WEIGHT: f32 = 0.4;
const TIME_WEIGHT: f32 = 0.3;

/// How a job differs from a recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    /// Its memory over the recording's.
    pub scale: f32,
    /// Its time over the recording's.
    pub pace: f32,
}

impl Default for Stretch {
    fn default() -> Self {
        Self { scale: 1.0, pace: 1.0 }
    }
}

/// The outcome of walking a job's phases along a guide.
pub struct Alignment {
    /// The guide's phase that the job is in, if there is one.
    pub present: Option<usize>,
    /// The first of the guide's phases that the job has yet to begin.
    pub next: usize,
    pub stretch: Stretch,
}

impl Alignment {
    pub fn new(guide: &Shape, traces: &[Trace], expected: Stretch, doubt: f32) -> Self {
        let phases = &guide.recording.phases;
        let prior_peak = (PRIOR_PEAK + PRIOR_DOUBT * doubt) * guide.peak;
        let (mut present, mut next) = (None, 0);
        let (mut own_peaks, mut guide_peaks) = (prior_peak * expected.scale, prior_peak);
        let (mut own_time, mut guide_time) =
            (PRIOR_LENGTH * guide.length * expected.pace, PRIOR_LENGTH * guide.length);
        for trace in traces {
            let reach = MOST_SKIPPED * guide.length;
            // A phase that has gone on for long is no interlude, wherever its tool comes.
            let reach = if trace.age > reach * expected.pace { f32::INFINITY } else { reach };
            let reach = if trace.top < DRIVER * guide.peak * expected.scale { 0.0 } else { reach };
            let mut skipped = 0.0;
            let mut ahead = phases[next..].iter().take_while(|phase| {
                let within = skipped <= reach;
                skipped += seconds(phase);
                within
            });
            present = ahead.position(|phase| phase.tool == trace.tool).map(|ahead| next + ahead);
            let Some(at) = present else { continue };
            next = at + 1;
            let whole = !guide.recording.cut_short || next < phases.len();
            if !trace.open && whole && trace.samples() > 2 && phases[at].kib.len() > 2 {
                // Samples miss the top of a short phase, so a difference within their error counts for none.
                let error = SAMPLING_ERROR / trace.samples().min(phases[at].kib.len()) as f32;
                let foreseen = phases[at].peak().0 as f32 * expected.scale;
                own_peaks += foreseen.clamp(trace.top / (1.0 + error), trace.top * (1.0 + error));
                guide_peaks += phases[at].peak().0 as f32;
                own_time += trace.age;
                guide_time += seconds(&phases[at]);
            }
        }
        let stretch =
            Stretch { scale: own_peaks / guide_peaks.max(1.0), pace: own_time / guide_time.max(1e-6) };
        Self { present, next, stretch }
    }
}

/// A point in a phase of a guide.
pub struct Place {
    pub slice: usize,
    /// What the job's course through the phase so far shows.
    pub stretch: Stretch,
}

impl Place {
    /// The slice of `phase` that looks most like where `trace` is now.
    pub fn find(phase: &Phase, trace: &Trace, expected: Stretch) -> Self {
        let length = seconds(phase);
        let width = length / phase.kib.len() as f32;
        let (top, share) = (trace.top.max(1.0), trace.level / trace.top.max(1.0));
        let (mut highest, mut highest_at) = (1.0, 0.0);
        let mut best = (f32::INFINITY, Self { slice: 0, stretch: expected });
        for (slice, level) in levels(phase).enumerate() {
            let time = (slice as f32 + 0.5) * width;
            highest = level.max(highest);
            if level >= 0.9 * highest {
                highest_at = time;
            }
            // The way to the highest point so far is a yardstick for time, the better the longer.
            let prior = PRIOR_LENGTH * length;
            let measured = (trace.top_age + prior * expected.pace) / (highest_at + prior);
            let pace = if highest_at < time { measured } else { expected.pace };
            let scale = top / highest;
            let cost = (level / highest - share).abs()
                + SCALE_WEIGHT * (scale - expected.scale).abs() / scale.max(expected.scale)
                + TIME_WEIGHT * (time - trace.age / pace).abs() / length;
            if cost < best.0 {
                best = (cost, Self { slice, stretch: Stretch { scale, pace: measured } });
            }
        }
        best.1
    }
}
