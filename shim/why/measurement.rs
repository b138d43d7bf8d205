//! What one compile has used.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use jobserver_broker::model::Bytes;

/// The peak memory of a compile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CompilePeak {
    /// The compile was stopped at `size`, so it needs more.
    pub is_cut_short: bool,
    pub size: Bytes,
}

impl fmt::Display for CompilePeak {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.is_cut_short { "over " } else { "" }, self.size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrialEnd {
    Compiled,
    Failed,
    /// ramjob or the kernel has killed the compile for its memory.
    TooLarge,
    /// The time was up, or the user has interrupted ramjob.
    Abandoned,
}

/// One step's memory over time.
#[derive(Default)]
pub struct StepTrack {
    pub id: u32,
    pub tool: String,
    pub arch: Option<String>,
    /// The process has started other steps, as nvcc does. It is sampled only between them.
    pub is_driver: bool,
    /// Each sample's time in seconds since 1970, as in clang's trace, and the memory then. Never empty.
    pub samples: Vec<(f64, Bytes)>,
}

impl StepTrack {
    pub fn peak(&self) -> Bytes {
        self.samples.iter().map(|&(_, memory)| memory).max().unwrap_or_default()
    }

    /// Shrinks all samples by one factor, so that none is above `most`.
    pub fn scale_down_to(&mut self, most: Bytes) {
        let factor = (most.as_mib() / self.peak().as_mib()).min(1.0);
        self.samples.iter_mut().for_each(|(_, memory)| *memory = memory.scaled(factor));
    }

    pub fn began(&self) -> f64 {
        self.samples[0].0
    }

    pub fn ended(&self) -> f64 {
        self.samples[self.samples.len() - 1].0
    }

    /// The memory at any time, on a straight line between the samples.
    pub fn at(&self, time: f64) -> Bytes {
        let next = self.samples.partition_point(|&(at, _)| at <= time);
        let (from, before) = self.samples[next.saturating_sub(1)];
        let Some(&(to, after)) = self.samples.get(next).filter(|_| next > 0) else { return before };
        let share = (time - from) / (to - from);
        before.scaled(1.0 - share) + after.scaled(share)
    }

    pub fn peak_between(&self, start: f64, end: f64) -> Bytes {
        let later = &self.samples[self.samples.partition_point(|&(at, _)| at < start)..];
        later
            .iter()
            .take_while(|&&(at, _)| at <= end)
            .map(|&(_, memory)| memory)
            .fold(self.at(end), Bytes::max)
    }
}

pub struct Trial {
    pub end: TrialEnd,
    pub steps: Vec<StepTrack>,
    /// The end of what the compiler has printed.
    pub messages: String,
}

impl Trial {
    /// The steps run one at a time, so the peak of this one is the compile's.
    pub fn heaviest(&self) -> Option<&StepTrack> {
        self.steps.iter().max_by_key(|step| step.peak())
    }

    /// Raises the heaviest step's samples so that they peak at `largest`, the kernel's figure for it, which is the one
    /// that reports give. The samples lack the pages of the compiler's program and libraries. A compile that
    /// has ended before any sample gets one step.
    pub fn raise_to(&mut self, largest: Bytes) {
        if self.steps.is_empty() {
            let samples = vec![(0.0, largest)];
            self.steps.push(StepTrack { tool: "compiler".into(), samples, ..StepTrack::default() });
        }
        if let Some(step) = self.steps.iter_mut().max_by_key(|step| step.peak()) {
            let missed = largest - step.peak();
            step.samples.iter_mut().for_each(|(_, memory)| *memory += missed);
        }
    }

    /// `None` if the compile has failed or was abandoned.
    pub fn peak(&self) -> Option<CompilePeak> {
        let size = self.heaviest().map(StepTrack::peak).unwrap_or_default();
        let is_cut_short = self.end == TrialEnd::TooLarge;
        (is_cut_short || self.end == TrialEnd::Compiled).then_some(CompilePeak { is_cut_short, size })
    }

    /// The steps that do the work, with the heaviest first. A driver is among them only if no step is heavier.
    pub fn working_steps(&self) -> Vec<&StepTrack> {
        let most = self.heaviest().map(StepTrack::peak);
        let mut steps: Vec<_> =
            self.steps.iter().filter(|step| !step.is_driver || Some(step.peak()) == most).collect();
        steps.sort_by_cached_key(|step| Reverse(step.peak()));
        steps
    }

    /// How long the steps ran, without any wait for a grant.
    pub fn time(&self) -> Duration {
        let seconds = self.working_steps().iter().map(|step| step.ended() - step.began()).sum();
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_that_no_sample_has_seen_still_has_its_peak() {
        let mut trial = Trial { end: TrialEnd::Compiled, steps: Vec::new(), messages: String::new() };
        trial.raise_to(Bytes::mib(20));
        assert_eq!(trial.peak(), Some(CompilePeak { is_cut_short: false, size: Bytes::mib(20) }));
    }

    #[test]
    fn a_driver_is_no_step_and_its_time_is_not_counted_again() {
        let step = |tool: &str, times: [f64; 2], mib| StepTrack {
            tool: tool.into(),
            is_driver: tool == "nvcc",
            samples: times.map(|time| (time, Bytes::mib(mib))).into(),
            ..StepTrack::default()
        };
        let steps =
            vec![step("nvcc", [0.0, 9.0], 1), step("cicc", [1.0, 4.0], 50), step("ptxas", [4.0, 8.0], 90)];
        let trial = Trial { end: TrialEnd::Compiled, steps, messages: String::new() };
        assert_eq!(
            trial.working_steps().iter().map(|step| &step.tool).collect::<Vec<_>>(),
            ["ptxas", "cicc"]
        );
        assert_eq!(trial.time(), Duration::from_secs(7));
    }
}
