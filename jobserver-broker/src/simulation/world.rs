//! The build tool, the broker and the kernel, as the scheduler meets them.
//!
//! The scheduler sees only what the broker would show it: the tasks that have been submitted, and samples taken
//! when it asks for them, a little late. The kernel sees every change of memory.

use std::collections::BTreeMap;
use std::time::Duration;

use super::build_tool::{SimulatedTool, graph_of, timings_of};
use super::compiler::Compiler;
use super::random::Random;
use super::{SimulatedBuild, SimulatedMachine, SimulatedTask, TaskResult};
use crate::model::{
    BuildGraph, Bytes, Capacity, CommandKey, GroupId, Killer, Outcome, Route, Scope, StepOrder, TaskId,
    TaskRequest,
};
use crate::scheduling::{Action, ChainTracker, Observation, Scheduler, ShimOrder, StepPause};

const GROUP: GroupId = GroupId(1);
/// A build in which nothing has run for this many samples has hung.
const MOST_IDLE_LOOKS: u32 = 1000;
/// Between the end of a task and the arrival of one that needs it, a shim and a shell exit, and two more start.
const SPAWNS_TO_ARRIVE: f64 = 4.0;

/// Runs the tasks under the scheduler.
///
/// # Panics
/// If the scheduler asks for the impossible, such as resuming a task that is not paused.
pub fn simulate(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> SimulatedBuild {
    let graph = if machine.shows_graph { graph_of(tasks) } else { BuildGraph::default() };
    let window = u32::try_from(machine.window).unwrap_or(u32::MAX);
    let mut world = World {
        tasks,
        machine,
        scheduler: Scheduler::default(),
        random: Random::new(machine.seed),
        now: 0.0,
        processes: BTreeMap::new(),
        tool: SimulatedTool::new(tasks, machine),
        chains: ChainTracker::of_graph(Duration::ZERO, &graph, timings_of(tasks), window),
        out: 0,
        next_submit: 0.0,
        run: SimulatedBuild { tasks: vec![TaskResult::default(); tasks.len()], ..SimulatedBuild::default() },
    };
    let (mut look, mut idle_looks) = (f64::INFINITY, 0);
    while (world.out > 0 || world.tool.has_ready()) && idle_looks < MOST_IDLE_LOOKS {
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
    compiler: Compiler<'a>,
    /// The compiler's memory at the last sample.
    seen: Bytes,
    /// When the process will have exited. `None` unless it has been killed.
    gone_at: Option<f64>,
}

impl SimulatedProcess<'_> {
    fn is_running(&self) -> bool {
        self.compiler.width() > 0
    }
}

struct World<'a> {
    tasks: &'a [SimulatedTask],
    machine: &'a SimulatedMachine,
    scheduler: Scheduler,
    random: Random,
    now: f64,
    processes: BTreeMap<usize, SimulatedProcess<'a>>,
    tool: SimulatedTool,
    chains: ChainTracker,
    /// How many tasks are submitted and not over.
    out: usize,
    next_submit: f64,
    run: SimulatedBuild,
}

