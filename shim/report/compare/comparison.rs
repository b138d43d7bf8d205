//! A whole build, or several builds as one, against a baseline.

use std::cmp::Reverse;
use std::sync::Arc;

use jobserver_broker::model::Millis;

use super::file::{ComparedBaseline, MeasuredFile};
use super::measured;
use super::pair::{FilePair, SHORTEST_TELLING_TIME, Shift};
use super::pairing::Pairing;
use crate::report::model::LoggedBuild;

/// It takes this many unchanged files to tell how much faster or slower the machine is.
const FEWEST_TELLING_FILES: usize = 3;

pub struct Comparison {
    /// `None` if each file is compared with its last build.
    pub baseline: Option<Arc<ComparedBaseline>>,
    /// `false` if the build has measured no compile or link.
    pub has_measurements: bool,
    /// The files that both builds have measured. The one whose peak has changed the most is first.
    pub pairs: Vec<FilePair>,
    /// The files that the baseline does not have. In this list and the next two, the heaviest is first.
    pub new: Vec<MeasuredFile>,
    /// The baseline's files that the build has not met. A log cannot tell whether they are gone or were up to date.
    pub absent: Vec<MeasuredFile>,
    /// The files that both builds have and only one has measured, as when the other had a cache hit.
    pub uncompared: Vec<MeasuredFile>,
    /// How many of the build's measured files are in no pair: the new ones, and some of the uncompared.
    pub unpaired: usize,
    /// The median factor by which the processor time of files with a steady peak has changed. `None` if there are too
    /// few such files.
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
    /// The build's heaviest other command, if that needs more than `now`. It is not compared, but must fit too.
    pub heavier_command: Option<MeasuredFile>,
}

impl SmallestMachine {
    /// `present` is the heaviest of the files that `builds` have met.
    fn new(
        before: MeasuredFile,
        present: MeasuredFile,
        absent: &[MeasuredFile],
        builds: &[&LoggedBuild],
    ) -> Self {
        let (now, without_absent) = match heaviest(absent).filter(|file| file.peak() > present.peak()) {
            Some(now) => (now, Some(present)),
            None => (present, None),
        };
        let tasks = builds.iter().flat_map(|build| measured::tasks(build));
        let heavier = tasks.filter(|task| task.unit.is_command() && task.peak() > now.peak());
        Self { before, without_absent, heavier_command: heavier.max_by_key(MeasuredFile::peak), now }
    }
}

impl Comparison {
    /// `build` against its baseline. Without a baseline, each file against its last build.
    pub fn of(build: &LoggedBuild) -> Self {
        Self::new(&[build], build.baseline.clone())
    }

    pub fn with_last_builds(builds: &[&LoggedBuild]) -> Self {
        Self::new(builds, None)
    }

    pub fn new(builds: &[&LoggedBuild], baseline: Option<Arc<ComparedBaseline>>) -> Self {
        let earlier = match &baseline {
            Some(baseline) => &baseline.side,
            None => &measured::earlier_side(builds),
        };
        let current = measured::side(builds);
        let Pairing { pairs, only_now, only_before } =
            Pairing::of(earlier.files.clone(), current.files.clone());
        let (skipped, mut absent): (Vec<_>, Vec<_>) =
            only_before.into_iter().partition(|file| current.has_skipped(file));
        let (mut uncompared, mut new): (Vec<_>, Vec<_>) =
            only_now.into_iter().partition(|file| earlier.has_skipped(file));

        let before = heaviest(pairs.iter().map(|pair| &pair.before).chain(&skipped).chain(&absent));
        let present = heaviest(&current.files).and_then(|file| heaviest(skipped.iter().chain([&file])));
        let smallest_machine = before
            .zip(present)
            .map(|(before, present)| SmallestMachine::new(before, present, &absent, builds));

        // A source may be built in several configurations. If one of them has no measurement, then two runs with
        // different flags or architectures may be two configurations, rather than one that has changed.
        let (doubtful, mut pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|FilePair { before, now, .. }| {
                (&before.unit.flags, &before.unit.archs) != (&now.unit.flags, &now.unit.archs)
                    && [&current, earlier].iter().any(|side| side.unmeasured.contains(&now.unit.source))
            });
        let unpaired = new.len() + uncompared.len() + doubtful.len();
        uncompared.extend(skipped.into_iter().chain(doubtful.into_iter().map(|pair| pair.now)));
        for files in [&mut new, &mut absent, &mut uncompared] {
            files.sort_by_key(|file| Reverse(file.peak()));
        }
        pairs.sort_by_key(|pair| {
            let (before, now) = pair.peaks();
            Reverse(before.0.abs_diff(now.0))
        });
        let has_measurements = !current.files.is_empty();
        Self {
            baseline,
            has_measurements,
            drift: drift(&pairs),
            pairs,
            new,
            absent,
            uncompared,
            unpaired,
            smallest_machine,
        }
    }

    /// The files that have grown by so much that it is pointed out unasked.
    pub fn markedly_grown(&self) -> impl Iterator<Item = &FilePair> {
        self.pairs.iter().filter(|pair| pair.has_grown_markedly())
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
