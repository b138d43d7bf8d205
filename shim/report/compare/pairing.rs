//! Which file of the baseline each file of the build is compared with.
//!
//! A source may be compiled several times in one build, and a profile may have it from several builds. Runs that are
//! alike in everything are paired first, and then those that differ in more and more.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jobserver_broker::model::{Unit, UnitKind};
use unicode_normalization::UnicodeNormalization;

use super::file::MeasuredFile;
use super::pair::{FilePair, Shift};
use super::unity;

/// What two runs of a source must have in common, in each round of pairing.
const ROUNDS: [fn(&Unit) -> String; 5] = [
    |unit| format!("{:?}", (&unit.compiler, &unit.archs, &unit.flags, unit.is_lean)),
    |unit| format!("{:?}", (&unit.compiler, &unit.archs, &unit.flags)),
    |unit| format!("{:?}", (&unit.archs, &unit.flags)),
    |unit| unit.compiler.clone(),
    |_| String::new(),
];

#[derive(Default)]
pub struct Pairing {
    pub pairs: Vec<FilePair>,
    pub only_now: Vec<MeasuredFile>,
    /// The heaviest run of each source that the build has no measurement of.
    pub only_before: Vec<MeasuredFile>,
}

/// The runs of one source.
#[derive(Default)]
struct SourceRuns {
    before: Vec<MeasuredFile>,
    now: Vec<MeasuredFile>,
    /// Further runs of a unit that has been paired, which need more than the paired run.
    heavier_twins: Vec<MeasuredFile>,
}

impl Pairing {
    pub fn of(mut before: Vec<MeasuredFile>, now: Vec<MeasuredFile>) -> Self {
        let packages = |files: &[MeasuredFile]| -> BTreeSet<_> {
            files.iter().map(|file| file.unit.package.clone()).collect()
        };
        // One profile may serve many packages. Their names are used only if both sides know one of them.
        let built = packages(&now);
        let has_packages = built.intersection(&packages(&before)).any(Option::is_some);
        before.retain(|file| !has_packages || built.contains(&file.unit.package));

        let mut sources = BTreeMap::<(Option<String>, String, UnitKind), SourceRuns>::new();
        // macOS may spell a letter and its accent as two characters, where other systems have one.
        let key = |unit: &Unit| {
            (unit.package.clone().filter(|_| has_packages), unit.source.nfc().collect(), unit.kind)
        };
        before.into_iter().for_each(|file| sources.entry(key(&file.unit)).or_default().before.push(file));
        now.into_iter().for_each(|file| sources.entry(key(&file.unit)).or_default().now.push(file));

        let mut pairing = Self::default();
        for mut runs in sources.into_values() {
            if runs.now.is_empty() {
                pairing.only_before.extend(runs.before.into_iter().max_by_key(MeasuredFile::peak));
            } else {
                ROUNDS.iter().for_each(|&likeness| pairing.pairs.extend(runs.take_pairs(likeness)));
                pairing.only_now.extend(runs.now.into_iter().chain(runs.heavier_twins));
            }
        }
        unity::mark_regrouped(&mut pairing.pairs);
        pairing
    }
}

impl SourceRuns {
    /// Removes and pairs the runs that have the same `likeness`.
    fn take_pairs(&mut self, likeness: fn(&Unit) -> String) -> Vec<FilePair> {
        if self.before.is_empty() || self.now.is_empty() {
            return Vec::new();
        }
        let mut alike = BTreeMap::<String, Self>::new();
        self.before
            .drain(..)
            .for_each(|file| alike.entry(likeness(&file.unit)).or_default().before.push(file));
        self.now.drain(..).for_each(|file| alike.entry(likeness(&file.unit)).or_default().now.push(file));

        let mut pairs = Vec::new();
        for mut runs in alike.into_values() {
            pairs.extend(runs.pair_by_peak());
            self.before.extend(runs.before);
            self.now.extend(runs.now);
        }
        // A profile has each unit once, with its heaviest run. So a further run of a paired unit is no new file, unless
        // it is heavier still.
        let paired: HashMap<_, _> = pairs.iter().map(|pair| (&pair.now.unit, &pair.now)).collect();
        let twins = self.now.extract_if(.., |file| paired.contains_key(&file.unit));
        self.heavier_twins
            .extend(twins.filter(|twin| Shift::of_peaks(paired[&twin.unit], twin) == Shift::Up));
        pairs
    }

    /// Removes and pairs the runs in the order of their peaks, and returns the pairs in that order.
    ///
    /// Where one side has more runs, it is unknown which belong together. To raise no false alarm, those that have not
    /// changed are paired first, and then the lightest of now with the heaviest of before. But if all runs of now are
    /// of one unit, their heaviest is taken, since that is the one that a profile has.
    fn pair_by_peak(&mut self) -> Vec<FilePair> {
        self.before.sort_by_key(MeasuredFile::peak);
        self.now.sort_by_key(MeasuredFile::peak);
        let mut pairs = Vec::new();
        if self.before.len() != self.now.len() {
            for at in (0..self.now.len()).rev() {
                let is_unchanged =
                    |before: &MeasuredFile| Shift::of_peaks(before, &self.now[at]) == Shift::Steady;
                if let Some(before) = self.before.iter().rposition(is_unchanged) {
                    pairs.push(FilePair::new(self.before.remove(before), self.now.remove(at)));
                }
            }
        }
        let count = self.before.len().min(self.now.len());
        let is_one_unit = self.now.windows(2).all(|runs| runs[0].unit == runs[1].unit);
        let first = if is_one_unit { self.now.len() - count } else { 0 };
        let matched =
            self.before.drain(self.before.len() - count..).zip(self.now.drain(first..first + count));
        pairs.extend(matched.map(|(before, now)| FilePair::new(before, now)));
        pairs.sort_by_key(|pair| pair.now.peak());
        pairs
    }
}
