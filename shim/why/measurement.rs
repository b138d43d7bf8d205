//! What one compile has used.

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
pub struct StepTrack {
    pub id: u32,
    pub tool: String,
    pub arch: Option<String>,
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

    /// `None` if the compile has failed or was abandoned.
    pub fn peak(&self) -> Option<CompilePeak> {
        let size = self.heaviest().map(StepTrack::peak).unwrap_or_default();
        let is_cut_short = self.end == TrialEnd::TooLarge;
        (is_cut_short || self.end == TrialEnd::Compiled).then_some(CompilePeak { is_cut_short, size })
    }

    /// How long the steps ran, without any wait for a grant.
    pub fn time(&self) -> Duration {
        Duration::try_from_secs_f64(self.steps.iter().map(|step| step.ended() - step.began()).sum())
            .unwrap_or_default()
    }
}
