//! Turns the limits on each build into the scheduler's scopes.

use std::collections::{BTreeMap, HashMap};

use platform::memory::{LimitId, LimitReading, Limits, Placement};
use platform::process::ProcessId;

use super::builds::{Builds, OpenBuild};
use super::task::BrokerTask;
use crate::brokering::protocol::BuildSpec;
use crate::model::{BuildId, Bytes, Capacity, GroupId, Limit, Membership, Nice, Scope};
use crate::scheduling::Decision;
use crate::tuning::broker::FRAGILE_SHARE;

/// Stands for the memory of a build that has neither a budget nor a limit that can be read.
const UNLIMITED: Bytes = Bytes::gib(1 << 20);

/// Sorts tasks into groups, so that a compile obeys its own limits even where the build's other commands
/// are under others.
#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<GroupId, Group>,
    last_id: u64,
    /// For each build, the priority of the process that has made its latest request.
    priorities: BTreeMap<BuildId, Nice>,
    baselines: HashMap<LimitId, Baseline>,
}

struct Group {
    /// The packages of one build may each have a budget and a ceiling of their own.
    spec: BuildSpec,
    placement: Option<Placement>,
    limits: Limits,
}

/// What is remembered of one memory limit between readings.
struct Baseline {
    /// The memory that other programs used when the tasks were last sampled.
    others: Bytes,
    least_swap: Bytes,
}

/// The scopes of one decision, and what was learnt in making them.
pub struct Layout {
    pub scopes: Vec<Scope>,
    /// Each build's tightest limit, and its groups that have tasks.
    pub builds: BTreeMap<BuildId, (Limit, Vec<GroupId>)>,
    /// The limit with the least memory free. `None` if a build has a budget, since a budget overrides the
    /// limits.
    pub least_free: Option<(LimitId, Bytes)>,
    /// The groups that have no budget, and for which no limit can be read.
    pub unlimited: Vec<GroupId>,
    /// Whether any build wants to hear the reasons for decisions.
    pub wants_reasons: bool,
}

impl Layout {
    /// The smallest budget of any scope that one of `groups` is in.
    pub fn budget(&self, decision: &Decision, groups: &[GroupId]) -> Bytes {
        let scopes = self.scopes.iter().zip(&decision.budgets);
        let around = scopes.filter(|(scope, _)| scope.groups.iter().any(|group| groups.contains(group)));
        around.map(|(_, &budget)| budget).min().unwrap_or_default()
    }
}

impl Groups {
    pub fn find(&mut self, spec: &BuildSpec, pid: ProcessId) -> GroupId {
        self.note_priority(spec.id, pid);
        let placement = Placement::of(pid);
        if let Some((&id, _)) = self
            .groups
            .iter()
            .find(|(_, group)| has_same_limits(&group.spec, spec) && group.placement == placement)
        {
            return id;
        }
        self.last_id += 1;
        let limits = Limits::of(pid, placement.as_ref());
        self.groups.insert(GroupId(self.last_id), Group { spec: spec.clone(), placement, limits });
        GroupId(self.last_id)
    }

    /// Every request is looked at, since `nice` may stand below `ramjob run`, and `renice` may come at any time.
    pub fn note_priority(&mut self, build: BuildId, pid: ProcessId) {
        self.priorities.extend(pid.nice().map(|level| (build, Nice(level))));
    }

    pub fn nice(&self, build: BuildId) -> Nice {
        self.priorities.get(&build).copied().unwrap_or_default()
    }

    pub fn memberships(&self) -> BTreeMap<GroupId, Membership> {
        let membership = |build| Membership { build, nice: self.nice(build) };
        self.groups.iter().map(|(&id, group)| (id, membership(group.spec.id))).collect()
    }

    pub fn limits(&self, group: GroupId) -> &Limits {
        &self.groups[&group].limits
    }

    pub fn spec(&self, group: GroupId) -> &BuildSpec {
        &self.groups[&group].spec
    }

    pub fn forget(&mut self, build: BuildId) {
        self.groups.retain(|_, group| group.spec.id != build);
        self.priorities.remove(&build);
        if self.groups.is_empty() {
            self.baselines.clear();
        }
    }

