//! The scheduler's tasks, and the order of work in one decision.

mod lanes;
mod observation;
mod retries;
mod step_shims;

use std::collections::BTreeMap;
use std::time::Duration;

use self::lanes::SplitTask;
pub use self::observation::Observation;
use super::decision::{Decision, Recordings};
use super::explanation::{Explanation, Reason};
use super::forecast::{BestMatch, Drifts, Example, Examples, Features, Shape};
use super::gpu::{GpuPlanner, GpuStanding};
use super::policy::{
    Accounts, Admission, Pacing, ServedTasks, TrendTracker, Turns, line_up, sampling, stall,
};
use super::reaction::Reaction;
use super::task::Task;
use crate::model::{
    Binding, Bytes, Capacity, CommandChain, GpuUse, GroupId, Membership, Outcome, Recording, Scope, TaskId,
    TaskRequest, TaskState, Threads, UnitKind,
};
use crate::tuning::admission::ARRIVAL_GAP;
use crate::tuning::reaction::LONGEST_INTERVAL;
use crate::tuning::similarity::{BRIEF, BRIEF_STRIDE};

/// Every `now` that the methods take is the time since one fixed moment, and never goes back.
#[derive(Default)]
pub struct Scheduler {
    waiting: BTreeMap<TaskId, Box<Task>>,
    started: BTreeMap<TaskId, Box<Task>>,
    /// The tasks that are split into lanes.
    splits: BTreeMap<TaskId, SplitTask>,
    /// The lanes that have no step just now.
    resting: BTreeMap<TaskId, Box<Task>>,
    lanes_opened: u64,
    finished: Examples,
    drifts: Drifts,
    served: ServedTasks,
    reaction: Reaction,
    arrivals: u64,
    last_arrival: Duration,
    /// The features of the task that arrived last.
    last_features: Option<Features>,
    /// True from the first arrival at an empty scheduler until a task finishes.
    opening: bool,
    starts: u64,
    /// One for each account.
    trackers: Vec<TrendTracker>,
    /// `true` if a sample has come since the last decision.
    sampled: bool,
    yields: bool,
    follows: bool,
    /// The group of each command that has a core, but is no task.
    other_commands: Vec<GroupId>,
    other_commands_wait: bool,
    /// The chains of the commands outside the queue that want a core now, or are about to.
    awaited: Vec<(GroupId, CommandChain)>,
    /// The groups in which waiting out a stall has ended in an OOM kill. See [`stall::relieve`].
    hopeless: Vec<GroupId>,
    gpus: GpuPlanner,
    turns: Turns,
}

impl Scheduler {
    /// Queues a task.
    pub fn submit(&mut self, now: Duration, task: TaskId, request: TaskRequest) {
        let mut task = self.new_task(now, task, request);
        if task.can_pause_steps {
            task.expect_next_attempt();
        }
        self.waiting.insert(task.id, task);
    }

    /// Takes over a task that an earlier broker started. The task's start was missed, so it leaves no
    /// recording.
    pub fn rejoin(&mut self, now: Duration, task: TaskId, request: TaskRequest) {
        self.join(now, task, request);
        self.started.entry(task).and_modify(|task| task.partial = true);
    }

    /// Takes in a task that has just begun without asking, as an adopted one has.
    pub fn join(&mut self, now: Duration, task: TaskId, request: TaskRequest) {
        let mut task = self.new_task(now, task, request);
        task.use_threads(match task.threads {
            Threads::Exactly(count) => count.clamp(1, task.unit.most_threads()),
            Threads::UpTo(_) => 1,
        });
        task.enter(now, TaskState::Running);
        task.reason = Reason::Fits;
        if task.can_pause_steps {
            // Each lane counts for one thread, once a sample has shown the lanes.
            task.use_threads(1);
            task.attempt.granted_lanes = task.lanes_wanted();
            task.expect_next_attempt();
        }
        self.started.insert(task.id, task);
        self.started.values_mut().for_each(|task| task.attempt.accompanied = true);
    }

    fn new_task(&mut self, now: Duration, id: TaskId, mut request: TaskRequest) -> Box<Task> {
        if self.waiting.is_empty() && self.started.is_empty() {
            self.opening = true;
            self.hopeless.clear();
        }
        (self.arrivals, self.last_arrival) = (self.arrivals + 1, now);
        if let Some(gpu) = request.gpu.take() {
            self.gpus.add(now, id, &request.unit, gpu);
        }
        let mut task = Box::new(Task::new(now, id, request, self.arrivals));
        if let Some(neighbour) = self.last_features.replace(task.features.clone()) {
            task.features.note_neighbour(&neighbour);
        }
        task.deferred_at = self.starts;
        task.attempt.stall.gave_up_cores = !task.counts_cores();
        task.set_best_match(self.best_match_for(&task));
        task
    }

