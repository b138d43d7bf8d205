//! Chooses which waiting tasks start, and on how many threads.
//!
//! Tasks are tried in the order of `queue`. A task starts if a core is idle, if it could be paused in time,
//! and if its whole forecast fits beside those of the started tasks. A later task may overtake a refused one.
//! Once a task has been overtaken often, memory is reserved for it, and in the end no other task starts
//! before it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::accounts::Accounts;
use super::queue::{self, Rank, Tier};
use super::stall;
use super::turns::Round;
use super::unwatched::{ServedTasks, UnwatchedLoad};
use crate::model::{GroupId, Route, TaskId, TaskState, Threads};
use crate::scheduling::decision::Action;
use crate::scheduling::explanation::Reason;
use crate::scheduling::forecast::Drifts;
use crate::scheduling::reaction::Reaction;
use crate::scheduling::task::Task;
use crate::tuning::admission::*;
use crate::tuning::lanes::{QUEUED_PER_CORE, QUEUED_SHARE};
use crate::tuning::similarity::ALIKE;

pub struct Admission<'a, 'r> {
    pub now: Duration,
    pub accounts: &'a mut Accounts<'r>,
    pub reaction: &'a Reaction,
    pub drifts: &'a Drifts,
    pub served: ServedTasks,
    pub round: &'a mut Round,
    pub actions: &'a mut Vec<Action>,
    /// How many tasks have been started so far.
    pub starts: u64,
    pub last_arrival: Duration,
    /// True from the first arrival at an empty scheduler until a task finishes.
    pub opening: bool,
    /// The started tasks, until their forecasts have been added to the timelines. That is put off, since many
    /// decisions never need the timelines.
    pub unprojected: &'a [&'a mut Task],
}

#[derive(Default)]
pub struct Admitted {
    pub tasks: Vec<TaskId>,
    /// `true` if a task is held only to see which other tasks arrive.
    pub awaits_arrivals: bool,
}

