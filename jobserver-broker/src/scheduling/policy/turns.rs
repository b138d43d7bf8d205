//! Chooses among builds, above the order that `queue` gives the tasks of one build.
//!
//! A build's *share* is the part that it uses of the cores, or of the memory if that part is larger. The next
//! task comes from the build with the smallest share for its weight, which `nice` sets. Both the present share
//! and the recent one count: the present one spreads the cores evenly, and the recent one lets builds take
//! turns at what cannot be divided, such as one core. A build that has just begun has used nothing, and goes
//! first.
//!
//! No running task is paused or killed for a turn, and what one build cannot use goes to the next. But memory
//! comes free in small pieces, which a build with small tasks would take for ever. So when the build whose
//! turn it is has a task that does not fit, memory is reserved for that task. If the build has no working task
//! at all, the builds behind it start nothing until the task fits.
//!
//! With only one build, nothing here changes a decision.

use std::collections::BTreeMap;
use std::time::Duration;

use super::accounts::{Account, Accounts};
use crate::model::{BuildId, GroupId, Membership, Nice, TaskState};
use crate::scheduling::explanation::Reason;
use crate::scheduling::task::Task;
use crate::tuning::turns::*;

/// What the builds have recently used. Only the time in which another build waited is held against a build.
#[derive(Default)]
pub struct Turns {
    pub memberships: BTreeMap<GroupId, Membership>,
    /// Each build's share times the seconds for which it had that share. This and `contested_for` fade with
    /// every start, so "recently" means the same for quick tasks and for slow ones.
    usage: BTreeMap<BuildId, f32>,
    /// The seconds for which a build has waited beside another.
    contested_for: f32,
    /// The shares that have been held against their builds since `charged_at`.
    charges: BTreeMap<BuildId, f32>,
    charged_at: Duration,
    /// The build for which room is being made. It stays first until its task fits. Otherwise the others would
    /// get their turn back as their shares fell, and the memory would stay half empty.
    holder: Option<BuildId>,
}

/// The turns of one decision.
#[derive(Default)]
pub struct Round {
    /// Empty if there is only one build.
    builds: Vec<Contender>,
    /// The index in `builds` of each group's build.
    places: BTreeMap<GroupId, usize>,
    cores: u32,
    started: Vec<StartedTask>,
    /// A task has started since the queue was last sorted.
    is_order_stale: bool,
    /// The builds whose tasks have been tried, in order.
    tried: Vec<usize>,
    /// The build for which room was being made in the last decision.
    last_holder: Option<BuildId>,
    /// The build for which room is being made, and the groups that start nothing meanwhile.
    hold: Option<(usize, Vec<GroupId>)>,
}

struct Contender {
    id: BuildId,
    weight: f32,
    recent_share: f32,
    cores: u32,
    memory_share: f32,
    working: u32,
    waiting: u32,
    /// How many of the build's tasks have started in this decision.
    starts: u64,
}

struct StartedTask {
    group: GroupId,
    peak: f32,
    /// The task can be expected to end by itself. A server or a stalled task cannot.
    is_working: bool,
}