    /// What the task's present attempt has used of its GPU. `None` if the attempt is on no GPU.
    pub fn gpu_use(&self, task: TaskId) -> Option<GpuUse> {
        self.gpus.use_of(task)
    }

    /// How many cores the task has been given to run on just now.
    pub fn cores_of(&self, task: TaskId) -> u32 {
        let lanes = self.lanes_of(task).into_iter().filter_map(|lane| self.started.get(&lane));
        lanes.filter(|lane| lane.state == TaskState::Running).map(|lane| lane.attempt.threads).sum()
    }

    /// How many cores the task keeps busy just now. A task that has stalled keeps none busy.
    pub fn cores_used_by(&self, task: TaskId) -> u32 {
        let lanes = self.lanes_of(task).into_iter().filter_map(|lane| self.started.get(&lane));
        let running = lanes.filter(|lane| lane.state == TaskState::Running);
        running.map(|lane| lane.cores_used() + lane.attempt.extra_threads).sum()
    }

    /// Says whether another program goes first. While that is `true`, even a task that is alone runs only as
    /// long as it fits, so the caller must not leave this set for ever.
    pub fn set_yielding(&mut self, yields: bool) {
        self.yields = yields;
    }

    /// Tells of the build tools' commands that are no tasks but use a core each. `groups` has an entry for
    /// each such command, and no task starts on those cores. `more_wait` says that further commands wait for
    /// a core, which counts like a waiting task when the running ones stall.
    pub fn set_other_commands(&mut self, groups: Vec<GroupId>, more_wait: bool) {
        (self.other_commands, self.other_commands_wait) = (groups, more_wait);
    }

    /// Says which build each group belongs to. A group that is not listed is a build of its own.
    pub fn set_memberships(&mut self, memberships: BTreeMap<GroupId, Membership>) {
        self.turns.memberships = memberships;
    }

    /// Tells of the commands outside the queue that want a core now, or are about to arrive. A task with a clearly
    /// shorter chain leaves a core to each. Returns `true` if there are fewer than before.
    pub fn set_awaited(&mut self, chains: Vec<(GroupId, CommandChain)>) -> bool {
        std::mem::replace(&mut self.awaited, chains).len() > self.awaited.len()
    }

    /// Says whether another broker's task may be on its way to a peak. Tasks that cannot be killed then leave
    /// room for that task.
    pub fn set_following(&mut self, follows: bool) {
        self.follows = follows;
    }

    fn best_match_for(&self, task: &Task) -> BestMatch {
        let mut best_match = BestMatch::default();
        if task.history.is_none() {
            for example in self.finished.iter() {
                best_match.consider(&task.features, task.attempt.worked, task.reached, example);
            }
            for other in
                self.started.values().chain(self.resting.values()).filter(|other| other.id != task.id)
            {
                best_match.notice(&task.features, &other.features);
                if let Some(example) = &other.attempt.example {
                    best_match.consider(&task.features, task.attempt.worked, task.reached, example);
                }
            }
        }
        best_match
    }

    fn share_example(&mut self, example: &Example) {
        self.started.values_mut().chain(self.waiting.values_mut()).for_each(|task| task.consider(example));
    }

    /// Forgets a task in any state, and returns what it leaves for history. `largest` is the peak of the task's
    /// largest process as the kernel counted it, which the samples may have missed. Pass zero if it is unknown.
    pub fn finish(&mut self, now: Duration, task: TaskId, outcome: Outcome, largest: Bytes) -> Recordings {
        self.opening = false;
        let gpu = self.gpus.finish(now, task, outcome);
        Recordings { host: self.finish_on_host(now, task, outcome, largest), gpu }
    }

    fn finish_on_host(
        &mut self,
        now: Duration,
        task: TaskId,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        if self.splits.contains_key(&task) {
            return self.finish_lanes(now, task, outcome, largest);
        }
        self.waiting.remove(&task);
        let mut task = self.started.remove(&task)?;
        self.served.note(&task);
        if outcome == Outcome::OutOfMemory && task.is_unkillable() {
            let mut fellows = self.started.values().chain([&task]).filter(|other| other.group == task.group);
            self.hopeless.extend(fellows.any(|other| other.attempt.stall.was_blocked).then_some(task.group));
        }
        self.learn_from(now, &mut task, outcome, largest).filter(|_| task.unit.kind != UnitKind::Preprocess)
    }