impl Admission<'_, '_> {
    pub fn admit(&mut self, waiting: &mut BTreeMap<TaskId, Box<Task>>) -> Admitted {
        let (mut admitted, started) = (Admitted::default(), self.unprojected);
        for task in waiting.values_mut().filter(|task| {
            task.takes_cores_unasked() && !task.gpu.is_barred && task.route != Route::Unwatched
        }) {
            task.reason = self.start_without_a_core(task);
            admitted.tasks.extend(task.reason.lets_run().then_some(task.id));
        }
        let is_queued = |task: &Task| !task.gpu.is_barred && task.state == TaskState::Waiting;
        if !waiting.values().any(|task| is_queued(task)) || !self.accounts.has_idle_core() {
            return admitted;
        }
        let without_cores = admitted.tasks.len();
        let patience = MOST_OVERTAKEN + 2 * waiting.len() as u64;
        if admitted.tasks.is_empty() && !started.is_empty() && started.iter().all(|task| task.is_blocked()) {
            admitted.tasks.extend(self.start_despite_memory(waiting, patience));
            return admitted;
        }
        if started.iter().any(|task| task.runs_alone) {
            waiting.values_mut().for_each(|task| task.reason = Reason::BehindLoneTask);
            return admitted;
        }
        let mut closed = self.closed_for_paused(started, patience);
        let mut unwatched = UnwatchedLoad::new(self.served);
        started.iter().for_each(|task| unwatched.count(task));

        // A task that must run alone needs the memory of the queued lanes too, so those lanes run first.
        let lanes_first = waiting.values().any(|task| task.runs_alone);
        let rank = |task: &Task| self.rank(task, patience).promoted_if(lanes_first && task.attempt.is_lane);
        let unbarred = waiting.values_mut().filter(|task| is_queued(task));
        let mut queue: Vec<_> = unbarred.map(|task| (rank(task), &mut **task)).collect();
        // Most often the first task takes the only idle core, and the order of the rest never matters.
        queue.select_nth_unstable_by_key(0, |(rank, _)| *rank);
        let (mut refused, mut smallest_refused) = (0, f32::INFINITY);
        for at in 0..queue.len() {
            if at == 1 {
                queue[1..].sort_unstable_by_key(|(rank, _)| *rank);
            }
            if self.round.bring_forward(&mut queue, at) {
                (refused, smallest_refused) = (0, f32::INFINITY);
            }
            let left = (queue.len() + without_cores - admitted.tasks.len()) as u32;
            let (Rank { tier, .. }, task) = &mut queue[at];
            let peak = task.guide().map_or(f32::INFINITY, |guide| guide.shape.peak);
            let hopeless = refused >= MOST_REFUSED
                && peak >= CLEARLY_SMALLER * smallest_refused
                && self.accounts.is_in_use(task.group);
            let is_closed = closed.contains(&task.group);
            let obstacle =
                hopeless.then_some(Reason::NoMemory).or(is_closed.then_some(Reason::BehindOverdue));
            let obstacle = obstacle.or_else(|| self.round.obstacle(task));
            if let Some(reason) = obstacle.or_else(|| self.lack_of_place(task, peak)) {
                task.reason = reason;
                if *tier == Tier::Overdue {
                    self.close(task, &mut closed);
                }
                continue;
            }
            let threads = self.threads(task, left);
            task.reason = match () {
                () if self.awaits_arrivals(task, &threads) => Reason::AwaitsArrivals,
                () if !unwatched.allows(task, self.accounts) => Reason::BehindUnwatched,
                () => self.try_to_start(task, threads),
            };
            let yields =
                |other: &&mut Task| other.state == TaskState::Running && stall::yields_its_turn(other, task);
            if matches!(task.reason, Reason::NoMemory | Reason::GrowsTooFast)
                && admitted.tasks.is_empty()
                && !started.is_empty()
                && started.iter().all(yields)
            {
                task.reason = self.start_in_free_memory(task);
            }
            if task.reason == Reason::AwaitsArrivals {
                admitted.awaits_arrivals = true;
            } else if task.reason.lets_run() {
                unwatched.count(task);
                admitted.tasks.push(task.id);
                if task.runs_alone || !self.accounts.has_idle_core() {
                    break;
                }
                if *tier == Tier::UnlikeAnyStarted {
                    // A task of this kind has started now, so similar tasks lose their early place in the
                    // queue.
                    let features = task.features.clone();
                    for (rank, task) in
                        queue[at + 1..].iter_mut().filter(|(rank, _)| rank.tier == Tier::UnlikeAnyStarted)
                    {
                        task.best_match.notice(&task.features, &features);
                        *rank = self.rank(task, patience);
                    }
                    queue[at + 1..].sort_by_key(|(rank, _)| *rank);
                }
            } else {
                self.round.note_refusal(task, self.accounts);
                if *tier == Tier::Overdue {
                    self.close(task, &mut closed);
                } else if refused == 0 && (self.deserves_reservation(task) || self.round.has_rival(task)) {
                    self.project_started();
                    self.accounts.reserve(task, RESERVATION_LEEWAY, RESERVATION_STRIDE);
                }
                (refused, smallest_refused) = (refused + 1, smallest_refused.min(peak));
            }
        }
        admitted
    }

    /// Tries to start a task that never waits for a core. If the task must not wait on a guess and has no
    /// record, its forecast is ignored, and it starts whenever it could be paused in time.
    fn start_without_a_core(&mut self, task: &mut Task) -> Reason {
        task.enter(self.now, TaskState::Waiting);
        let may_wait = task.has_a_record()
            || task.attempt.is_lane
            || (task.is_unkillable() && task.may_wait_on_a_guess());
        let reason = match may_wait {
            true if task.is_unkillable()
                && self.accounts.of(task.group).any(|account| account.behind_unkillable) =>
            {
                Reason::BehindUnkillable
            }
            true => self.try_to_start(task, self.threads(task, u32::MAX)),
            false if !self.accounts.can_stop(task, self.reaction.sharpest) => Reason::GrowsTooFast,
            false => {
                task.use_threads(1);
                task.forecast(self.accounts.prior(task.group), self.drifts.of(task.group, None));
                self.start(task, self.reaction.sharpest);
                Reason::Fits
            }
        };
        self.accounts.of_mut(task.group).for_each(|account| account.busy += u32::from(reason.lets_run()));
        reason
    }

    /// Starts a task whose forecast does not fit, because no running task makes progress. The task stays held
    /// if its own recorded peak is more than the memory that is really free.
    fn start_in_free_memory(&mut self, task: &mut Task) -> Reason {
        let known_peak = task
            .guide()
            .filter(|_| task.history.is_some() || task.has_lower_bound())
            .map_or(0.0, |guide| guide.shape.peak);
        let is_free = self.accounts.of(task.group).all(|account| account.excess(known_peak) <= 0.0);
        if !is_free || task.runs_alone || self.accounts.yields {
            return Reason::NoMemory;
        }
        self.start(task, self.reaction.sharpest);
        Reason::OthersAreStalled
    }

