//! A task's expected memory from now on.
//!
//! Forecasts are rough, and are added up by the thousand, so they count in `f32` bytes and seconds.

use crate::tuning::forecast::*;

/// A level of memory that lasts from the end of the previous segment to `until`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub until: f32,
    pub level: f32,
}

/// Segments in order of time. The last one lasts for ever if the task's end is unknown.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    segments: Vec<Segment>,
    /// How many segments belong to the present step. `None` until the end of that step has been drawn.
    firm: Option<usize>,
    /// The first level of the last segment. Only levels close to it are merged into that segment.
    opened: f32,
}

impl Curve {
    pub fn clear(&mut self) {
        self.segments.clear();
        self.firm = None;
    }

    /// Extends the curve by `seconds` at `level`.
    pub fn stay_at(&mut self, level: f32, seconds: f32) {
        let start = self.segments.last().map_or(0.0, |segment| segment.until);
        if start.is_infinite() {
            return;
        }
        let mergeable = self.firm != Some(self.segments.len()) && seconds.is_finite();
        match self.segments.last_mut() {
            Some(last) if mergeable && (level - self.opened).abs() <= GRAIN * self.opened => {
                *last = Segment { until: start + seconds, level: level.max(last.level) };
            }
            _ => {
                self.segments.push(Segment { until: start + seconds, level });
                self.opened = level;
            }
        }
    }

    pub fn ramp(&mut self, from: f32, to: f32, seconds: f32) {
        let count = f32::from(RAMP_SEGMENTS);
        for segment in 1..=RAMP_SEGMENTS {
            self.stay_at(from + (to - from) * f32::from(segment) / count, seconds / count);
        }
    }

    /// Marks the end of the present step. Between two steps a task uses almost no memory and can be paused
    /// cheaply, so no memory has to be promised for the later steps.
    pub fn end_step(&mut self) {
        self.firm.get_or_insert(self.segments.len());
    }

    pub fn whole(&self) -> &[Segment] {
        &self.segments
    }

    /// The rest of the present step.
    pub fn firm(&self) -> &[Segment] {
        &self.segments[..self.firm.unwrap_or(self.segments.len())]
    }

    /// The time at which the last finite segment ends.
    pub fn span(&self) -> f32 {
        self.segments.iter().rev().map(|segment| segment.until).find(|until| until.is_finite()).unwrap_or(0.0)
    }

    /// The highest level within the next `seconds`.
    pub fn within(&self, seconds: f32) -> f32 {
        let over = self.segments.iter().take_while(|segment| segment.until < seconds).count();
        peak(&self.segments[..self.segments.len().min(over + 1)])
    }
}

pub fn peak(segments: &[Segment]) -> f32 {
    segments.iter().fold(0.0, |peak, segment| segment.level.max(peak))
}
