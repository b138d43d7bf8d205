//! The invariants, over random builds and over random events.

use std::collections::BTreeMap;

use jobserver_broker::model::{
    Bytes, Capacity, GroupId, Killer, Outcome, Record, Route, Sample, Scope, StepSample, TaskId, TaskRequest,
    Threads,
};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};
use jobserver_broker::simulation::{SimulatedTask, fixed, simulate};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::compiles::{machine, ms, phase_in_slices, record, request, sample, scopes};

const LIMIT_MIB: u64 = 1000;
const TOOLS: &[&str] = &["cudafe++", "cicc", "ptxas", "cc1plus"];

fn config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() }
}

/// A compile that fits alone. If `gradual`, each phase starts small and grows no faster than a real one.
fn compile(gradual: bool) -> impl Strategy<Value = Record> {
    let stage = (select(TOOLS), 0..4u8, 1..1500u64, vec(0..100u64, 1..4));
    (0..4u8, select(&[20, 200, LIMIT_MIB][..]), vec(stage, 1..6)).prop_map(move |(family, most, stages)| {
        let phases = stages.into_iter().map(|(tool, arch, length, shares)| {
            let mut mib: Vec<_> = shares.iter().map(|share| most * share / 100).collect();
            let mut length = length;
            if gradual {
                mib.insert(0, 1);
                length += 4 * most * shares.len() as u64;
            }
            let mut phase =
                phase_in_slices(if gradual { length as usize / 25 + 1 } else { 8 }, tool, length, &mib);
            phase.arch = (arch > 0).then(|| format!("sm_{arch}0"));
            phase
        });
        record(&format!("src/family{family}/kernel.cu"), "nvcc 13.0.88", phases.collect())
    })
}

/// A task whose history is missing, true, or another compile's, whole or cut short.
fn task(gradual: bool) -> impl Strategy<Value = SimulatedTask> {
    let threads = select(&[Threads::Exactly(1), Threads::Exactly(2), Threads::UpTo(4)][..]);
    (compile(gradual), compile(false), 0..4u8, threads).prop_map(
        move |(actual, mut other, history, threads)| {
            other.recording.cut_short = history == 3;
            let known = [vec![], vec![actual.clone()], vec![other.clone()], vec![other]]
                [usize::from(history)]
            .clone();
            SimulatedTask {
                known,
                threads: if gradual { Threads::Exactly(1) } else { threads },
                ..SimulatedTask::new(actual)
            }
        },
    )
}

#[derive(Clone, Debug)]
enum Event {
    Submit(u64, Route, Box<SimulatedTask>),
    Rejoin(u64, Box<SimulatedTask>),
    Observe(Index, Sample),
    End(Index, Outcome),
    KernelKill(Index),
    Resize(usize, u64),
}

/// Steps of up to three architectures at once, some of which name none.
fn sample_with_lanes() -> impl Strategy<Value = Sample> {
    vec((select(TOOLS), 0..4u8, 0..400u64), 0..5).prop_map(|seen| {
        let step = |(id, (tool, arch, mib)): (u32, (&str, u8, u64))| StepSample {
            arch: (arch > 0).then(|| format!("sm_{arch}0")),
            ..sample(id, tool, mib).steps.remove(0)
        };
        let steps: Vec<_> = (0..).zip(seen).map(step).collect();
        Sample { total: steps.iter().map(|step| step.memory).sum(), steps }
    })
}

