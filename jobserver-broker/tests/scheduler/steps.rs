//! Steps that have shims of their own: each is held before it starts, and a kill costs only that step.

use jobserver_broker::model::{
    Bytes, Sample, ShimmedStep, StepOrder, StepSample, StepState, TaskId, TaskRequest, Threads,
};
use jobserver_broker::scheduling::{Action, Decision, Observation, Scheduler};
use jobserver_broker::simulation::{SimulatedTask, fixed, floor, simulate};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::compiles::{build, cuda, machine, ms, phase, record, request, scopes, with_threads};
use crate::workloads::{self, CRAMPED};

const ARCHS: [&str; 4] = ["sm_80", "sm_86", "sm_89", "sm_90"];
const TASK: TaskId = TaskId(1);

/// One compile whose steps obey their orders only when the test says so. A step's id is its place in [`ARCHS`].
struct Compile {
    scheduler: Scheduler,
    now: u64,
    cores: u32,
    /// Each step's state and MiB. `None` once it has ended.
    steps: Vec<Option<(StepState, u64)>>,
}

impl Compile {
    /// Starts a compile in 1000 MiB, whose first `steps` ciccs are held.
    fn new(steps: usize, cores: u32) -> Self {
        let task = with_threads(Threads::UpTo(4), cuda("one.cu", &ARCHS[..steps], 100));
        let mut scheduler = Scheduler::default();
        scheduler.submit(ms(0), TASK, TaskRequest { can_pause_steps: true, ..request(1, task) });
        let mut compile = Self { scheduler, now: 500, cores, steps: vec![Some((StepState::Held, 0)); steps] };
        compile.decide();
        compile.report();
        compile
    }

    fn sample(&self) -> Sample {
        let sampled = |(id, step): (u32, &Option<(StepState, u64)>)| {
            let (_, mib) = step.filter(|(state, _)| *state == StepState::Started)?;
            let arch = Some(ARCHS[id as usize].into());
            Some(StepSample { id: 100 + id, tool: "cicc".into(), arch, memory: Bytes::mib(mib) })
        };
        let steps: Vec<_> = (0..).zip(&self.steps).filter_map(sampled).collect();
        Sample { total: Bytes::mib(2) + steps.iter().map(|step| step.memory).sum(), steps }
    }

    fn report(&mut self) -> bool {
        let reported = |(id, step): (u32, &Option<(StepState, u64)>)| {
            Some(ShimmedStep {
                id,
                tool: "cicc".into(),
                arch: Some(ARCHS[id as usize].into()),
                state: (*step)?.0,
            })
        };
        let steps: Vec<_> = (0..).zip(&self.steps).filter_map(reported).collect();
        let sample = self.sample();
        self.scheduler.observe_steps(ms(self.now), TASK, &steps, Some(&sample))
    }

    fn set(&mut self, step: usize, state: StepState, mib: u64) {
        self.steps[step] = Some((state, mib));
        self.report();
    }

    fn decide(&mut self) -> Decision {
        let decision = self.scheduler.decide(ms(self.now), &scopes(&[1], 1000, self.cores));
        self.now += 100;
        decision
    }

    fn orders(&mut self) -> Vec<(u32, StepOrder)> {
        let decision = self.decide();
        assert!(!decision.actions.contains(&Action::Kill(TASK)), "the whole compile was killed");
        decision.shim_orders.iter().map(|order| (order.step, order.order)).collect()
    }

    /// Two steps that have both grown, past the limit together. The second is the smaller, and has been told to retry.
    fn overflowing() -> Self {
        let mut compile = Self::new(2, 2);
        assert_eq!(compile.orders(), [(0, StepOrder::Start), (1, StepOrder::Start)]);
        compile.set(0, StepState::Started, 700);
        compile.set(1, StepState::Started, 400);
        assert_eq!(compile.orders(), [(1, StepOrder::Retry)]);
        compile
    }
}

#[test]
fn a_step_with_no_core_is_held_before_it_starts() {
    let mut compile = Compile::new(4, 2);
    let decision = compile.decide();
    let started: Vec<_> = decision.shim_orders.iter().map(|order| order.step as usize).collect();
    assert_eq!((started.len(), decision.step_pauses.len()), (2, 0));
    assert_eq!(compile.orders(), [], "an order is given once");

    compile.steps[started[0]] = None;
    compile.set(started[1], StepState::Started, 10);
    assert!(
        matches!(compile.orders()[..], [(step, StepOrder::Start)] if !started.contains(&(step as usize)))
    );
}

#[test]
fn a_killed_step_waits_until_it_fits() {
    let mut compile = Compile::overflowing();
    compile.set(1, StepState::Held, 0);
    assert_eq!(compile.orders(), []);

    compile.steps[0] = None;
    compile.report();
    assert_eq!(compile.orders(), [(1, StepOrder::Start)]);
}

#[test]
fn a_paused_step_with_little_to_lose_makes_room_beside_a_large_one_that_still_grows() {
    let orders_at = |large_mib| {
        let mut compile = Compile::new(2, 2);
        compile.decide();
        compile.cores = 1;
        compile.set(0, StepState::Started, large_mib);
        compile.set(1, StepState::Started, 30);
        // The second step is paused for want of a core, and only then can be killed as a small one.
        [compile.orders(), compile.orders()].concat()
    };
    assert_eq!([orders_at(600), orders_at(880)], [vec![], vec![(1, StepOrder::Retry)]]);
}

