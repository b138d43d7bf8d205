//! The build tool, the broker and the kernel, as the scheduler meets them.
//!
//! The scheduler sees only what the broker would show it: the tasks that have been submitted, and samples taken
//! when it asks for them, a little late. The kernel sees every change of memory.

use std::collections::BTreeMap;
use std::time::Duration;

use super::random::Random;
use super::replay::Replay;
use super::{SimulatedBuild, SimulatedMachine, SimulatedTask, TaskResult};
use crate::model::{Bytes, Capacity, GroupId, Killer, Outcome, Route, Sample, Scope, TaskId, TaskRequest};
use crate::scheduling::{Action, Scheduler};

const GROUP: GroupId = GroupId(1);
/// A build in which nothing has run for this many looks has hung.
const MOST_IDLE_LOOKS: u32 = 1000;

/// Runs the tasks under the scheduler, in the order given.
///
/// # Panics
/// If the scheduler asks for the impossible, such as resuming a task that is not paused.
pub fn simulate(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> SimulatedBuild {
    let mut world = World {
        tasks,
        machine,
        scheduler: Scheduler::default(),
        random: Random::new(machine.seed),
        now: 0.0,
        processes: BTreeMap::new(),
        submitted: 0,
        out: 0,
        next_submit: 0.0,
        run: SimulatedBuild { tasks: vec![TaskResult::default(); tasks.len()], ..SimulatedBuild::default() },
    };
    let (mut look, mut idle_looks) = (f64::INFINITY, 0);
    while (world.out > 0 || world.submitted < tasks.len()) && idle_looks < MOST_IDLE_LOOKS {
        world.advance(look);
        if world.now >= look {
            world.sample();
            look = f64::INFINITY;
            idle_looks =
                if world.processes.values().any(SimulatedProcess::is_running) { 0 } else { idle_looks + 1 };
        }
        look = look.min(world.decide());
    }
    SimulatedBuild { time: world.clock(), ..world.run }
}

struct SimulatedProcess<'a> {
    replay: Replay<'a>,
    /// The work that it had done at the time `since`.
    done: f64,
    since: f64,
    /// When its level next changes; never, while it is paused.
    due: f64,
    level: Bytes,
    /// Its level at the last sample.
    seen: Bytes,
    threads: u32,
    killed: bool,
}

impl SimulatedProcess<'_> {
    fn is_running(&self) -> bool {
        self.due.is_finite() && !self.killed
    }

    fn progress(&self, now: f64) -> f64 {
        self.done + if self.is_running() { (now - self.since).max(0.0) } else { 0.0 }
    }

    fn run_from(&mut self, time: f64) {
        self.since = time;
        self.due = time + self.replay.next_change(self.done) - self.done;
    }
}

struct World<'a> {
    tasks: &'a [SimulatedTask],
    machine: &'a SimulatedMachine,
    scheduler: Scheduler,
    random: Random,
    now: f64,
    processes: BTreeMap<usize, SimulatedProcess<'a>>,
    submitted: usize,
    /// How many tasks are submitted and not over.
    out: usize,
    next_submit: f64,
    run: SimulatedBuild,
}

