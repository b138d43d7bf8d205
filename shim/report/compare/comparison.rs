//! A whole build against its baseline.

use std::cmp::Reverse;

use jobserver_broker::model::Millis;

use super::file::{ComparedBaseline, MeasuredFile};
use super::measured;
use super::pair::{FilePair, SHORTEST_TELLING_TIME, Shift};
use super::pairing::Pairing;
use crate::report::model::LoggedBuild;

/// The machine's speed is judged only by this many files or more.
const FEWEST_TELLING_FILES: usize = 3;

pub struct Comparison {
    /// The files that both builds have measured. The one whose peak has changed the most is first.
    pub pairs: Vec<FilePair>,
    /// The files that the baseline does not have. In this list and the next two, the heaviest is first.
    pub new: Vec<MeasuredFile>,
    /// The baseline's files that the build has not met. A log cannot tell whether they are gone or were up to date.
    pub absent: Vec<MeasuredFile>,
    /// The files that both builds have and only one has measured, as when the other had a cache hit.
    pub uncompared: Vec<MeasuredFile>,
    /// The median factor by which the processor time of files with a steady peak has changed. `None` if too few tell.
    pub drift: Option<f64>,
    /// `None` if either side has no measurement.
    pub smallest_machine: Option<SmallestMachine>,
}

/// A build fits a machine if its heaviest file fits alone. So these are the heaviest files.
pub struct SmallestMachine {
    pub before: MeasuredFile,
    /// Files that the build has not measured are taken to be as they were.
    pub now: MeasuredFile,
    /// The heaviest file if the absent ones are gone. `None` unless `now` is one of those.
    pub without_absent: Option<MeasuredFile>,
}

impl Comparison {
    /// `build` against its baseline. Without a baseline, each file against its last build.
    pub fn of(build: &LoggedBuild) -> Self {
        build
            .baseline
            .as_ref()
            .map_or_else(|| Self::with_last_builds(build), |baseline| Self::new(build, baseline))
    }

    pub fn with_last_builds(build: &LoggedBuild) -> Self {
        Self::new(
            build,
            &ComparedBaseline { files: measured::last_builds(build), ..ComparedBaseline::default() },
        )
    }

    fn new(build: &LoggedBuild, baseline: &ComparedBaseline) -> Self {
        let (files, unmeasured) = (measured::files(build), measured::unmeasured(build));
        let heaviest_measured = heaviest(&files);
        let Pairing { mut pairs, only_now, only_before } = Pairing::of(baseline.files.clone(), files);
        let (skipped, mut absent): (Vec<_>, Vec<_>) =
            only_before.into_iter().partition(|file| unmeasured.contains(&file.unit.source));
        let (mut uncompared, mut new): (Vec<_>, Vec<_>) =
            only_now.into_iter().partition(|file| baseline.unmeasured.contains(&file.unit.source));

        let before = heaviest(pairs.iter().map(|pair| &pair.before).chain(&skipped).chain(&absent));
        let present = heaviest_measured.and_then(|file| heaviest(skipped.iter().chain([&file])));
        let smallest_machine = before.zip(present).map(|(before, present)| {
            match heaviest(&absent).filter(|file| file.peak() > present.peak()) {
                Some(now) => SmallestMachine { before, now, without_absent: Some(present) },
                None => SmallestMachine { before, now: present, without_absent: None },
            }
        });

        uncompared.extend(skipped);
        for files in [&mut new, &mut absent, &mut uncompared] {
            files.sort_by_key(|file| Reverse(file.peak()));
        }
        pairs.sort_by_key(|pair| {
            let (before, now) = pair.peaks();
            Reverse(before.0.abs_diff(now.0))
        });
        Self { drift: drift(&pairs), pairs, new, absent, uncompared, smallest_machine }
    }

    /// Whether the build has measured nothing that could have been compared.
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty() && self.new.is_empty()
    }

    pub fn time_shift(&self, pair: &FilePair) -> Shift {
        pair.time_shift(self.drift.unwrap_or(1.0))
    }

    /// The processor time before and now, of the files that have both. `None` if there are none.
    pub fn total_times(&self) -> Option<(Millis, Millis)> {
        let add = |one: Millis, other: Millis| Millis(one.0.saturating_add(other.0));
        let times = self.pairs.iter().filter_map(FilePair::times);
        times.reduce(|sum, (before, now)| (add(sum.0, before), add(sum.1, now)))
    }
}

fn heaviest<'a>(files: impl IntoIterator<Item = &'a MeasuredFile>) -> Option<MeasuredFile> {
    files.into_iter().max_by_key(|file| file.peak()).cloned()
}

fn drift(pairs: &[FilePair]) -> Option<f64> {
    let steady = pairs.iter().filter(|pair| pair.peak_shift() == Shift::Steady && !pair.is_excused());
    let times = steady.filter_map(FilePair::times).filter(|&(before, _)| before >= SHORTEST_TELLING_TIME);
    let mut factors: Vec<_> = times.map(|(before, now)| now.as_secs() / before.as_secs()).collect();
    factors.sort_by(f64::total_cmp);
    (factors.len() >= FEWEST_TELLING_FILES).then(|| factors[factors.len() / 2])
}