#[test]
fn a_step_may_end_before_its_kill_reaches_it() {
    let mut compile = Compile::overflowing();
    compile.steps[1] = None;
    compile.report();
    assert_eq!((compile.orders(), compile.scheduler.cores_of(TASK)), (vec![], 1));
}

#[test]
fn a_lone_step_that_another_program_kills_is_retried_once_unless_it_is_too_large() {
    let retries = |is_too_large| {
        let mut compile = Compile::new(1, 2);
        let mut run_and_kill = || {
            assert_eq!(compile.orders(), [(0, StepOrder::Start)]);
            compile.set(0, StepState::Started, 300);
            compile.set(0, StepState::Killed, 0);
            compile.scheduler.retry_step(ms(compile.now), TASK, 0, is_too_large).then(|| {
                assert_eq!(compile.orders(), [(0, StepOrder::Retry)]);
                compile.set(0, StepState::Held, 0);
            })
        };
        std::iter::from_fn(&mut run_and_kill).count()
    };
    assert_eq!([false, true].map(retries), [1, 0]);
}

#[test]
fn a_killed_ptxas_keeps_the_work_of_its_cicc_and_leaves_no_trace_in_history() {
    let task = |name| {
        let phases = vec![phase("cicc", 20_000, &[1, 50]), phase("ptxas", 3000, &[1, 900])];
        SimulatedTask::new(record(name, "nvcc 13.0.88", phases))
    };
    let run = build(&[task("a.cu"), task("b.cu")], &machine(1000, 2));
    assert!(run.retries > 0 && run.time < ms(28_000), "{} retries in {:?}", run.retries, run.time);
    for task in run.tasks {
        let taught = task.taught.unwrap();
        let tools: Vec<_> = taught.phases.iter().map(|phase| &*phase.tool).collect();
        assert_eq!((&tools[..], taught.cut_short), (&["cicc", "ptxas"][..], false));
        assert!(taught.phases[1].length.0.abs_diff(3000) < 400, "{:?}", taught.phases[1]);
    }
}

#[test]
fn a_first_build_of_a_cramped_wheel_loses_little_to_its_kills() {
    let scenario = CRAMPED.iter().find(|scenario| scenario.name == "wheel").unwrap();
    let over_floor = |seed| {
        let files = scenario.files(&scenario.recorded(), seed);
        let (tasks, machine) = (scenario.one_build(&files, seed), scenario.machine(seed));
        simulate(&tasks, &machine).time.div_duration_f64(floor(&tasks, &machine))
    };
    let mean: f64 = (31..=33).map(|seed| over_floor(seed).cbrt()).product();
    assert!(mean < 2.25, "{mean}");
}

/// No two peaks of these files fit together, so one core must sometimes wait.
#[test]
fn a_first_build_of_two_wide_files_on_two_cores_overlaps_their_climbs() {
    let wheel = CRAMPED.iter().find(|scenario| scenario.name == "wheel").unwrap();
    let recorded = wheel.recorded().into_iter().filter(|compile| compile.name.starts_with("flash-attn."));
    let task = |compile: workloads::Compile| {
        with_threads(Threads::UpTo(2), SimulatedTask::new(compile.at_full_scale()))
    };
    let mut tasks: Vec<_> = recorded.map(task).collect();
    let serial = fixed(&tasks, &machine(6144, 2), 1).unwrap();
    for _ in 0..2 {
        let speedup = serial.div_duration_f64(build(&tasks, &machine(6144, 2)).time);
        assert!(speedup > 1.6, "{speedup}");
        tasks.reverse();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    /// Each event is a step, what happens to it, and a size.
    #[test]
    fn however_orders_and_reports_cross_every_step_gets_to_run(
        events in vec((0..4usize, 0..8u8, 1..600u64), 0..60),
        cores in 1..5u32,
    ) {
        let mut compile = Compile::new(4, cores);
        let mut orders = [None; 4];
        // After the random events, each step in turn obeys its order, and ends if it runs.
        let winding_up = (0..80).map(|turn| (turn / 2 % 4, [0, 7][turn % 2], 1));
        for (step, event, mib) in events.into_iter().chain(winding_up) {
            let decision = compile.decide();
            if decision.actions.contains(&Action::Kill(TASK)) {
                return Ok(());
            }
            decision.shim_orders.iter().for_each(|order| orders[order.step as usize] = Some(order.order));
            match (event, compile.steps[step].map(|(state, _)| state)) {
                (..=3, Some(_)) => match orders[step].take() {
                    Some(StepOrder::Start) => compile.set(step, StepState::Started, 1),
                    Some(_) => compile.set(step, StepState::Held, 0),
                    None => {}
                },
                (4 | 5, Some(StepState::Started)) => {
                    compile.steps[step] = Some((StepState::Started, mib));
                    let sample = compile.sample();
                    compile.scheduler.observe(ms(compile.now), Observation::Memory(TASK, &sample));
                }
                (6, Some(StepState::Started)) => {
                    compile.set(step, StepState::Killed, 0);
                    if !compile.scheduler.retry_step(ms(compile.now), TASK, step as u32, false) {
                        compile.steps[step] = None;
                        compile.report();
                    }
                }
                (7, Some(StepState::Started)) => {
                    compile.steps[step] = None;
                    compile.report();
                }
                _ => {}
            }
        }
        prop_assert_eq!(&compile.steps, &[None; 4]);
    }
}
