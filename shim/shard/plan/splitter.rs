//! The rules by which compiles are divided among shards.
//!
//! - A build that lists its compiles is balanced by time, if the profile knows any of its files. Otherwise its
//!   files are sorted by extension and name, and dealt out in turn.
//! - In a build that cannot be listed, the files that the profile knows are balanced, and the others are placed by
//!   a hash of their name, flags and architectures.
//!
//! The result depends only on the count, the profile and project-relative names, and never on this machine's paths
//! or history.

use std::collections::{BTreeMap, BTreeSet};

use jobserver_broker::model::{Millis, Unit, UnitKind, digest};
use jobserver_broker::store::Profile;
use serde::{Deserialize, Serialize};

use super::balance::balance;
use super::filter::Selection;
use super::listing::ListedCompile;
use super::tree::SourceTree;

/// The version of these rules, which is part of a plan's digest. Raise it with any change to what they decide.
const SPLITTER: &str = "2";
/// A list with this many files for each shard divides evenly enough by itself, whatever other lists there are.
const AMPLE: usize = 4;

/// A plan for dividing compiles among `count` shards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    count: u32,
    /// For each source that the profile knows, one entry for each set of flags that the source is compiled with.
    measured: BTreeMap<String, Vec<Measured>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    flags: String,
    pub time: Millis,
    /// The shard that gets this compile when the whole profile is divided.
    pub owner: u32,
}

impl Split {
    pub fn new(count: u32, profile: &Profile, selection: &Selection) -> Self {
        let mut times = BTreeMap::<_, Vec<u64>>::new();
        for record in profile.records() {
            let (Unit { source, kind, .. }, flags) = (&record.unit, record.unit.stored_flags());
            if *kind == UnitKind::Compile && selection.has(source) {
                times.entry((source, flags)).or_default().push(record.recording.length().0);
            }
        }
        let costs: Vec<_> = times.values().map(|times| mean(times.iter().copied())).collect();
        let bins = balance(&costs, count as usize);
        let mut measured = BTreeMap::<_, Vec<_>>::new();
        for (((source, flags), cost), bin) in times.into_keys().zip(costs).zip(bins) {
            let variant = Measured { flags, time: Millis(cost), owner: bin as u32 + 1 };
            measured.entry(source.clone()).or_default().push(variant);
        }
        Self { count, measured }
    }

    /// A digest of the plan. Two plans with the same digest divide every build alike.
    pub fn digest(&self) -> String {
        let units = self.measured().map(|(source, unit)| format!("{source} {} {}", unit.flags, unit.time.0));
        digest::hex([format!("{SPLITTER} {}", self.count)].into_iter().chain(units))
    }

    pub fn measured(&self) -> impl Iterator<Item = (&str, &Measured)> {
        self.measured.iter().flat_map(|(source, units)| units.iter().map(move |unit| (&**source, unit)))
    }

    /// The shard of a unit whose build cannot list its files.
    pub fn owner(&self, unit: &Unit) -> u32 {
        let variants = self.measured.get(&unit.source).map_or(&[][..], Vec::as_slice);
        let flags = unit.stored_flags();
        let same = variants.iter().find(|variant| variant.flags == flags);
        same.map(|variant| variant.owner).or_else(|| self.sole_owner(&unit.source)).unwrap_or_else(|| {
            let identity = [&unit.source, &flags].into_iter().chain(&unit.archs);
            (digest::number(identity) % u64::from(self.count)) as u32 + 1
        })
    }

    /// The shard of each compile that one run of a build tool lists. The order of the list does not matter. `tree`
    /// has all of the package's sources, and is given only if the list may be one of several.
    pub fn owners(&self, listed: &[&ListedCompile], tree: Option<&SourceTree>) -> Vec<u32> {
        let mut order: Vec<_> = (0..listed.len()).collect();
        order.sort_by_key(|&at| (extension(&listed[at].source), &listed[at].source));
        let sorted: Vec<_> = order.iter().map(|&at| listed[at].source.as_str()).collect();
        let unmeasured = || match tree.filter(|_| listed.len() < AMPLE * self.count as usize) {
            Some(tree) => self.deal_as_part(&sorted, order.iter().map(|&at| tree.name_of(listed[at])), tree),
            None => self.deal(&sorted),
        };
        let owners = match self.times(&sorted) {
            None => unmeasured(),
            Some(_) if self.is_a_part(&sorted, tree) => {
                let dealt = sorted.iter().zip(unmeasured());
                dealt.map(|(source, dealt)| self.sole_owner(source).unwrap_or(dealt)).collect()
            }
            Some(times) => {
                let costs: Vec<_> = times.iter().map(|time| time.0).collect();
                balance(&costs, self.count as usize).into_iter().map(|bin| bin as u32 + 1).collect()
            }
        };
        let mut listed: Vec<_> = order.into_iter().zip(owners).collect();
        listed.sort_unstable();
        listed.into_iter().map(|(_, owner)| owner).collect()
    }

