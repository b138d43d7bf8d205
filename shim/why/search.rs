//! Finding the parts of a file that raise its peak, with few compiles.
//!
//! A part *adds* the difference between the peaks of the file up to that part, with it and without it. Each compile is
//! a whole one, so that difference includes the instantiation and the code generation that the part causes. The search
//! keeps halving the run of parts that adds most.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jobserver_broker::model::Bytes;

use super::measurement::CompilePeak;

const MOST_COMPILES: usize = 24;
const MOST_FAILURES: usize = 6;
/// A run of includes is halved if it adds this share of the peak. Other runs are dearer to compile.
const NOTABLE_INCLUDES: f64 = 0.04;
const NOTABLE_CODE: f64 = 0.12;
/// A smaller difference between two compiles may be chance.
pub const NOISE: Bytes = Bytes::mib(4);

/// The peak of the file's first parts, for each number of parts that has been measured.
pub struct PeakLevels(BTreeMap<usize, CompilePeak>);

pub struct PartRun {
    pub parts: Range<usize>,
    /// Cut short if this run takes the compile past the memory that it may use.
    pub adds: CompilePeak,
    /// The peak of the file up to the end of this run.
    pub reaches: CompilePeak,
}

impl PeakLevels {
    /// `is_include` has an entry for each part. `measure` compiles the given number of parts, and gives `None` if they
    /// do not compile.
    pub fn search(
        is_include: &[bool],
        whole: CompilePeak,
        mut measure: impl FnMut(usize) -> Option<CompilePeak>,
    ) -> Self {
        let mut levels = Self([(is_include.len(), whole)].into());
        let mut failed = BTreeSet::new();
        for _ in 0..MOST_COMPILES {
            let first = Some(0).filter(|_| levels.0.len() == 1 && failed.is_empty());
            let Some(cut) = first.or_else(|| levels.next_cut(is_include, whole, &failed)) else { break };
            match measure(cut) {
                Some(peak) => drop(levels.0.insert(cut, peak)),
                None if failed.len() + 1 == MOST_FAILURES => break,
                None => drop(failed.insert(cut)),
            }
        }
        levels
    }

    fn next_cut(&self, is_include: &[bool], whole: CompilePeak, failed: &BTreeSet<usize>) -> Option<usize> {
        let end_of_includes = is_include.iter().take_while(|&&is_include| is_include).count();
        let halve = |PartRun { parts, adds, .. }: PartRun| {
            let share = if parts.end <= end_of_includes { NOTABLE_INCLUDES } else { NOTABLE_CODE };
            let best = if parts.start < end_of_includes && end_of_includes < parts.end {
                end_of_includes
            } else {
                parts.start.midpoint(parts.end)
            };
            let cut = (parts.start + 1..parts.end)
                .filter(|cut| !failed.contains(cut))
                .min_by_key(|cut| cut.abs_diff(best))?;
            let is_notable = adds.size >= whole.size.scaled(share).max(NOISE) || adds.is_cut_short;
            is_notable.then(|| (adds.size.scaled(1.0 / share), cut))
        };
        self.runs().into_iter().filter_map(halve).max().map(|(_, cut)| cut)
    }

    pub fn at(&self, count: usize) -> Option<CompilePeak> {
        self.0.get(&count).copied()
    }

    /// The runs of parts between the measured cuts. They end with the run at which the compile no longer fits.
    ///
    /// A garbage collector can give a longer text a lower peak. So a level counts as no lower than those before it, and
    /// as no higher than the whole file's.
    pub fn runs(&self) -> Vec<PartRun> {
        let whole = self.0.values().last().copied().unwrap_or_default();
        let (mut runs, mut start, mut level) = (Vec::new(), 0, self.at(0).unwrap_or_default().min(whole));
        for (&end, &peak) in self.0.range(1..) {
            if level.is_cut_short {
                break;
            }
            let reaches = peak.min(whole).max(level);
            runs.push(PartRun {
                parts: start..end,
                adds: CompilePeak { size: reaches.size - level.size, ..reaches },
                reaches,
            });
            (start, level) = (end, reaches);
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches 200 parts, of which the first 20 are includes. Returns the runs that add much, and the compiles.
    fn search(
        costs: &[(usize, u64)],
        room: u64,
        fails: fn(usize) -> bool,
    ) -> (Vec<(Range<usize>, String)>, usize) {
        let peak = |count: usize| {
            let mib = 20 + costs.iter().filter(|(part, _)| *part < count).map(|(_, mib)| mib).sum::<u64>();
            CompilePeak { is_cut_short: mib > room, size: Bytes::mib(mib.min(room)) }
        };
        let (is_include, mut compiles) = ((0..200).map(|part| part < 20).collect::<Vec<_>>(), 0);
        let levels = PeakLevels::search(&is_include, peak(200), |count| {
            compiles += 1;
            (!fails(count)).then(|| peak(count))
        });
        let heavy = levels.runs().into_iter().filter(|run| run.adds.size > NOISE);
        (heavy.map(|run| (run.parts, run.adds.to_string())).collect(), compiles)
    }

    #[test]
    fn each_heavy_part_is_found_in_a_few_compiles() {
        let (found, compiles) = search(&[(7, 100), (131, 300)], 1000, |_| false);
        assert_eq!(found, [(7..8, "100 MiB".into()), (131..132, "300 MiB".into())]);
        assert!(compiles <= 15, "{compiles}");
    }

    #[test]
    fn the_part_that_does_not_fit_is_found() {
        assert_eq!(search(&[(131, 900), (150, 900)], 500, |_| false).0, [(131..132, "over 480 MiB".into())]);
    }

    #[test]
    fn a_cut_that_does_not_compile_leaves_its_neighbours_together() {
        assert_eq!(search(&[(7, 100)], 500, |count| count == 8).0, [(7..9, "100 MiB".into())]);
        assert_eq!(search(&[(7, 100)], 500, |_| true), (vec![(0..200, "120 MiB".into())], MOST_FAILURES));
    }
}