    /// Reads every limit afresh, and makes the scopes. `just_sampled` says that the tasks' memory has just
    /// been read too.
    pub fn lay_out<'a>(
        &mut self,
        tasks: impl Iterator<Item = &'a BrokerTask>,
        builds: &Builds,
        just_sampled: bool,
    ) -> Layout {
        let mut active: BTreeMap<GroupId, (&OpenBuild, Bytes)> = BTreeMap::new();
        tasks.for_each(|task| {
            active.entry(task.group).or_insert((builds.of(task), Bytes::ZERO)).1 += task.attempt.used
        });
        let spec = |group: &GroupId| &self.groups[group].spec;
        let mut readings: BTreeMap<LimitId, (LimitReading, Vec<GroupId>)> = BTreeMap::new();
        for &group in active.keys() {
            for reading in self.limits(group).read().filter(|reading| reading.limit.size > Bytes::ZERO) {
                readings.entry(reading.id.clone()).or_insert((reading, Vec::new())).1.push(group);
            }
        }
        let is_polled = |reading: &LimitReading| reading.limit.origin.is_polled();
        let free = readings
            .values()
            .filter(|(reading, _)| !is_polled(reading))
            .map(|(reading, _)| (reading.id.clone(), reading.available()));
        let least_free = free
            .min_by_key(|&(_, free)| free)
            .filter(|_| active.keys().all(|group| spec(group).budget.is_none()));

        let mut measured = Vec::new();
        for (id, (reading, groups)) in readings {
            let is_fragile =
                |group: &GroupId| active[group].0.stops_on_oom || self.limits(*group).oom_group().is_some();
            let has_no_slack = is_polled(&reading) || reading.is_hard() || groups.iter().any(is_fragile);
            let share = if has_no_slack { FRAGILE_SHARE } else { 1.0 };
            let others = reading.used - groups.iter().map(|group| active[group].1).sum();
            let baseline = self.baselines.entry(id).or_insert(Baseline { others, least_swap: reading.swap });
            let size = if is_polled(&reading) {
                reading.available()
            } else {
                baseline.capacity(&reading, others, just_sampled)
            };
            // A budget overrides even the kernel's limits.
            if groups.iter().any(|group| spec(group).budget.is_none()) {
                measured.push((size.scaled(share), reading.limit, groups));
            }
        }

        // Builds that run at once share the largest of their budgets and core counts, rather than adding them
        // up.
        let all: Vec<_> = active.keys().copied().collect();
        let budgets = all.iter().filter_map(|group| Some(spec(group).budget.as_ref()?.size));
        let mut unlimited = all.clone();
        unlimited.retain(|group| {
            spec(group).budget.is_none() && !measured.iter().any(|(.., groups)| groups.contains(group))
        });
        let sizes = measured.iter().map(|(size, ..)| *size).chain(unlimited.first().map(|_| UNLIMITED));
        let memory = budgets.chain(sizes).max().unwrap_or_default();
        let cores = all.iter().map(|group| spec(group).cores).max().unwrap_or(1).max(1);
        let scope = |groups: &[GroupId], capacity| Scope { groups: groups.to_vec(), capacity };
        let mut scopes = vec![scope(&all, Capacity::Memory(memory)), scope(&all, Capacity::Cores(cores))];
        scopes.extend(measured.iter().map(|(size, _, groups)| scope(groups, Capacity::Memory(*size))));

        let mut builds = BTreeMap::new();
        for group in &all {
            let (own, budget) = (spec(group), spec(group).budget.as_ref());
            let groups: Vec<_> =
                all.iter().copied().filter(|other| has_same_limits(spec(other), own)).collect();
            scopes.extend(
                budget
                    .filter(|limit| limit.size < memory)
                    .map(|limit| scope(&groups, Capacity::Memory(limit.size))),
            );
            scopes.extend((own.width() < cores).then(|| scope(&groups, Capacity::Cores(own.width()))));
            let tightest =
                measured.iter().filter(|(.., groups)| groups.contains(group)).min_by_key(|(size, ..)| *size);
            let groups: Vec<_> = all.iter().copied().filter(|other| spec(other).id == own.id).collect();
            builds.extend(
                budget.or(tightest.map(|(_, limit, _)| limit)).map(|limit| (own.id, (limit.clone(), groups))),
            );
        }
        Layout {
            scopes,
            builds,
            least_free,
            unlimited,
            wants_reasons: all.iter().any(|group| spec(group).wants_reasons),
        }
    }
}

fn has_same_limits(one: &BuildSpec, other: &BuildSpec) -> bool {
    (one.id, one.cores, &one.ceiling, &one.budget) == (other.id, other.cores, &other.ceiling, &other.budget)
}

impl Baseline {
    /// The memory that the tasks under this limit can use together.
    fn capacity(&mut self, reading: &LimitReading, others: Bytes, just_sampled: bool) -> Bytes {
        if just_sampled {
            self.others = others;
        }
        self.least_swap = self.least_swap.min(reading.swap);
        // Between samples, memory that a task has freed looks as if another program had freed it, so `others`
        // is lowered only after a fresh sample. Memory that has gone to swap will be paged in again, so it
        // does not count as free either.
        reading.limit.size - self.others.max(others) - (reading.swap - self.least_swap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LimitOrigin;

    fn gib(baseline: &mut Baseline, others: u64, swap: u64, just_sampled: bool) -> u64 {
        let limit = Limit { size: Bytes::gib(16), origin: LimitOrigin::Machine };
        let reading = LimitReading { id: LimitId::Machine, limit, used: Bytes::ZERO, swap: Bytes::gib(swap) };
        baseline.capacity(&reading, Bytes::gib(others), just_sampled).0 >> 30
    }

    #[test]
    fn capacity_shrinks_at_once_but_grows_only_with_a_fresh_sample() {
        let baseline = &mut Baseline { others: Bytes::gib(2), least_swap: Bytes::ZERO };
        assert_eq!(
            [gib(baseline, 6, 0, false), gib(baseline, 1, 0, false), gib(baseline, 1, 0, true)],
            [10, 14, 15]
        );
    }

    #[test]
    fn new_swap_lowers_the_capacity_and_old_swap_does_not() {
        let baseline = &mut Baseline { others: Bytes::ZERO, least_swap: Bytes::gib(5) };
        assert_eq!([gib(baseline, 0, 5, true), gib(baseline, 0, 8, true)], [16, 13]);
    }
}