    /// Starts the first task for which there is a core, whatever memory it needs, since every started task
    /// may be waiting for that one.
    fn start_despite_memory(
        &mut self,
        waiting: &mut BTreeMap<TaskId, Box<Task>>,
        patience: u64,
    ) -> Option<TaskId> {
        let with_a_core = waiting
            .values_mut()
            .filter(|task| !task.gpu.is_barred && self.accounts.idle_cores(task.group) > 0);
        let task = with_a_core.min_by_key(|task| self.rank(task, patience))?;
        task.use_threads(1);
        task.forecast(self.accounts.prior(task.group), self.drifts.of(task.group, task.history.as_ref()));
        task.reason = Reason::OthersAreStalled;
        self.start(task, self.reaction.sharpest);
        Some(task.id)
    }

    /// The groups in which no task may start, because too many tasks are paused or one has been paused for
    /// too long.
    fn closed_for_paused(&self, started: &[&mut Task], patience: u64) -> Vec<GroupId> {
        let mut closed = Vec::new();
        for (count, task) in started.iter().filter(|task| task.state == TaskState::Paused).enumerate() {
            let most = MOST_PAUSED.max(self.accounts.cores(task.group) as usize / 4);
            if count >= most || self.starts - task.deferred_at > patience {
                self.close(task, &mut closed);
            }
        }
        closed
    }

    /// Adds the started tasks' whole forecasts to the timelines. A paused task's forecast begins when it can
    /// be resumed.
    fn project_started(&mut self) {
        let started = std::mem::take(&mut self.unprojected);
        let in_state = |state| started.iter().filter(move |task| task.state == state);
        for task in in_state(TaskState::Running) {
            let rise = self.accounts.rise(task.curve.whole(), task.used());
            self.accounts.expect(task, &rise);
        }
        let stride = in_state(TaskState::Paused).count().clamp(RESERVATION_STRIDE, 10 * RESERVATION_STRIDE);
        in_state(TaskState::Paused).for_each(|task| self.accounts.reserve(task, PAUSED_LEEWAY, stride));
    }

    /// Whether the task has been overtaken so often that enough memory is unlikely to come free by chance,
    /// or is on a chain that cannot wait for that.
    fn deserves_reservation(&self, task: &Task) -> bool {
        self.starts - task.deferred_at >= RESERVE_AFTER * u64::from(self.accounts.cores(task.group))
            || queue::is_critical(task)
    }

    /// Keeps every group that shares a scope with the task from starting more.
    fn close(&self, task: &Task, closed: &mut Vec<GroupId>) {
        if !closed.contains(&task.group) {
            closed.extend(self.accounts.of(task.group).flat_map(|account| account.groups));
        }
    }

    fn rank(&self, task: &Task, patience: u64) -> Rank {
        Rank::of(task, self.starts - task.deferred_at > patience, self.accounts.prior(task.group).share)
    }

    /// Why the task cannot be tried at all, or `None` if it can. A paused task's core is lent only to a small
    /// task, since a large one would soon be paused too.
    fn lack_of_place(&self, task: &Task, peak: f32) -> Option<Reason> {
        self.accounts.of(task.group).find_map(|account| {
            let is_small =
                task.is_well_guided() && peak <= SMALL_TASK * account.budget / account.cores as f32;
            if account.idle_cores() == 0 || (account.started - account.coreless >= account.cores && !is_small)
            {
                return Some(Reason::NoCore);
            }
            if account.idle_cores() <= task.standing.cores_to_leave {
                return Some(Reason::BehindChain);
            }
            let has_enough_lanes = account.queued_lanes >= QUEUED_PER_CORE * account.cores
                || account.used_by_queued_lanes > QUEUED_SHARE * account.budget;
            if has_enough_lanes && task.lanes_wanted() > 1 && !task.attempt.is_lane {
                return Some(Reason::BehindLanes);
            }
            (account.behind_unkillable && task.is_unkillable()).then_some(Reason::BehindUnkillable)
        })
    }

