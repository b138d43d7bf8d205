//! Several builds that are reported as one, such as all shards of a wheel.
//!
//! The builds may have run on different machines, so nothing here compares their clocks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jobserver_broker::model::Millis;

use super::build::{BuildStatus, LoggedBuild};
use super::gate::{GateResult, Thresholds, Verdict};
use super::part::BuildPart;
use super::task::LoggedTask;
use super::totals::Totals;
use super::usage::Usage;
use crate::console::{count, plain, some};
use crate::report::compare::Comparison;

pub struct BuildSet {
    /// `--label`, or else the builds' own labels.
    pub label: String,
    /// The shards in order, then an assembly, and then the other builds in the order given. There is at least one.
    pub members: Vec<SetMember>,
    /// The names of the builds whose logs were given more than once. Each is a member once.
    given_twice: BTreeSet<String>,
}

pub struct SetMember {
    /// Tells the build from the others, as in `shard 2/4`. It is safe to print.
    pub name: String,
    pub build: LoggedBuild,
    pub usage: Usage,
    pub totals: Totals,
    pub gate: GateResult,
}

impl BuildSet {
    /// `builds` must not be empty, and must all have the same baseline.
    pub fn new(mut builds: Vec<(LoggedBuild, Usage)>, label: Option<String>, thresholds: Thresholds) -> Self {
        builds.sort_by_key(|(build, _)| build.part);
        let (mut seen, mut given_twice) = (BTreeSet::new(), BTreeSet::new());
        builds.retain(|(build, _)| {
            let header = &build.header;
            // Two containers that start alike may give their builds the same id.
            let is_new =
                seen.insert((header.build, header.unix_time, header.label.clone(), build.part, build.now));
            given_twice.extend((!is_new).then(|| name_of(build)));
            is_new
        });
        let mut namesakes = BTreeMap::<_, usize>::new();
        builds.iter().for_each(|(build, _)| *namesakes.entry(name_of(build)).or_default() += 1);
        let labels: BTreeSet<_> = builds.iter().map(|(build, _)| &build.header.label).collect();
        let label = label.unwrap_or_else(|| some(labels));
        let member = |(build, usage)| {
            let mut name = name_of(&build);
            if namesakes[&name] > 1 {
                name += &format!(" ({})", build.header.build);
            }
            SetMember { name, totals: Totals::of(&build), gate: gate_of(&build, thresholds), build, usage }
        };
        Self { label, members: builds.into_iter().map(member).collect(), given_twice }
    }

    pub fn builds(&self) -> Vec<&LoggedBuild> {
        self.members.iter().map(|member| &member.build).collect()
    }

    /// All builds as one, against their baseline.
    pub fn comparison(&self) -> Comparison {
        Comparison::new(&self.builds(), self.members[0].build.baseline.clone())
    }

    pub fn has_shards(&self) -> bool {
        self.shards().next().is_some()
    }

    /// The index of the slowest shard, or of the slowest build if there are no shards.
    pub fn slowest(&self) -> usize {
        let rank =
            |&at: &usize| (self.members[at].build.part.is_shard(), self.members[at].build.now, Reverse(at));
        (0..self.members.len()).max_by_key(rank).unwrap_or(0)
    }

    /// The time of all builds, one after another.
    pub fn machine_time(&self) -> Millis {
        Millis(self.members.iter().fold(0, |sum, member| sum.saturating_add(member.build.now.0)))
    }

    /// The index of the build with the highest peak.
    pub fn fullest(&self) -> usize {
        (0..self.members.len()).max_by_key(|&at| (self.members[at].totals.peak, Reverse(at))).unwrap_or(0)
    }

    pub fn sum(&self, figure: impl Fn(&Totals) -> usize) -> usize {
        self.members.iter().fold(0, |sum, member| sum.saturating_add(figure(&member.totals)))
    }

    /// The status of the build that did worst.
    pub fn status(&self) -> BuildStatus {
        let statuses = self.members.iter().map(|member| member.build.status);
        let success = |status: &BuildStatus| match status {
            BuildStatus::Ended(Some(0)) => 3,
            BuildStatus::Ended(None) => 2,
            BuildStatus::Running => 1,
            BuildStatus::CutShort | BuildStatus::Ended(Some(_)) => 0,
        };
        statuses.min_by_key(success).unwrap_or(BuildStatus::CutShort)
    }

