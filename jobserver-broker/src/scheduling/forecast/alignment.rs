//! Finds where a running task is in its guide: first the step, and then the point within it.

use super::guide::{Shape, levels, seconds};
use super::recorder::StepTrace;
use crate::model::{Phase, gpu_compile};
use crate::tuning::alignment::*;
use crate::tuning::forecast::NEAR_TOP;

/// How a task differs from a recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    /// The task's memory divided by the recording's.
    pub scale: f32,
    /// The task's time divided by the recording's.
    pub pace: f32,
}

impl Default for Scaling {
    fn default() -> Self {
        Self { scale: 1.0, pace: 1.0 }
    }
}

/// The result of matching a task's steps so far with the steps of a guide.
pub struct Alignment {
    /// The index of the guide's step that the task is in. `None` if the task's latest step matches none.
    pub present: Option<usize>,
    /// The first of the guide's steps that the task has yet to begin.
    pub next: usize,
    pub scaling: Scaling,
}

impl Alignment {
    pub fn new(guide: &Shape, traces: &[StepTrace], expected: Scaling, doubt: f32) -> Self {
        let phases = &guide.recording.phases;
        let prior_peak = (PRIOR_PEAK + PRIOR_DOUBT * doubt) * guide.peak;
        let (mut present, mut next) = (None, 0);
        let (mut own_peaks, mut guide_peaks) = (prior_peak * expected.scale, prior_peak);
        let (mut own_time, mut guide_time) =
            (PRIOR_LENGTH * guide.length * expected.pace, PRIOR_LENGTH * guide.length);
        for trace in traces {
            let reach = MOST_SKIPPED * guide.length;
            // A step that has run for long must be one of the guide's, however far ahead the guide has its
            // tool.
            let reach = if trace.age > reach * expected.pace { f32::INFINITY } else { reach };
            let reach = if trace.top < TINY_STEP * guide.peak * expected.scale { 0.0 } else { reach };
            let mut skipped = 0.0;
            let mut ahead = phases[next..].iter().take_while(|phase| {
                let within = skipped <= reach;
                skipped += seconds(phase);
                within
            });
            present = ahead
                .position(|phase| gpu_compile::is_same_step(&phase.tool, &trace.tool))
                .map(|ahead| next + ahead);
            let Some(at) = present else { continue };
            next = at + 1;
            let whole = !guide.recording.cut_short || next < phases.len();
            if !trace.open && whole && trace.samples() > 2 && phases[at].kib.len() > 2 {
                // Samples miss the top of a short step, so a difference within the sampling error is ignored.
                let error = SAMPLING_ERROR / trace.samples().min(phases[at].kib.len()) as f32;
                let foreseen = phases[at].peak().0 as f32 * expected.scale;
                own_peaks += foreseen.clamp(trace.top / (1.0 + error), trace.top * (1.0 + error));
                guide_peaks += phases[at].peak().0 as f32;
                own_time += trace.age;
                guide_time += seconds(&phases[at]);
            }
        }
        let scaling =
            Scaling { scale: own_peaks / guide_peaks.max(1.0), pace: own_time / guide_time.max(1e-6) };
        Self { present, next, scaling }
    }
}

/// A point in a step of a guide.
pub struct Position {
    pub slice: usize,
    /// How the task has differed from the guide in this step so far.
    pub scaling: Scaling,
}

impl Position {
    /// The slice of `phase` that looks most like where `trace` is now.
    pub fn find(phase: &Phase, trace: &StepTrace, expected: Scaling) -> Self {
        let length = seconds(phase);
        let width = length / phase.kib.len() as f32;
        // A step that has no memory yet is at its highest so far, and has not fallen from a peak.
        let (top, share) = (trace.top.max(1.0), trace.level.max(1.0) / trace.top.max(1.0));
        let (mut highest, mut highest_at) = (1.0, 0.0);
        let mut best = (f32::INFINITY, Self { slice: 0, scaling: expected });
        for (slice, level) in levels(phase).enumerate() {
            let time = (slice as f32 + 0.5) * width;
            highest = level.max(highest);
            if level >= NEAR_TOP * highest {
                highest_at = time;
            }
            // The time that the task took to reach its highest point shows its pace, more surely the longer
            // that time is.
            let prior = PRIOR_LENGTH * length;
            let measured = (trace.top_age + prior * expected.pace) / (highest_at + prior);
            let pace = if highest_at < time { measured } else { expected.pace };
            let scale = top / highest;
            let cost = (level / highest - share).abs()
                + SCALE_WEIGHT * (scale - expected.scale).abs() / scale.max(expected.scale)
                + TIME_WEIGHT * (time - trace.age / pace).abs() / length;
            if cost < best.0 {
                best = (cost, Self { slice, scaling: Scaling { scale, pace: measured } });
            }
        }
        best.1
    }
}