fn event() -> impl Strategy<Value = Event> {
    let route =
        select(&[Route::Shim, Route::Shim, Route::Shim, Route::Once, Route::Adopted, Route::Unwatched][..]);
    let outcome = select(&[Outcome::Succeeded, Outcome::Failed, Outcome::Abandoned][..]);
    let seen = prop_oneof![6 => sample_with_lanes(), 9 => (0..3u32, select(TOOLS), 0..700u64).prop_map(|(id, tool, mib)| sample(id, tool, mib))];
    prop_oneof![
        8 => (1..=3u64, route, task(false)).prop_map(|(build, route, task)| Event::Submit(build, route, Box::new(task))),
        1 => (1..=3u64, task(false)).prop_map(|(build, task)| Event::Rejoin(build, Box::new(task))),
        24 => (any::<Index>(), seen).prop_map(|(job, sample)| Event::Observe(job, sample)),
        4 => (any::<Index>(), outcome).prop_map(|(job, outcome)| Event::End(job, outcome)),
        2 => any::<Index>().prop_map(Event::KernelKill),
        2 => (0..3usize, 0..3000u64).prop_map(|(pair, mib)| Event::Resize(pair, mib)),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Running,
    Paused,
    Killed,
}

struct Job {
    build: GroupId,
    route: Route,
    state: State,
    threads: u32,
}

/// A broker that checks each action against the state of its job.
struct Broker {
    scheduler: Scheduler,
    jobs: BTreeMap<TaskId, Job>,
    scopes: Vec<Scope>,
    now: u64,
    can_pause_steps: bool,
}

impl Broker {
    fn pick(&self, index: Index) -> Option<TaskId> {
        self.jobs.keys().nth(index.index(self.jobs.len().max(1))).copied()
    }

    fn take(&mut self, event: Event) {
        let (now, new) = (ms(self.now), TaskId(self.now));
        let can_pause_steps = self.can_pause_steps;
        let request = |build, task| TaskRequest { can_pause_steps, ..request(build, task) };
        match event {
            Event::Submit(build, route, task) => {
                self.scheduler.submit(now, new, request(build, SimulatedTask { route, ..*task }));
                self.jobs
                    .insert(new, Job { build: GroupId(build), route, state: State::Waiting, threads: 0 });
            }
            Event::Rejoin(build, task) => {
                self.scheduler.rejoin(
                    now,
                    new,
                    request(build, SimulatedTask { threads: Threads::Exactly(1), ..*task }),
                );
                self.jobs.insert(
                    new,
                    Job { build: GroupId(build), route: Route::Shim, state: State::Running, threads: 1 },
                );
            }
            Event::Observe(index, sample) => {
                if let Some(job) = self.pick(index) {
                    self.scheduler.observe(now, Observation::Memory(job, &sample));
                }
            }
            Event::End(index, outcome) => {
                if let Some(job) = self.pick(index) {
                    self.end(job, outcome);
                }
            }
            Event::KernelKill(index) => {
                let retryable =
                    |id: &TaskId| self.jobs[id].route == Route::Shim && self.jobs[id].state != State::Waiting;
                if let Some(job) = self.pick(index).filter(retryable) {
                    self.requeue(job, Killer::Kernel);
                }
            }
            Event::Resize(pair, mib) => self.scopes[2 * pair].capacity = Capacity::Memory(Bytes::mib(mib)),
        }
    }

    fn end(&mut self, job: TaskId, outcome: Outcome) {
        self.scheduler.finish(ms(self.now), job, outcome, Bytes::ZERO);
        self.jobs.remove(&job);
    }

    fn requeue(&mut self, job: TaskId, killer: Killer) {
        if self.scheduler.requeue(ms(self.now), job, killer) {
            self.jobs.get_mut(&job).unwrap().state = State::Waiting;
        } else {
            assert_eq!(killer, Killer::Kernel);
            self.end(job, Outcome::OutOfMemory);
        }
    }

    fn in_state(&self, state: State) -> Vec<TaskId> {
        self.jobs.iter().filter(|(_, job)| job.state == state).map(|(id, _)| *id).collect()
    }

    fn decide(&mut self) {
        self.in_state(State::Killed).into_iter().for_each(|job| self.requeue(job, Killer::Ramjob));
        let decision = self.scheduler.decide(ms(self.now), &self.scopes);
        assert!(decision.next_sample > ms(0) && decision.next_sample <= ms(250));
        for (budget, scope) in decision.budgets.iter().zip(&self.scopes) {
            assert!(!matches!(scope.capacity, Capacity::Memory(size) if *budget > size));
        }
        for pause in &decision.step_pauses {
            assert!(
                self.can_pause_steps
                    && [State::Running, State::Paused].contains(&self.jobs[&pause.task].state)
            );
        }
        // A job's lanes are company for each other.
        let alone = self.jobs.len() == 1 && !self.can_pause_steps;
        for action in decision.actions {
            let job = self.jobs.get_mut(&action.task()).unwrap();
            (job.state, job.threads) = match (action, job.state) {
                (Action::Start { threads: threads @ 1.., .. }, State::Waiting) => (State::Running, threads),
                (Action::Pause(_), State::Running) if job.route != Route::Unwatched && !alone => {
                    (State::Paused, job.threads)
                }
                (Action::Resume(_), State::Paused) => (State::Running, job.threads),
                (Action::Kill(_), State::Running | State::Paused)
                    if job.route == Route::Shim && (!alone || job.threads > 1) =>
                {
                    (State::Killed, 0)
                }
                (_, state) => panic!("{action:?} for a job that is {state:?}, by {:?}", job.route),
            };
        }
        for scope in &self.scopes {
            let Capacity::Cores(cores) = scope.capacity else { continue };
            // An adopted process is never stopped for a core, since its parent might see that.
            let waits_for_cores =
                |job: &Job| job.route != Route::Adopted && scope.groups.contains(&job.build);
            let running =
                self.jobs.iter().filter(|(_, job)| job.state == State::Running && waits_for_cores(job));
            let width = |(&id, job): (&TaskId, &Job)| {
                if self.can_pause_steps { self.scheduler.cores_of(id) } else { job.threads }
            };
            let threads: Vec<_> = running.map(width).collect();
            assert!(!threads.contains(&0));
            assert!(
                (threads.len() == 1 && !self.can_pause_steps) || threads.iter().sum::<u32>() <= cores,
                "{threads:?} in {scope:?}"
            );
        }
        self.now += 50;
    }
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_build_that_works_on_one_job_finishes(tasks in vec(task(false), 1..12), cores in 2..9u32) {
        let run = simulate(&tasks, &machine(LIMIT_MIB, cores));
        prop_assert!(run.finished());
        prop_assert!(run.widest <= cores);
    }

    #[test]
    fn the_kernel_never_kills_what_grows_gradually(tasks in vec(task(true), 1..10), cores in 1..9u32) {
        let machine = machine(LIMIT_MIB, cores);
        let run = simulate(&tasks, &machine);
        prop_assert!(run.finished());
        prop_assert_eq!(run.kernel_kills, 0);
        prop_assert!(run.time < 2 * fixed(&tasks, &machine, 1).unwrap());
    }

    #[test]
    fn whatever_happens_some_job_runs_and_every_action_is_possible(events in vec(event(), 1..150), can_pause_steps: bool) {
        let scopes = [scopes(&[1, 2, 3], 2000, 6), scopes(&[1], 900, 6), scopes(&[1, 2], 1500, 3)].concat();
        let mut broker = Broker { scheduler: Scheduler::default(), jobs: BTreeMap::new(), scopes, now: 0, can_pause_steps };
        for event in events {
            broker.take(event);
            broker.decide();
        }
        while !broker.jobs.is_empty() {
            broker.decide();
            let running = broker.in_state(State::Running);
            prop_assert!(!running.is_empty() || !broker.in_state(State::Killed).is_empty(), "nothing runs");
            running.into_iter().take(1).for_each(|job| broker.end(job, Outcome::Succeeded));
        }
    }
}
