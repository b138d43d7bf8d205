//! A job's expected memory from now on.
//!
//! Forecasts are rough, and are added up by the thousand, so they count in `f32` bytes and seconds.

/// Neighbouring steps that differ by less than this share become one.
const GRAIN: f32 = 0.02;
/// A straight rise is drawn in this many steps.
const RAMP_STEPS: u8 = 8;

/// A level that holds from the end of the step before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub until: f32,
    pub level: f32,
}

/// Steps in order of time. The last one lasts for ever if the job's end is unknown.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    steps: Vec<Step>,
    /// How many steps belong to the present phase, once it is complete.
    firm: Option<usize>,
    /// The level at which the last step opened, which bounds what may be merged into it.
    opened: f32,
}

impl Curve {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.firm = None;
    }

    pub fn hold(&mut self, level: f32, seconds: f32) {
        let start = self.steps.last().map_or(0.0, |step| step.until);
        if start.is_infinite() {
            return;
        }
        let mergeable = self.firm != Some(self.steps.len()) && seconds.is_finite();
        match self.steps.last_mut() {
            Some(last) if mergeable && (level - self.opened).abs() <= GRAIN * self.opened => {
                *last = Step { until: start + seconds, level: level.max(last.level) };
            }
            _ => {
                self.steps.push(Step { until: start + seconds, level });
                self.opened = level;
            }
        }
    }

    pub fn ramp(&mut self, from: f32, to: f32, seconds: f32) {
        let count = f32::from(RAMP_STEPS);
        for step in 1..=RAMP_STEPS {
            self.hold(from + (to - from) * f32::from(step) / count, seconds / count);
        }
    }

    /// Marks the end of the present phase. The job holds almost nothing there, so it can be held
    /// back cheaply, and what follows is no commitment.
    pub fn end_phase(&mut self) {
        self.firm.get_or_insert(self.steps.len());
    }

    pub fn whole(&self) -> &[Step] {
        &self.steps
    }

    /// The rest of the present phase.
    pub fn firm(&self) -> &[Step] {
        &self.steps[..self.firm.unwrap_or(self.steps.len())]
    }

    /// The time up to which the curve says more than "and so on".
    pub fn span(&self) -> f32 {
        self.steps.iter().rev().map(|step| step.until).find(|until| until.is_finite()).unwrap_or(0.0)
    }

    /// The highest level within the next `seconds`.
    pub fn within(&self, seconds: f32) -> f32 {
        let over = self.steps.iter().take_while(|step| step.until < seconds).count();
        peak(&self.steps[..self.steps.len().min(over + 1)])
    }
}

pub fn peak(steps: &[Step]) -> f32 {
    steps.iter().fold(0.0, |peak, step| step.level.max(peak))
}