impl World<'_> {
    fn clock(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    /// The memory that everything but the compilers uses.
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
        let step_shims: usize = self.processes.values().map(|process| process.compiler.shims()).sum();
        level + self.machine.shim.scaled((self.out + step_shims) as f64)
    }

    /// Lets time pass until the sample that is due at `look`, or until the scheduler has been told of an
    /// event.
    fn advance(&mut self, look: f64) {
        loop {
            let may_submit = self.tool.has_ready() && self.out < self.machine.window.max(1);
            let submit = if may_submit { self.next_submit.max(self.now) } else { f64::INFINITY };
            let change = self
                .processes
                .iter()
                .map(|(&at, process)| {
                    (process.gone_at.unwrap_or_else(|| process.compiler.due()).max(self.now), at)
                })
                .min_by(|a, b| a.0.total_cmp(&b.0));
            let (due, at) = change.unwrap_or((f64::INFINITY, 0));
            self.now = look.min(submit).min(due);
            let told = if self.now == submit {
                self.submit();
                true
            } else {
                self.now == due && self.advance_process(at)
            };
            if self.enforce_limit() || told || self.now >= look {
                return;
            }
        }
    }

    fn submit(&mut self) {
        let Some(at) = self.tool.begin_next() else { return };
        let SimulatedTask { actual, known, route, threads, .. } = self.tasks[at].clone();
        let request = TaskRequest {
            source_size: actual.source_size,
            route,
            threads,
            can_pause_steps: true,
            known,
            chain: self.chains.arrive(self.clock(), CommandKey(at as u64), false),
            ..TaskRequest::new(GROUP, actual.unit)
        };
        self.scheduler.submit(self.clock(), TaskId(at as u64), request);
        self.out += 1;
        self.next_submit = self.now + self.machine.spawn.as_secs_f64();
    }

    /// Moves a process to its next level. Returns `true` if the process ended.
    fn advance_process(&mut self, at: usize) -> bool {
        let Some(process) = self.processes.get_mut(&at) else { return false };
        process.compiler.advance(self.now);
        if process.gone_at.is_some() {
            self.lose(at, Killer::Ramjob);
        } else if process.compiler.is_over() {
            self.end(at, Outcome::Succeeded);
        } else {
            return self.report_steps(at);
        }
        true
    }

    /// Tells the scheduler of a change in the process's steps that have shims. Returns `true` if there was one.
    fn report_steps(&mut self, at: usize) -> bool {
        let (clock, task) = (self.clock(), TaskId(at as u64));
        let Some(process) = self.processes.get_mut(&at) else { return false };
        let Some((steps, needs_a_sample)) = process.compiler.take_report() else { return false };
        let sample = needs_a_sample.then(|| process.compiler.sample(self.now));
        process.seen = sample.as_ref().map_or(process.seen, |sample| sample.total);
        if !self.scheduler.observe_steps(clock, task, &steps, sample.as_ref()) {
            steps.iter().for_each(|step| process.compiler.obey(step.id, StepOrder::Release, self.now));
        }
        true
    }

    /// Kills the largest process if the limit is passed, as the OOM killer does. Returns `true` after a kill.
    fn enforce_limit(&mut self) -> bool {
        let used: Bytes = self.processes.values().map(|process| process.compiler.level()).sum();
        self.run.peak = self.run.peak.max(used);
        if used == Bytes::ZERO || used + self.others() <= self.machine.memory {
            return false;
        }
        let Some((&at, _)) = self.processes.iter().max_by_key(|(_, process)| process.compiler.level()) else {
            return false;
        };
        self.run.kernel_kills += 1;
        let process = self.processes.get_mut(&at).filter(|process| process.gone_at.is_none());
        let is_retried =
            process.and_then(|process| process.compiler.lose_largest_step()).is_some_and(|step| {
                self.report_steps(at)
                    && self.scheduler.retry_step(self.clock(), TaskId(at as u64), step, true)
            });
        if !is_retried {
            self.lose(at, Killer::Kernel);
        }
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
        let level = self.processes.remove(&at).map_or(Bytes::ZERO, |process| process.compiler.level());
        let succeeded = outcome == Outcome::Succeeded;
        let largest = if succeeded { self.tasks[at].actual.recording.peak() } else { level };
        self.run.tasks[at].taught =
            self.scheduler.finish(self.clock(), TaskId(at as u64), outcome, largest).host;
        self.run.tasks[at].finished = succeeded.then_some(self.clock());
        self.chains.leave(
            self.clock(),
            CommandKey(at as u64),
            succeeded.then(|| self.tasks[at].actual.recording.length()),
        );
        self.out -= 1;
        if succeeded && self.tool.succeed(at) {
            self.next_submit =
                self.next_submit.max(self.now + SPAWNS_TO_ARRIVE * self.machine.spawn.as_secs_f64());
        }
    }

    fn sample(&mut self) {
        let clock = self.clock();
        for (&at, process) in
            self.processes.iter_mut().filter(|(at, _)| self.tasks[**at].route != Route::Unwatched)
        {
            let sample = process.compiler.sample(self.now);
            process.seen = sample.total;
            self.scheduler.observe(clock, Observation::Memory(TaskId(at as u64), &sample));
        }
        self.run.looks += 1;
    }

    /// Asks the scheduler and obeys it. Returns the time of the next sample.
    fn decide(&mut self) -> f64 {
        // The broker takes whatever the samples do not explain for other programs' memory.
        let used: Bytes = self.processes.values().map(|process| process.compiler.level()).sum();
        let seen: Bytes = self.processes.values().map(|process| process.seen).sum();
        let memory = self.machine.memory - (used - seen) - self.others();
        let capacities = [Capacity::Memory(memory), Capacity::Cores(self.machine.cores)];
        let scopes = capacities.map(|capacity| Scope { groups: vec![GROUP], capacity });
        self.chains.expire(self.clock());
        let expected = self.chains.expected().take(self.machine.cores as usize);
        self.scheduler.set_awaited(expected.map(|chain| (GROUP, chain)).collect());
        let decision = self.scheduler.decide(self.clock(), &scopes);
        for StepPause { task, steps } in decision.step_pauses {
            let process = self.processes.get_mut(&(task.0 as usize)).expect("only a started task has steps");
            process.compiler.pause_steps(steps, self.now, self.machine.pause_cost.as_secs_f64());
        }
        decision.actions.into_iter().for_each(|action| self.obey(action));
        for ShimOrder { task, step, order } in decision.shim_orders {
            let process = self.processes.get_mut(&(task.0 as usize)).expect("only a started task has steps");
            process.compiler.obey(step, order, self.now);
            self.run.retries += u32::from(order == StepOrder::Retry);
        }
        // This counts the cores that were granted. A step that no sample has shown yet runs without a core
        // for a moment.
        let busy = self.processes.keys().map(|&at| self.scheduler.cores_of(TaskId(at as u64)));
        self.run.widest = self.run.widest.max(busy.sum());
        let stalled = if self.random.between(0.0, 100.0) < 1.0 { 10.0 } else { 1.0 };
        let late = self.machine.lateness.as_secs_f64() * stalled * self.random.between(0.0, 2.0);
        self.now + decision.next_sample.as_secs_f64() + late
    }

    fn obey(&mut self, action: Action) {
        let (at, now, spawn) = (action.task().0 as usize, self.now, self.machine.spawn.as_secs_f64());
        let (task, clock, cost) = (&self.tasks[at], self.clock(), self.machine.pause_cost.as_secs_f64());
        match (action, self.processes.get_mut(&at).filter(|process| process.gone_at.is_none())) {
            (Action::Start { threads, .. }, None) => {
                let mut compiler = Compiler::start(&task.actual.recording, threads, spawn, now + spawn);
                compiler.set_shims(task.route == Route::Shim);
                let process = SimulatedProcess { compiler, seen: Bytes::ZERO, gone_at: None };
                assert!(self.processes.insert(at, process).is_none(), "a killed task was started");
                (self.run.tasks[at].started, self.run.tasks[at].threads) = (clock, threads);
            }
            (Action::Pause(_), Some(process))
                if !process.compiler.is_paused() && task.route != Route::Unwatched =>
            {
                process.compiler.set_paused(true, now, cost);
                self.run.pauses += 1;
            }
            (Action::Resume(_), Some(process)) if process.compiler.is_paused() => {
                process.compiler.set_paused(false, now, cost)
            }
            (Action::Kill(_), Some(process)) if task.route == Route::Shim => {
                process.compiler.set_paused(true, now, cost);
                process.gone_at = Some(now + 4.0 * spawn);
                self.run.retries += 1;
            }
            _ => panic!("the scheduler asked for {action:?}, which the task's state rules out"),
        }
    }
}