impl Turns {
    /// `commands` has the group of each command that uses a core but is no task.
    pub fn open_round<'t>(
        &mut self,
        now: Duration,
        accounts: &Accounts,
        tasks: impl Iterator<Item = &'t Task>,
        commands: &[GroupId],
    ) -> Round {
        self.charge(now);
        let mut round = Round { cores: accounts.list[0].cores, last_holder: self.holder, ..Round::default() };
        let spans_builds = |account: &&Account| {
            let mut builds = account.groups.iter().map(|&group| self.membership(group).build);
            builds.next().is_some_and(|first| builds.any(|other| other != first))
        };
        let shared: Vec<_> = accounts.list.iter().filter(spans_builds).collect();
        if shared.is_empty() {
            return round;
        }
        let mut places = BTreeMap::new();
        for &group in accounts.list[0].groups {
            let Membership { build: id, nice } = self.membership(group);
            let place = *places.entry(id).or_insert_with(|| {
                let recent_share = self.usage.get(&id).map_or(0.0, |usage| usage / self.contested_for);
                round.builds.push(Contender::new(id, nice, recent_share));
                round.builds.len() - 1
            });
            round.places.insert(group, place);
        }
        for task in tasks {
            let Some(build) = round.build_mut(task.group) else { continue };
            if task.used() > 0.0 {
                let around = shared.iter().filter(|account| account.covers(task.group));
                let budget = around.fold(f32::MAX, |least, account| account.budget.min(least));
                build.memory_share += task.used() / budget.max(task.used());
            }
            match task.state {
                TaskState::Waiting => build.waiting += 1,
                TaskState::Running | TaskState::Paused => round.count_started(task),
                TaskState::Dying => {}
            }
        }
        for &group in commands {
            round.build_mut(group).into_iter().for_each(|build| build.cores += 1);
        }
        round
    }

    /// `starts` is the scheduler's count of starts, of which the last `new_starts` are from this decision.
    pub fn close_round<'t>(
        &mut self,
        round: &Round,
        waiting: impl Iterator<Item = &'t mut Task>,
        starts: u64,
        new_starts: u64,
    ) {
        self.holder = round.hold.as_ref().map(|(place, _)| round.builds[*place].id);
        let waiters = round.builds.iter().filter(|build| build.waiting > 0).count();
        let keeps_another_waiting = |build: &&Contender| waiters > usize::from(build.waiting > 0);
        let charged = round.builds.iter().filter(keeps_another_waiting);
        self.charges = charged.map(|build| (build.id, build.share(round.cores))).collect();
        if new_starts == 0 {
            return;
        }
        self.fade((-(new_starts as f32) / (REMEMBERED_STARTS * round.cores as f32)).exp());
        // While a build has a working task, only its own starts overtake its waiting ones. Otherwise a narrow
        // build beside a wide one would soon be overdue, and stop the wide one.
        for task in waiting.take_while(|_| !round.builds.is_empty()) {
            if let Some(build) = round.build(task.group).filter(|build| build.working > 0) {
                task.deferred_at = starts.min(task.deferred_at + new_starts.saturating_sub(build.starts));
            }
        }
    }

    fn membership(&self, group: GroupId) -> Membership {
        let of_its_own = Membership { build: BuildId(group.0), nice: Nice::default() };
        self.memberships.get(&group).copied().unwrap_or(of_its_own)
    }

    fn charge(&mut self, now: Duration) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.charged_at, now)).as_secs_f32();
        if seconds > 0.0 && !self.charges.is_empty() {
            self.contested_for += seconds;
            for (&build, share) in &self.charges {
                *self.usage.entry(build).or_default() += share * seconds;
            }
        }
    }

    fn fade(&mut self, factor: f32) {
        self.contested_for *= factor;
        let least = FORGOTTEN_SHARE * self.contested_for.max(1.0);
        self.usage.retain(|build, usage| {
            *usage *= factor;
            *usage > least || self.charges.get(build).is_some_and(|&share| share > 0.0 && *usage > 0.0)
        });
    }
}

impl Contender {
    fn new(id: BuildId, nice: Nice, recent_share: f32) -> Self {
        let (cores, memory_share, working, waiting, starts) = Default::default();
        Self { id, weight: nice.weight(), recent_share, cores, memory_share, working, waiting, starts }
    }

    fn share(&self, all_cores: u32) -> f32 {
        self.memory_share.max(self.cores as f32 / all_cores as f32)
    }

    /// The build with the lowest value goes first. Positive floats sort as their bits do.
    fn turn(&self, all_cores: u32) -> u32 {
        let share = PRESENT_WEIGHT * self.share(all_cores) + (1.0 - PRESENT_WEIGHT) * self.recent_share;
        (share / self.weight).to_bits()
    }
}

