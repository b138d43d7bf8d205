//! Which file of the baseline each file of the build is compared with.
//!
//! A source may be compiled several times in one build, and a profile may have it from several builds. Runs that are
//! alike in everything are paired first, and then those that differ in more and more.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jobserver_broker::model::{Unit, UnitKind};
use unicode_normalization::UnicodeNormalization;

use super::file::MeasuredFile;
use super::pair::FilePair;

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
                pairing.only_now.extend(runs.now);
            }
        }
        pairing
    }
}

impl SourceRuns {
    /// Removes and pairs the runs that have the same `likeness`, in the order of their peaks. Where one side has more
    /// such runs, it is unknown which belong together. Then the lightest of now are paired with the heaviest of before,
    /// so that the choice cannot raise a false alarm.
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
        for Self { mut before, mut now } in alike.into_values() {
            before.sort_by_key(MeasuredFile::peak);
            now.sort_by_key(MeasuredFile::peak);
            let count = before.len().min(now.len());
            let matched = before.drain(before.len() - count..).zip(now.drain(..count));
            pairs.extend(matched.map(|(before, now)| FilePair { before, now }));
            self.before.extend(before);
            self.now.extend(now);
        }
        // A profile has each unit once, so a further run of a paired unit is no new file.
        let paired: HashSet<_> = pairs.iter().map(|pair| &pair.now.unit).collect();
        self.now.retain(|file| !paired.contains(&file.unit));
        pairs
    }
}