    /// The measured time of each source. A new source counts as the measured one with the most similar name. `None`
    /// if none of the `sources` is measured.
    pub fn times(&self, sources: &[&str]) -> Option<Vec<Millis>> {
        let known: BTreeMap<_, _> = sources
            .iter()
            .filter_map(|&source| Some(((extension(source), source), self.time(source)?)))
            .collect();
        let estimate = |source: &str| {
            let key = (extension(source), source);
            let shared = |other: &str| source.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
            let neighbours = known.range(..key).next_back().into_iter().chain(known.range(key..).next());
            let nearest = neighbours.max_by_key(|((kind, other), _)| (*kind == key.0, shared(other)));
            nearest.map(|(_, &time)| Millis(time))
        };
        sources.iter().map(|source| estimate(source)).collect()
    }

    /// Deals the `sorted` sources out in turn. Similar files sort together, so each kind is spread evenly. Each
    /// round starts one shard later than the last, because names that repeat every `count` files would otherwise
    /// always go to the same shard.
    fn deal(&self, sorted: &[&str]) -> Vec<u32> {
        let count = u64::from(self.count);
        // A hash chooses the first shard, so that a build of many short lists does not start them all at shard 1.
        let first = digest::number(sorted) % count;
        (0..sorted.len() as u64).map(|at| ((first + at + at / count) % count) as u32 + 1).collect()
    }

    /// Deals out a short list so that all of a package's lists are even together. The whole `tree` is dealt, and
    /// each of the `sorted` sources gets the shard that its name in `names` has there. The tree may have sources
    /// that nothing compiles, so a shard that has its share of this list passes further files on to the next shard.
    fn deal_as_part(
        &self,
        sorted: &[&str],
        names: impl Iterator<Item = String>,
        tree: &SourceTree,
    ) -> Vec<u32> {
        let mut all: Vec<_> = tree.files.iter().map(String::as_str).collect();
        all.sort_by_key(|&file| (extension(file), file));
        let of_tree: BTreeMap<_, _> = all.iter().copied().zip(self.deal(&all)).collect();
        let (count, mut loads) = (self.count as usize, BTreeMap::<u32, usize>::new());
        let wishes =
            names.zip(self.deal(sorted)).map(|(name, dealt)| of_tree.get(&*name).copied().unwrap_or(dealt));
        let mut place = |wish: u32| {
            let turns = (0..self.count).map(|step| (wish - 1 + step) % self.count + 1);
            let has_room =
                |shard: &u32| loads.get(shard).is_none_or(|&load| load < sorted.len().div_ceil(count));
            let owner = turns.into_iter().find(has_room).unwrap_or(wish);
            *loads.entry(owner).or_default() += 1;
            owner
        };
        wishes.map(&mut place).collect()
    }

    /// Whether the profile shows that `sources` are one list of several, as when each Python extension has its own
    /// ninja. Only the division of the whole profile balances such lists together.
    ///
    /// A list is a part if it has under 90% of the related measured time. Without a `tree` the list is expected to
    /// be whole, but may still lack some of what was measured, so the threshold is 50%.
    fn is_a_part(&self, sources: &[&str], tree: Option<&SourceTree>) -> bool {
        let folders: BTreeSet<_> = sources.iter().map(|source| top_folder(source)).collect();
        let on_disk: BTreeSet<_> = tree.iter().flat_map(|tree| &tree.files).collect();
        let is_related = |source: &&String| folders.contains(top_folder(source)) || on_disk.contains(source);
        let whole: u64 = self.measured.keys().filter(is_related).filter_map(|source| self.time(source)).sum();
        let tenths = if tree.is_some() { 9 } else { 5 };
        sources.iter().filter_map(|source| self.time(source)).sum::<u64>() * 10 < whole * tenths
    }

    /// The mean measured time of `source`, in milliseconds, over all its sets of flags.
    fn time(&self, source: &str) -> Option<u64> {
        Some(mean(self.measured.get(source)?.iter().map(|variant| variant.time.0)))
    }

    /// The shard of a source that the profile knows with exactly one set of flags.
    fn sole_owner(&self, source: &str) -> Option<u32> {
        match self.measured.get(source)?.as_slice() {
            [only] => Some(only.owner),
            _ => None,
        }
    }
}