    /// The `most` tasks of all builds that rank highest. `top` gives those of one build. Every shard runs the same
    /// other commands, such as a `setup.py`, so each of those is listed only once.
    pub fn top_tasks<Rank: Ord>(
        &self,
        most: usize,
        top: fn(&LoggedBuild, usize) -> Vec<&LoggedTask>,
        rank: impl Fn(&LoggedBuild, &LoggedTask) -> Rank,
    ) -> Vec<(&SetMember, &LoggedTask)> {
        let mut tasks = Vec::new();
        for member in &self.members {
            tasks.extend(top(&member.build, most).into_iter().map(|task| (member, task)));
        }
        tasks.sort_by_key(|&(member, task)| Reverse(rank(&member.build, task)));
        let mut commands = BTreeSet::new();
        tasks.retain(|&(member, task)| {
            member.build.part == BuildPart::Whole
                || !task.unit.is_command()
                || commands.insert(&task.unit.source)
        });
        tasks.truncate(most);
        tasks
    }

    /// How many members each shard has, by its count and then its index.
    fn copies(&self) -> BTreeMap<u32, BTreeMap<u32, usize>> {
        let mut copies = BTreeMap::<_, BTreeMap<_, _>>::new();
        self.shards()
            .for_each(|(index, count)| *copies.entry(count).or_default().entry(index).or_default() += 1);
        copies
    }

    fn shards(&self) -> impl Iterator<Item = (u32, u32)> {
        self.members.iter().filter_map(|member| member.build.part.shard())
    }

    /// Each as `M/N`.
    pub fn missing_shards(&self) -> Vec<String> {
        let missing = |(count, present): (u32, BTreeMap<u32, usize>)| {
            (1..=count)
                .filter(move |index| !present.contains_key(index))
                .map(move |index| format!("{index}/{count}"))
        };
        self.copies().into_iter().flat_map(missing).collect()
    }

    /// The shards that ran more than once, each as `M/N`.
    pub fn repeated_shards(&self) -> Vec<String> {
        let repeated = |(count, present): (u32, BTreeMap<u32, usize>)| {
            present
                .into_iter()
                .filter(|&(_, runs)| runs > 1)
                .map(move |(index, _)| format!("{index}/{count}"))
        };
        self.copies().into_iter().flat_map(repeated).collect()
    }

    /// What is wrong with the choice of builds, each with its verdict for the gate.
    pub fn faults(&self) -> Vec<(Verdict, String)> {
        let counts: Vec<_> = self.copies().keys().map(ToString::to_string).collect();
        let faults = [
            (Verdict::Fail, "there is no log of shard", self.missing_shards()),
            (
                Verdict::Warn,
                "the shards disagree on their count:",
                if counts.len() > 1 { counts } else { Vec::new() },
            ),
            (Verdict::Warn, "the figures include more than one run of shard", self.repeated_shards()),
            (
                Verdict::Pass,
                "counted once, although given again:",
                self.given_twice.iter().cloned().collect(),
            ),
        ];
        let present = faults.into_iter().filter(|(.., names)| !names.is_empty());
        present.map(|(verdict, words, names)| (verdict, format!("{words} {}", some(names)))).collect()
    }

    /// The gate for all builds together, which has the worst verdict of theirs and of [`Self::faults`].
    pub fn gate(&self) -> GateResult {
        let (verdict, mut reason) = self.worst_verdict();
        let unjudged = self.members.iter().map(|member| member.gate.unjudged).sum();
        if unjudged > 0 {
            reason += &format!("; {} could not be judged", count(unjudged, "file"));
        }
        let files = self.members.iter().flat_map(|member| member.gate.files.clone()).collect();
        GateResult { verdict, reason: format!("{}: {reason}", plain(&self.label)), files, unjudged }
    }

    fn worst_verdict(&self) -> (Verdict, String) {
        for (verdict, words) in [(Verdict::Fail, "it failed for"), (Verdict::Warn, "there is a warning for")]
        {
            let faults = self.faults().into_iter().filter(|fault| fault.0 == verdict);
            let mut reasons: Vec<_> = faults.map(|(_, text)| text).collect();
            let members = self.members.iter().filter(|member| member.gate.verdict == verdict);
            let names = some(members.map(|member| &member.name));
            reasons.extend((!names.is_empty()).then(|| format!("{words} {names}")));
            if !reasons.is_empty() {
                return (verdict, reasons.join("; "));
            }
        }
        (Verdict::Pass, format!("{} passed", count(self.members.len(), "build")))
    }
}

fn name_of(build: &LoggedBuild) -> String {
    build.part.name().unwrap_or_else(|| plain(&build.header.label))
}

/// A shard or an assembly that has not succeeded fails the gate too, since the job that collects the logs has no
/// other way to see that.
fn gate_of(build: &LoggedBuild, thresholds: Thresholds) -> GateResult {
    let mut gate = GateResult::on(build, thresholds);
    if let Some(name) = build.part.name() {
        if build.status != BuildStatus::Ended(Some(0)) {
            (gate.verdict, gate.reason) = (Verdict::Fail, format!("did not succeed ({})", build.status));
        }
        gate.reason = format!("{name}: {}", gate.reason);
    }
    gate
}