    /// Keeps a task or a lane that has ended as an example, and returns its recording.
    fn learn_from(
        &mut self,
        now: Duration,
        task: &mut Task,
        outcome: Outcome,
        largest: Bytes,
    ) -> Option<Recording> {
        let recording = task.conclude(now, outcome, largest)?;
        let example = Example { features: task.features.clone(), shape: Shape::new(recording.clone()) };
        if let (Some(history), false) = (&task.history, recording.cut_short) {
            self.drifts.note(task.group, &example.shape, &history.shape);
        }
        let among_the_first = self.finished.iter().nth(BRIEF_STRIDE).is_none();
        if example.shape.length > BRIEF
            || among_the_first
            || task.features.arrival.is_multiple_of(BRIEF_STRIDE as u64)
        {
            self.share_example(&example);
        }
        self.finished.remember(example);
        Some(recording)
    }

    /// Decides what changes now. Call it after every event and every round of samples. The scheduler assumes
    /// that its orders are carried out. The first scope must contain every group.
    pub fn decide(&mut self, now: Duration, scopes: &[Scope]) -> Decision {
        if scopes.is_empty() {
            return Decision {
                next_sample: Duration::from_secs_f32(LONGEST_INTERVAL),
                ..Decision::default()
            };
        }
        self.reaction.wake(now.as_secs_f64());
        self.plan_gpus(now);
        if self.other_commands_wait
            || !self.waiting.is_empty()
            || self.started.values().any(|task| task.state == TaskState::Paused)
        {
            let mut started: Vec<_> = self.started.values_mut().map(|task| &mut **task).collect();
            stall::relieve(&mut started, &self.hopeless);
        }
        let mut accounts = self.open_accounts(now, scopes);
        self.forecast(&mut accounts);

        let mut actions = Vec::new();
        let (reaction, drifts, starts) = (&self.reaction, &self.drifts, self.starts);
        let mut started: Vec<&mut Task> = self.started.values_mut().map(|task| &mut **task).collect();
        let queued_lanes =
            self.waiting.values_mut().filter(|task| task.attempt.is_lane).map(|task| &mut **task).collect();
        Pacing { now, accounts: &mut accounts, reaction, actions: &mut actions, starts, queued_lanes }
            .pace(&mut started);
        for &group in &self.other_commands {
            accounts.of_mut(group).for_each(|account| account.busy += 1);
        }
        let killed: Vec<_> =
            self.waiting.values().filter(|task| task.state == TaskState::Dying).map(|task| task.id).collect();
        let killed: Vec<_> = killed.iter().filter_map(|id| self.waiting.remove_entry(id)).collect();
        line_up(&mut self.waiting, &self.awaited, &accounts);
        let tasks = started.iter().map(|task| &**task).chain(self.waiting.values().map(|task| &**task));
        let mut round = self.turns.open_round(now, &accounts, tasks, &self.other_commands);
        let last_arrival = self.last_arrival;
        let admitted = Admission {
            opening: self.opening,
            unprojected: &started,
            now,
            accounts: &mut accounts,
            reaction,
            drifts,
            served: self.served,
            round: &mut round,
            actions: &mut actions,
            starts,
            last_arrival,
        }
        .admit(&mut self.waiting);
        self.started.extend(killed);
        self.begin(&admitted.tasks);
        let waiting = self.waiting.values_mut().map(|task| &mut **task);
        self.turns.close_round(&round, waiting, self.starts, self.starts - starts);
        self.gpus.note_starts(now, &admitted.tasks);
        let (step_pauses, actions) = self.order_tasks(actions);
        let shim_orders = self.take_shim_orders();

        let mut interval =
            sampling::interval(&accounts, self.started.values().map(|task| &**task), &self.reaction);
        if admitted.awaits_arrivals {
            interval = interval.min((last_arrival + ARRIVAL_GAP - now).as_secs_f32() + 1e-3);
        }
        self.reaction.sleep(now.as_secs_f64(), interval, !self.started.is_empty());
        let budget = |scope: &Scope| {
            let account = accounts.list.iter().find(|account| account.groups == scope.groups);
            let budget = Bytes(account.map_or(0.0, |account| account.budget.min(account.memory)) as u64);
            if let Capacity::Memory(size) = scope.capacity { budget.min(size) } else { budget }
        };
        let (budgets, bindings) = (scopes.iter().map(budget).collect(), self.bindings(&accounts));
        let (gpu_orders, next_sample) = (self.gpus.take_orders(), Duration::from_secs_f32(interval));
        Decision { step_pauses, gpu_orders, actions, shim_orders, next_sample, budgets, bindings }
    }

    /// Hands out GPU memory, and marks each GPU task with what that means for its start and its core.
    fn plan_gpus(&mut self, now: Duration) {
        if !self.gpus.is_empty() {
            let standings: Vec<_> = self.gpus.plan(now).collect();
            standings.into_iter().for_each(|(id, standing)| self.set_standing(now, id, standing));
        }
    }