    /// The thread counts that the task may have, when `left` tasks wait, itself included.
    fn threads(&self, task: &Task, left: u32) -> RangeInclusive<u32> {
        let archs = task.unit.most_threads();
        match task.threads {
            _ if task.runs_alone || task.can_pause_steps || task.attempt.is_lane => 1..=1,
            Threads::Exactly(count) => count.clamp(1, archs)..=count.clamp(1, archs),
            Threads::UpTo(_) if task.kills > 0 || task.route != Route::Shim => 1..=1,
            Threads::UpTo(count) => {
                let free = self
                    .accounts
                    .of(task.group)
                    .fold(f32::MAX, |least, account| least.min(account.budget - account.used));
                let affordable = if task.guide().is_some() { archs } else { (free / UNKNOWN_ARCH) as u32 };
                1..=(self.accounts.idle_cores(task.group) / left).min(count).min(affordable).clamp(1, archs)
            }
        }
    }

    /// Whether the task should wait to see which other tasks arrive, before it takes idle cores as threads,
    /// or takes a core that a heavier file or a new kind of file could use. Only slow tasks wait, so the
    /// delay is negligible. A task whose chain leads the queue leaves cores only to longer chains.
    fn awaits_arrivals(&self, task: &Task, threads: &RangeInclusive<u32>) -> bool {
        let unproven = task.guide().is_none_or(|guide| guide.shape.recording.cut_short);
        let awaits_example =
            unproven && task.best_match.nearest_started >= ALIKE && task.unit.is_always_slow();
        let long = task
            .history
            .as_ref()
            .is_some_and(|guide| guide.shape.length > LONGEST_ARRIVAL_WAIT.as_secs_f32() / 2.0);
        let crowding = self.opening
            && long
            && task.standing.lead == 0.0
            && self
                .accounts
                .of(task.group)
                .any(|account| account.busy as f32 >= EAGER_CORES * account.cores as f32);
        (threads.start() < threads.end() || awaits_example || crowding)
            && !task.attempt.is_lane
            && self.now < (self.last_arrival + ARRIVAL_GAP).min(task.arrived + LONGEST_ARRIVAL_WAIT)
    }

    /// Starts the task on as many threads as fit.
    fn try_to_start(&mut self, task: &mut Task, threads: RangeInclusive<u32>) -> Reason {
        let (least, archs, mut reason) = (*threads.start(), task.unit.most_threads(), Reason::NoMemory);
        // Four architectures take two rounds on two threads or on three, so the third thread would only cost
        // memory.
        let is_useful = |&count: &u32| count == least || archs.div_ceil(count - 1) > archs.div_ceil(count);
        for count in threads.rev().filter(is_useful) {
            task.use_threads(count);
            task.forecast(self.accounts.prior(task.group), self.drifts.of(task.group, task.history.as_ref()));
            if count == least || task.need() <= self.accounts.budget(task.group) {
                reason = self.start_if_it_fits(task);
            }
            if reason.lets_run() {
                break;
            }
        }
        reason
    }

    fn start_if_it_fits(&mut self, task: &mut Task) -> Reason {
        let overrun = if task.guided { task.overrun(self.reaction) } else { self.reaction.sharpest };
        match task.runs_alone {
            true if self.accounts.list[0].started > 0 => return Reason::NoMemory,
            false if !self.accounts.has_cores(task) => return Reason::NoCore,
            false if !self.accounts.can_stop(task, overrun) => return Reason::GrowsTooFast,
            _ => {}
        }
        let course = self.accounts.rise(task.course(), task.used());
        if task.route != Route::Unwatched && !self.accounts.is_ample(task.peak) {
            self.project_started();
            if !self.accounts.course_fits(task, &course, START_LEEWAY) {
                return Reason::NoMemory;
            }
        }
        self.accounts.expect(task, &course);
        self.start(task, overrun);
        Reason::Fits
    }

    fn start(&mut self, task: &mut Task, overrun: f32) {
        self.accounts.run(task, overrun);
        for account in self.accounts.of_mut(task.group) {
            account.started += 1;
            account.peaks += task.peak;
        }
        task.enter(self.now, TaskState::Running);
        self.round.note_start(task);
        if !task.attempt.is_lane {
            task.attempt.granted_lanes = task.lanes_wanted();
        }
        let threads = task.attempt.threads.max(task.attempt.granted_lanes);
        self.actions.push(Action::Start { task: task.id, threads });
    }
}