fn mean(times: impl ExactSizeIterator<Item = u64>) -> u64 {
    let count = times.len().max(1) as u64;
    times.sum::<u64>() / count
}

fn extension(source: &str) -> &str {
    source.rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn top_folder(source: &str) -> &str {
    source.split_once('/').map_or("", |(folder, _)| folder)
}

#[cfg(test)]
mod tests {
    use jobserver_broker::model::{Phase, Record, Recording};

    use super::*;

    fn unit(source: &str) -> Unit {
        Unit { source: source.into(), ..Unit::default() }
    }

    fn owners(plan: &Split, sources: &[&str]) -> Vec<u32> {
        let listed = |source: &&str| ListedCompile {
            source: (*source).into(),
            project: "/p".into(),
            output: "/o".into(),
        };
        plan.owners(&sources.iter().map(listed).collect::<Vec<_>>().iter().collect::<Vec<_>>(), None)
    }

    fn plan(count: u32, seconds: &[(&str, u64)]) -> Split {
        let record = |&(source, seconds): &(&str, u64)| {
            let phase =
                Phase { tool: "cicc".into(), arch: None, length: Millis(seconds * 1000), kib: vec![1] };
            let recording = Recording { phases: vec![phase], cut_short: false };
            Record { unit: unit(source), source_size: 1, recording, cost: None, output: None }
        };
        Split::new(count, &seconds.iter().map(record).collect(), &Selection::default())
    }

    #[test]
    fn without_a_profile_each_shard_gets_its_share_of_every_kind_in_any_listing_order() {
        let names: Vec<_> = (0..16)
            .flat_map(|size| {
                [
                    format!("k/d{size:02}_causal.cu"),
                    format!("k/d{size:02}_plain.cu"),
                    format!("k/d{size:02}.cpp"),
                ]
            })
            .collect();
        let mut sources: Vec<_> = names.iter().map(String::as_str).collect();
        let forwards = owners(&plan(4, &[]), &sources);
        for (shard, kind) in (1..=4).flat_map(|shard| ["causal", "plain", "cpp"].map(|kind| (shard, kind))) {
            let share =
                sources.iter().zip(&forwards).filter(|(name, at)| name.contains(kind) && **at == shard);
            assert_eq!(share.count(), 4, "{kind} on shard {shard}");
        }
        sources.reverse();
        assert!(owners(&plan(4, &[]), &sources).iter().rev().eq(&forwards));
    }

    #[test]
    fn a_profile_balances_time_and_a_new_file_costs_what_its_like_does() {
        let plan =
            plan(2, &[("bwd_64.cu", 90), ("fwd_32.cu", 10), ("fwd_64.cu", 10), ("other/project.cu", 900)]);
        let sources = ["bwd_64.cu", "bwd_96.cu", "fwd_32.cu", "fwd_64.cu"];
        assert_eq!(plan.times(&sources).unwrap()[1], Millis(90_000));
        let owners = owners(&plan, &sources);
        assert!(owners[0] != owners[1] && owners[2] != owners[3], "{owners:?}");
    }

    #[test]
    fn several_short_lists_are_balanced_together() {
        let plan = plan(3, &[("a.cu", 60), ("b.cu", 60), ("c.cu", 60)]);
        let shards: BTreeSet<_> = ["a.cu", "b.cu", "c.cu"].map(|source| owners(&plan, &[source])[0]).into();
        assert_eq!(shards.len(), 3);
        assert_eq!(plan.owner(&unit("b.cu")), owners(&plan, &["b.cu"])[0]);
    }

    #[test]
    fn hashing_uses_every_shard_and_ignores_the_compilers_version() {
        let plan = plan(5, &[]);
        let units: Vec<_> = (0..100).map(|index| unit(&format!("f{index}.c"))).collect();
        assert!(units.iter().map(|unit| plan.owner(unit)).collect::<BTreeSet<_>>().into_iter().eq(1..=5));
        for unit in units {
            assert_eq!(
                plan.owner(&unit),
                plan.owner(&Unit { compiler: "gcc 15.1.0".into(), ..unit.clone() })
            );
        }
    }

    #[test]
    fn another_count_or_time_is_another_plan() {
        let digests = [plan(2, &[]), plan(3, &[]), plan(2, &[("a.cu", 1)]), plan(2, &[("a.cu", 2)])];
        assert_eq!(digests.iter().map(Split::digest).collect::<BTreeSet<_>>().len(), 4);
    }
}