    fn set_standing(&mut self, now: Duration, id: TaskId, standing: GpuStanding) {
        let Some(task) = self.waiting.get_mut(&id).or(self.started.get_mut(&id)) else { return };
        task.enter(now, task.state);
        task.gpu = standing;
        if standing.is_barred {
            task.reason = Reason::NoGpuMemory;
        }
        // A task that waits for GPU memory, or for the GPU to finish its work, needs no core.
        let stall = &mut task.attempt.stall;
        stall.gave_up_cores |=
            standing.waits_for_gpu || standing.runs_in_a_worker || (standing.is_on_device && stall.is_idle());
    }

    /// Adds up the memory and the tasks of each scope.
    fn open_accounts<'r>(&mut self, now: Duration, scopes: &'r [Scope]) -> Accounts<'r> {
        let mut accounts = Accounts::new(scopes, self.yields, self.follows);
        if self.trackers.len() != accounts.list.len() {
            self.trackers = vec![TrendTracker::default(); accounts.list.len()];
        }
        let reaction = self.reaction.time();
        let is_sampled = std::mem::take(&mut self.sampled) || self.started.is_empty();
        let queued = self.waiting.values().filter(|task| task.exists_while_waiting());
        for task in self.started.values().chain(queued) {
            for account in accounts.of_mut(task.group) {
                account.used += task.used();
                account.used_by_unkillable += if task.is_unkillable() { task.used() } else { 0.0 };
                account.peaks += task.used();
                account.started += u32::from(task.state != TaskState::Waiting);
                if task.attempt.is_lane && task.state == TaskState::Waiting {
                    account.queued_lanes += 1;
                    account.used_by_queued_lanes += task.used();
                }
                account.coreless += u32::from(task.attempt.stall.gave_up_cores);
                account.dying += if task.state == TaskState::Dying { task.used() } else { 0.0 };
            }
        }
        for (account, tracker) in accounts.list.iter_mut().zip(&mut self.trackers) {
            account.follow(tracker.read(
                now.as_secs_f64(),
                account.memory,
                account.used,
                is_sampled,
                reaction,
            ));
        }
        accounts
    }

    /// Brings the started tasks' curves up to date.
    fn forecast(&mut self, accounts: &mut Accounts) {
        for task in self.started.values_mut() {
            let drift = self.drifts.of(task.group, task.history.as_ref());
            task.forecast(accounts.prior(task.group), drift);
            accounts
                .of_mut(task.group)
                .for_each(|account| account.peaks += (task.peak - task.used()).max(0.0));
        }
        accounts.start_timelines(
            self.started
                .values()
                .fold(0.0, |longest, task| longest.max(task.attempt.worked + task.curve.span())),
        );
    }

    /// Moves the admitted tasks out of the queue.
    fn begin(&mut self, chosen: &[TaskId]) {
        for task in chosen.iter().filter_map(|id| self.waiting.remove(id)).collect::<Vec<_>>() {
            for other in self
                .waiting
                .values_mut()
                .filter(|other| other.history.is_none() && !other.best_match.is_familiar(&other.features))
            {
                other.best_match.notice(&other.features, &task.features);
            }

            self.starts += 1;
            self.started.insert(task.id, task);
        }
        let mut owners = self.started.values().map(|task| task.owner).chain(self.splits.keys().copied());
        if owners.next().is_some_and(|first| owners.any(|other| other != first)) {
            let lanes = self.waiting.values_mut().filter(|task| task.attempt.is_lane);
            let all = self.started.values_mut().chain(self.resting.values_mut()).chain(lanes);
            all.for_each(|task| task.attempt.accompanied = true);
        }
    }

    /// The tasks whose state, or the reason for it, has changed since this was last called.
    pub fn explain(&mut self) -> Vec<Explanation> {
        self.started.values_mut().chain(self.waiting.values_mut()).filter_map(|task| task.explain()).collect()
    }

    fn bindings(&self, accounts: &Accounts) -> Vec<(GroupId, Binding)> {
        let binding = |&group: &GroupId| {
            let waits = self.waiting.values().any(|task| task.group == group);
            let mut started = self.started.values().filter(|task| task.group == group).peekable();
            let any = waits || started.peek().is_some();
            let binding = match accounts.idle_cores(group) {
                0 => Binding::Cores,
                _ if waits || started.any(|task| task.state != TaskState::Running) => Binding::Memory,
                _ => Binding::Dependencies,
            };
            any.then_some((group, binding))
        };
        accounts.list[0].groups.iter().filter_map(binding).collect()
    }
}