impl Round {
    /// Brings the task to try next to `queue[at]`. Each task comes with its rank within its build. Returns
    /// `true` if another build's turn begins there, so that the refusals so far say nothing about the task.
    pub fn bring_forward<R: Ord + Copy>(&mut self, queue: &mut [(R, &mut Task)], at: usize) -> bool {
        if self.builds.is_empty() {
            return false;
        }
        // The caller sorts by rank alone before the first two tries, and may do so after a start.
        if std::mem::take(&mut self.is_order_stale) || at <= 1 {
            // A task that must run alone needs the memory of every build's queued lanes.
            let lanes_first = queue.iter().any(|(_, task)| task.runs_alone);
            queue[at..].sort_by_cached_key(|(rank, task)| {
                let turn = self
                    .build(task.group)
                    .map(|build| (self.last_holder != Some(build.id), build.turn(self.cores)));
                (!(lanes_first && task.attempt.is_lane), turn, *rank)
            });
        }
        let place = self.places.get(&queue[at].1.group);
        let newcomer =
            place.filter(|place| self.tried.len() < MOST_BUILDS_TRIED && !self.tried.contains(place));
        self.tried.extend(newcomer);
        newcomer.is_some()
    }

    /// Why the task must wait for another build, if it must.
    pub fn obstacle(&self, task: &Task) -> Option<Reason> {
        let (holder, groups) = self.hold.as_ref()?;
        let is_held = self.places.get(&task.group) != Some(holder) && groups.contains(&task.group);
        is_held.then_some(Reason::BehindOtherBuild)
    }

    /// Whether a build whose turn has yet to come could take the memory that the task waits for.
    pub fn has_rival(&self, task: &Task) -> bool {
        let own = self.places.get(&task.group);
        let is_to_come = |place: &usize| Some(place) != own && !self.tried.contains(place);
        self.tried.len() < MOST_BUILDS_TRIED
            && (0..self.builds.len()).filter(is_to_come).any(|place| self.builds[place].waiting > 0)
    }

    pub fn note_start(&mut self, task: &Task) {
        let Some(build) = self.build_mut(task.group) else { return };
        (build.waiting, build.starts) = (build.waiting.saturating_sub(1), build.starts + 1);
        self.count_started(task);
        self.is_order_stale = true;
        self.hold.take_if(|(holder, _)| self.places.get(&task.group) == Some(holder));
    }

    /// Holds the builds that are yet to be tried, if the refused task's build has no working task, and if the
    /// end of the others' working tasks would make room.
    pub fn note_refusal(&mut self, task: &Task, accounts: &Accounts) {
        let Some(&place) = self.places.get(&task.group) else { return };
        if self.hold.is_some() || self.builds[place].working > 0 {
            return;
        }
        let room = |account: &&Account| account.budget - account.peaks;
        let in_use = accounts.of(task.group).filter(|account| account.started > 0);
        let tightest = match task.reason {
            Reason::NoCore => in_use.min_by_key(|account| account.idle_cores()),
            Reason::NoMemory | Reason::GrowsTooFast => in_use.min_by(|a, b| room(a).total_cmp(&room(b))),
            _ => None,
        };
        let Some(account) = tightest else { return };
        let inside = || self.started.iter().filter(|other| account.covers(other.group));
        let lasting: f32 = inside().filter(|other| !other.is_working).map(|other| other.peak).sum();
        let would_fit = lasting == 0.0 || lasting + task.peak <= account.budget;
        if would_fit && inside().any(|other| other.is_working) {
            self.hold = Some((place, account.groups.to_vec()));
        }
    }

    fn count_started(&mut self, task: &Task) {
        let Some(build) = self.build_mut(task.group) else { return };
        let is_working = !task.attempt.stall.gave_up_cores;
        build.working += u32::from(is_working);
        if task.state == TaskState::Running {
            build.cores += task.cores_used() + task.attempt.extra_threads;
        }
        self.started.push(StartedTask { group: task.group, peak: task.peak.max(task.used()), is_working });
    }

    fn build(&self, group: GroupId) -> Option<&Contender> {
        self.builds.get(*self.places.get(&group)?)
    }

    fn build_mut(&mut self, group: GroupId) -> Option<&mut Contender> {
        self.builds.get_mut(*self.places.get(&group)?)
    }
}