impl World<'_> {
    fn clock(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    /// What everything but the compilers holds.
    fn others(&self) -> Bytes {
        let points = &self.machine.others;
        let level = match points.iter().position(|(time, _)| time.as_secs_f64() > self.now) {
            None => points.last().map_or(Bytes::ZERO, |(_, level)| *level),
            Some(0) => Bytes::ZERO,
            Some(next) => {
                let ((start, from), (end, to)) = (points[next - 1], points[next]);
                let share = (self.now - start.as_secs_f64()) / (end - start).as_secs_f64();
                from.scaled(1.0 - share) + to.scaled(share)
            }
        };
        level + self.machine.shim.scaled(self.out as f64)
    }

    /// Lets time pass until `look`, or until the scheduler has been told of an event.
    fn advance(&mut self, look: f64) {
        loop {
            let may_submit = self.submitted < self.tasks.len() && self.out < self.machine.window.max(1);
            let submit = if may_submit { self.next_submit.max(self.now) } else { f64::INFINITY };
            let change = self
                .processes
                .iter()
                .map(|(&at, process)| (process.due, at))
                .min_by(|a, b| a.0.total_cmp(&b.0));
            let (due, at) = change.unwrap_or((f64::INFINITY, 0));
            self.now = look.min(submit).min(due);
            let told = if self.now == submit {
                self.submit();
                true
            } else {
                self.now == due && self.step(at)
            };
            if self.enforce_limit() || told || self.now >= look {
                return;
            }
        }
    }

    fn submit(&mut self) {
        let SimulatedTask { actual, known, route, threads } = self.tasks[self.submitted].clone();
        let request = TaskRequest {
            group: GROUP,
            unit: actual.unit,
            source_size: actual.source_size,
            route,
            threads,
            known,
        };
        self.scheduler.submit(self.clock(), TaskId(self.submitted as u64), request);
        (self.submitted, self.out) = (self.submitted + 1, self.out + 1);
        self.next_submit = self.now + self.machine.spawn.as_secs_f64();
    }

    /// Moves a process to its next level. Returns whether it ended.
    fn step(&mut self, at: usize) -> bool {
        let Some(process) = self.processes.get_mut(&at) else { return false };
        process.done = process.progress(self.now);
        if process.killed {
            self.lose(at, Killer::Ramjob);
        } else if process.done >= process.replay.length {
            self.end(at, Outcome::Succeeded);
        } else {
            process.level = process.replay.level(process.done);
            process.run_from(self.now);
            return false;
        }
        true
    }

    /// Kills the largest process if the limit is passed, as the kernel does. Returns whether it did.
    fn enforce_limit(&mut self) -> bool {
        let held: Bytes = self.processes.values().map(|process| process.level).sum();
        self.run.peak = self.run.peak.max(held);
        if held == Bytes::ZERO || held + self.others() <= self.machine.memory {
            return false;
        }
        let Some((&at, _)) = self.processes.iter().max_by_key(|(_, process)| process.level) else {
            return false;
        };
        self.run.kernel_kills += 1;
        self.lose(at, Killer::Kernel);
        true
    }

    fn lose(&mut self, at: usize, killer: Killer) {
        if self.tasks[at].route == Route::Shim
            && self.scheduler.requeue(self.clock(), TaskId(at as u64), killer)
        {
            self.processes.remove(&at);
        } else {
            self.end(at, Outcome::OutOfMemory);
        }
    }

    fn end(&mut self, at: usize, outcome: Outcome) {
        let level = self.processes.remove(&at).map_or(Bytes::ZERO, |process| process.level);
        let succeeded = outcome == Outcome::Succeeded;
        let largest = if succeeded { self.tasks[at].actual.recording.peak() } else { level };
        self.run.tasks[at].taught = self.scheduler.finish(self.clock(), TaskId(at as u64), outcome, largest);
        self.run.tasks[at].finished = succeeded.then_some(self.clock());
        self.out -= 1;
    }

    fn sample(&mut self) {
        let (mut sample, clock) = (Sample::default(), self.clock());
        for (&at, process) in
            self.processes.iter_mut().filter(|(at, _)| self.tasks[**at].route != Route::Unwatched)
        {
            process.replay.sample(process.progress(self.now), &mut sample);
            process.seen = sample.total;
            self.scheduler.observe(clock, TaskId(at as u64), &sample);
        }
        self.run.looks += 1;
    }

    /// Asks the scheduler and obeys it. Returns when it is next woken for a look.
    fn decide(&mut self) -> f64 {
        // The broker takes whatever the samples do not explain for other programs' memory.
        let held: Bytes = self.processes.values().map(|process| process.level).sum();
        let seen: Bytes = self.processes.values().map(|process| process.seen).sum();
        let memory = self.machine.memory - (held - seen) - self.others();
        let capacities = [Capacity::Memory(memory), Capacity::Cores(self.machine.cores)];
        let scopes = capacities.map(|capacity| Scope { groups: vec![GROUP], capacity });
        let decision = self.scheduler.decide(self.clock(), &scopes);
        decision.actions.into_iter().for_each(|action| self.obey(action));
        let busy =
            self.processes.values().filter(|process| process.is_running()).map(|process| process.threads);
        self.run.widest = self.run.widest.max(busy.sum());
        let stalled = if self.random.between(0.0, 100.0) < 1.0 { 10.0 } else { 1.0 };
        let late = self.machine.lateness.as_secs_f64() * stalled * self.random.between(0.0, 2.0);
        self.now + decision.next_sample.as_secs_f64() + late
    }

    fn obey(&mut self, action: Action) {
        let (Action::Start { task, .. } | Action::Pause(task) | Action::Resume(task) | Action::Kill(task)) =
            action;
        let (at, now, spawn) = (task.0 as usize, self.now, self.machine.spawn.as_secs_f64());
        let (task, clock) = (&self.tasks[at], self.clock());
        match (action, self.processes.get_mut(&at)) {
            (Action::Start { threads, .. }, None) => {
                let replay = Replay::new(&task.actual.recording, threads, spawn);
                let (level, seen) = (replay.level(0.0), Bytes::ZERO);
                let mut process = SimulatedProcess {
                    replay,
                    done: 0.0,
                    since: now,
                    due: now,
                    level,
                    seen,
                    threads,
                    killed: false,
                };
                process.run_from(now);
                self.processes.insert(at, process);
                (self.run.tasks[at].started, self.run.tasks[at].threads) = (clock, threads);
            }
            (Action::Pause(_), Some(process)) if process.is_running() && task.route != Route::Unwatched => {
                (process.done, process.due) = (process.progress(now), f64::INFINITY);
                self.run.pauses += 1;
            }
            (Action::Resume(_), Some(process)) if process.due.is_infinite() => {
                process.run_from(now + self.machine.pause_cost.as_secs_f64());
            }
            (Action::Kill(_), Some(process)) if !process.killed && task.route == Route::Shim => {
                (process.done, process.due, process.killed) =
                    (process.progress(now), now + 4.0 * spawn, true);
                self.run.retries += 1;
            }
            _ => panic!("the scheduler asked for {action:?}, which the task's state rules out"),
        }
    }
}
