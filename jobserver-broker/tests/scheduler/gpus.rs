//! GPU memory, with jobs that behave as torch's do: they import, open the device, and then take all that they need.

use std::time::Duration;

use jobserver_broker::model::{
    Bytes, GpuLimits, GpuRequest, GpuScope, GroupId, Idleness, Killer, Millis, Outcome, Phase, Record,
    Recording, Route, TaskId, TaskRequest, Unit,
};
use jobserver_broker::scheduling::{Action, Decision, GpuOrder, Observation, Scheduler};
use jobserver_broker::simulation::Random;
use proptest::prelude::*;

use crate::compiles::{ms, scopes};

const TICK: Duration = ms(50);
const IMPORT: Duration = ms(3500);
const CONTEXT: Duration = ms(600);
/// The driver ceases to list a process this long before its memory is free.
const TEARDOWN: Duration = ms(300);
const GPU_MIB: u64 = 80_000;

#[derive(Clone, Debug, Default)]
struct Job {
    mib: u64,
    length: Duration,
    may_retry: bool,
    /// The job does not end before the job with this index has taken its memory.
    awaits: Option<usize>,
    known: Option<Record>,
    attempt: Option<Attempt>,
    stands_still: bool,
    ended: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
struct Attempt {
    gpu: usize,
    ran: Duration,
    mib: u64,
}

#[derive(Clone, Debug, Default)]
struct World {
    gpus: usize,
    /// The MiB that another program uses on each GPU.
    tenant: u64,
    limits: GpuLimits,
    hides_shares: bool,
    hides_opening: bool,
    is_exclusive: bool,
}

#[derive(Debug, Default)]
struct Played {
    time: Duration,
    retries: u32,
    lost: usize,
    fullest: u64,
    widest: usize,
}

fn job(percent: f64, seconds: u64) -> Job {
    Job {
        mib: (percent * GPU_MIB as f64 / 100.0) as u64,
        length: ms(1000 * seconds),
        may_retry: true,
        ..Job::default()
    }
}

fn unit(at: usize) -> Unit {
    Unit::command("job".into(), at.to_string())
}

fn request(at: usize, route: Route, gpu: GpuRequest) -> TaskRequest {
    TaskRequest { route, gpu: Some(gpu), ..TaskRequest::new(GroupId(0), unit(at)) }
}

impl World {
    fn one_gpu() -> Self {
        Self { gpus: 1, ..Self::default() }
    }

    fn read(&self, jobs: &[Job], gpu: usize) -> GpuScope {
        let placed = || {
            (0..)
                .zip(jobs)
                .filter_map(|(at, job)| Some((TaskId(at), job.attempt.filter(|attempt| attempt.gpu == gpu)?)))
        };
        let is_listed = |id: TaskId, ran| ran < IMPORT + CONTEXT + jobs[id.0 as usize].length - TEARDOWN;
        let shares = placed()
            .filter(|&(id, attempt)| is_listed(id, attempt.ran) || jobs[id.0 as usize].awaits.is_some());
        let shares = shares.map(|(id, attempt)| (id, Bytes::mib(attempt.mib))).collect();
        GpuScope {
            id: gpu.to_string(),
            total: Bytes::mib(GPU_MIB),
            free: Bytes::mib(GPU_MIB - self.tenant - placed().map(|(_, attempt)| attempt.mib).sum::<u64>()),
            tasks: (0..jobs.len() as u64).map(TaskId).collect(),
            shares: (!self.hides_shares).then_some(shares),
            open_files: (!self.hides_opening)
                .then(|| placed().map(|(id, attempt)| (id, (attempt.ran >= IMPORT).into())).collect()),
            contexts: self
                .is_exclusive
                .then(|| placed().filter(|(_, attempt)| attempt.mib > 0).count() as u32),
            ..GpuScope::default()
        }
    }

    /// Runs the jobs to their end, and leaves each with its history.
    fn play(&self, jobs: &mut [Job]) -> Played {
        let (mut scheduler, mut played, host) =
            (Scheduler::default(), Played::default(), scopes(&[0], 1 << 20, 16));
        for (at, job) in jobs.iter_mut().enumerate() {
            let (id, route) = (TaskId(at as u64), if job.may_retry { Route::Shim } else { Route::Once });
            let known = job.known.iter().cloned().collect();
            let gpu =
                GpuRequest { limits: self.limits, may_retry: job.may_retry, known, ..GpuRequest::default() };
            scheduler.submit(ms(0), id, request(at, route, gpu));
            job.ended = None;
        }
        while jobs.iter().any(|job| job.ended.is_none()) {
            played.time += TICK;
            assert!(played.time < ms(3_000_000), "it hangs: {jobs:?}");
            (0..jobs.len()).for_each(|at| self.advance(jobs, at, &mut scheduler, &mut played));
            let readings: Vec<_> = (0..self.gpus).map(|gpu| self.read(jobs, gpu)).collect();
            for (gpu, reading) in readings.iter().enumerate() {
                played.fullest = played.fullest.max(GPU_MIB - self.tenant - (reading.free.0 >> 20));
                played.widest = played.widest.max(
                    jobs.iter().filter(|job| job.attempt.is_some_and(|attempt| attempt.gpu == gpu)).count(),
                );
            }
            scheduler.observe(played.time, Observation::Gpus(readings));
            let Decision { gpu_orders, actions, .. } = scheduler.decide(played.time, &host);
            for order in gpu_orders {
                match order {
                    GpuOrder::Place { task, gpu } => {
                        assert!(actions.contains(&Action::Start { task, threads: 1 }));
                        jobs[task.0 as usize].attempt =
                            Some(Attempt { gpu: gpu.parse().unwrap(), ran: ms(0), mib: 0 });
                    }
                    GpuOrder::Wait { task, waits } => jobs[task.0 as usize].stands_still = waits,
                    _ => {}
                }
            }
            assert!(actions.iter().all(|action| jobs[action.task().0 as usize].attempt.is_some()));
        }
        played.lost = jobs.iter().filter(|job| job.ended == Some(false)).count();
        played
    }

    fn advance(&self, jobs: &mut [Job], at: usize, scheduler: &mut Scheduler, played: &mut Played) {
        let Some(Attempt { gpu, ran, mib: used }) = jobs[at].attempt.filter(|_| !jobs[at].stands_still)
        else {
            return;
        };
        let (id, now, ran, free) = (TaskId(at as u64), played.time, ran + TICK, self.read(jobs, gpu).free);
        let may_end = jobs[at].awaits.is_none_or(|other| {
            jobs[other].ended.is_some() || jobs[other].attempt.is_some_and(|attempt| attempt.mib > 0)
        });
        let (job, idle) = (&mut jobs[at], ran.saturating_sub(IMPORT + CONTEXT));
        let idleness = Idleness { time: idle, still: idle, ..Idleness::default() };
        scheduler.observe(now, Observation::Idleness(id, idleness));
        let wanted = if ran >= IMPORT + CONTEXT { job.mib } else { 0 };
        let runs_out = Bytes::mib(wanted - used) > free;
        job.attempt =
            (!runs_out && (idle < job.length || !may_end)).then_some(Attempt { gpu, ran, mib: wanted });
        if runs_out {
            scheduler.observe(now, Observation::OutOfGpuMemory { task: id, asked: Some(Bytes::mib(wanted)) });
        }
        if runs_out && scheduler.requeue(now, id, Killer::Ramjob) {
            played.retries += 1;
        } else if job.attempt.is_none() {
            let outcome = if runs_out { Outcome::Failed } else { Outcome::Succeeded };
            let recording = scheduler.finish(now, id, outcome, Bytes::ZERO).gpu;
            job.known = recording.map(|recording| Record {
                unit: unit(at).on_gpu(),
                source_size: 0,
                recording,
                cost: None,
                output: None,
            });
            job.ended = Some(!runs_out);
        }
    }
}

#[test]
fn a_test_suite_is_packed_closely_on_its_first_run_and_on_its_second() {
    for seed in 1..=60 {
        let mut dice = Random::new(seed);
        let mut jobs: Vec<_> = (0..40)
            .map(|at| {
                (
                    dice.between(0.0, 1.0),
                    if at < 8 { dice.between(20.0, 45.0) } else { dice.between(1.0, 5.0) },
                )
            })
            .collect();
        jobs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let uneven =
            |(_, percent)| Job { length: ms(dice.between(4500.0, 5200.0) as u64), ..job(percent + 0.75, 0) };
        let mut jobs: Vec<_> = jobs.into_iter().map(uneven).collect();
        let area: f64 = jobs.iter().map(|job| job.mib as f64 * (job.length + CONTEXT).as_secs_f64()).sum();
        let floor = IMPORT.as_secs_f64() + area / (0.7 * GPU_MIB as f64);
        let (cold, warm) = (World::one_gpu().play(&mut jobs), World::one_gpu().play(&mut jobs));
        let [over_cold, over_warm] = [&cold, &warm].map(|played| played.time.as_secs_f64() / floor);
        assert!(cold.lost == 0 && cold.retries <= 6 && over_cold < 1.6, "{cold:?} {floor}");
        assert!(
            warm.retries == 0 && warm.fullest <= GPU_MIB * 7 / 10 && over_warm < 1.25,
            "{warm:?} {floor}"
        );
    }
}

#[test]
fn a_job_that_another_waits_for_is_let_in_after_a_stall() {
    let mut jobs = [Job { awaits: Some(1), ..job(50.0, 1) }, Job { awaits: Some(0), ..job(45.0, 1) }];
    World::one_gpu().play(&mut jobs);
    let warm = World::one_gpu().play(&mut jobs);
    assert!(warm.lost == 0 && (60..70).contains(&warm.time.as_secs()), "{warm:?}");
    let capped = World { limits: GpuLimits { jobs: Some(1), ..GpuLimits::default() }, ..World::one_gpu() };
    assert_eq!(capped.play(&mut jobs).lost, 0);
}

#[test]
fn a_job_waits_for_another_program_only_for_a_while_and_only_if_that_can_help() {
    let crowded = World { tenant: GPU_MIB * 7 / 10, ..World::one_gpu() };
    for (percent, waits) in [(50.0, true), (120.0, false)] {
        let mut jobs = [job(percent, 1)];
        World::one_gpu().play(&mut jobs);
        let played = crowded.play(&mut jobs);
        assert_eq!((played.lost, played.retries, played.time.as_secs() >= 60), (1, 0, waits), "{played:?}");
        assert!(played.time.as_secs() < 70);
    }
}

#[test]
fn a_gpu_in_exclusive_mode_has_one_job_at_a_time() {
    for hides_opening in [false, true] {
        let (world, mut jobs) =
            (World { is_exclusive: true, hides_opening, ..World::one_gpu() }, vec![job(1.0, 3); 4]);
        for _ in ["first run", "with history"] {
            let played = world.play(&mut jobs);
            assert_eq!((played.lost, played.fullest), (0, GPU_MIB / 100), "{played:?}");
        }
    }
}

#[test]
fn a_test_that_runs_out_before_the_next_reading_is_known_to_have_had_company() {
    let (mut scheduler, world) = (Scheduler::default(), World { hides_opening: true, ..World::one_gpu() });
    for at in 0..2 {
        let gpu = GpuRequest { may_retry: true, is_in_a_worker: true, ..GpuRequest::default() };
        scheduler.submit(ms(0), TaskId(at as u64), request(at, Route::Once, gpu));
    }
    // A launch takes two readings.
    for starts in [0, 2] {
        scheduler.observe(TICK, Observation::Gpus(vec![world.read(&[Job::default(), Job::default()], 0)]));
        assert_eq!(scheduler.decide(TICK, &scopes(&[0], 1 << 20, 2)).actions.len(), starts);
    }
    assert_eq!(scheduler.gpu_use(TaskId(1)).unwrap().room, Bytes::mib(GPU_MIB));
    scheduler.observe(TICK, Observation::OutOfGpuMemory { task: TaskId(1), asked: None });
    assert!(scheduler.requeue(TICK, TaskId(1), Killer::Ramjob));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 4, ..ProptestConfig::default() })]

    #[test]
    fn no_job_that_fits_alone_is_lost_and_with_history_none_is_retried(
        sizes in prop::collection::vec((prop_oneof![Just(0.0), 0.5..8.0, 8.0..78.0], 1..6u64), 1..14),
        (gpus, tenant, cap) in (1..4usize, 0..GPU_MIB / 5, prop::option::of(1..4u32)),
        (hides_shares, hides_opening) in any::<(bool, bool)>(),
    ) {
        let limits = GpuLimits { jobs: cap, ..GpuLimits::default() };
        let world = World { gpus, tenant, limits, hides_shares, hides_opening, is_exclusive: false };
        let mut jobs: Vec<_> = sizes.iter().map(|&(percent, seconds)| job(percent, seconds)).collect();
        let cold = world.play(&mut jobs);
        prop_assert!(cold.lost == 0 && cold.widest <= cap.unwrap_or(99) as usize, "{:?}", cold);

        let is_known = jobs.iter().all(|job| job.known.is_some());
        prop_assert!(is_known || hides_shares);
        jobs.iter_mut().step_by(2).for_each(|job| job.may_retry = !is_known);
        let warm = world.play(&mut jobs);
        prop_assert_eq!(warm.lost, 0);
        let most = jobs.iter().map(|job| job.mib).fold((GPU_MIB - tenant) * 7 / 10, u64::max);
        prop_assert!(!is_known || (warm.retries == 0 && warm.fullest <= most), "{:?}", warm);
    }
}

/// Two workers of a pool each want `percent` of the GPU, and keep that while idle. Returns in which second the second
/// worker starts, and whether the user has been told of the first.
fn play_keeping_workers(percent: u64) -> (u64, bool) {
    play_idle_workers(Bytes::mib(GPU_MIB * percent / 100), &[])
}

/// [`play_keeping_workers`] for workers of any `size`, of which these records are `known`.
fn play_idle_workers(size: Bytes, known: &[Record]) -> (u64, bool) {
    let mut scheduler = Scheduler::default();
    for at in 0..2 {
        let gpu = GpuRequest { is_held_at_device: true, known: known.to_vec(), ..GpuRequest::default() };
        scheduler.submit(ms(0), TaskId(at), request(0, Route::Once, gpu));
    }
    let (mut shares, mut is_told) = (Vec::new(), false);
    for now in (0..100).map(|second| ms(1000 * second)) {
        for &(task, _) in &shares {
            let idleness = Idleness { time: now, still: now, ..Idleness::default() };
            scheduler.observe(now, Observation::Idleness(task, idleness));
        }
        let scope = GpuScope {
            total: Bytes::mib(GPU_MIB),
            free: Bytes::mib(GPU_MIB) - shares.iter().map(|&(_, share)| share).sum(),
            tasks: [TaskId(0), TaskId(1)].into(),
            shares: Some(shares.clone()),
            ..GpuScope::default()
        };
        scheduler.observe(now, Observation::Gpus(vec![scope]));
        for order in scheduler.decide(now, &scopes(&[0], 1 << 20, 2)).gpu_orders {
            match order {
                GpuOrder::Place { task, .. } if shares.is_empty() => shares.push((task, size)),
                GpuOrder::Place { .. } => return (now.as_secs(), is_told),
                order => is_told |= matches!(order, GpuOrder::KeepsMemory { .. }),
            }
        }
    }
    panic!("the second worker never starts");
}

#[test]
fn a_pools_worker_soon_starts_beside_an_idle_one_if_both_fit_and_otherwise_the_user_is_told() {
    let (fitting, too_large) = (play_keeping_workers(45), play_keeping_workers(60));
    assert!(matches!((fitting, too_large), ((8..15, false), (60.., true))), "{fitting:?} {too_large:?}");
}

#[test]
fn after_a_pool_has_run_out_a_worker_has_a_minute_alone_to_grow_and_is_soon_joined_once_it_has() {
    let phase = Phase { tool: "gpu".into(), arch: None, length: Millis(0), kib: vec![20_000 << 10] };
    let recording = Recording { phases: vec![phase], cut_short: true };
    let known = [Record { unit: unit(0).on_gpu(), source_size: 0, recording, cost: None, output: None }];
    let joined_after = |mib| play_idle_workers(Bytes::mib(mib), &known).0;
    let (small, grown) = (joined_after(900), joined_after(20_000));
    assert!(matches!((small, grown), (60..70, 8..15)), "{small} {grown}");
}

/// A test's worker keeps 60% of the GPU after the test, and another test then runs out.
#[test]
fn a_test_waits_for_an_idle_workers_memory_but_not_for_ever() {
    for (hides_shares, leaves_at) in [(false, 90), (true, 90), (false, 10_000)] {
        let (mut scheduler, kept) = (Scheduler::default(), Bytes::mib(GPU_MIB * 6 / 10));
        let mut starts = Vec::new();
        for now in (0..300).map(|second| ms(1000 * second)) {
            let submit = |scheduler: &mut Scheduler, at| {
                let gpu = GpuRequest { may_retry: true, is_in_a_worker: true, ..GpuRequest::default() };
                scheduler.submit(now, TaskId(at as u64), request(at, Route::Once, gpu));
            };
            match now.as_secs() {
                0 => submit(&mut scheduler, 0),
                3 => {
                    scheduler.finish(now, TaskId(0), Outcome::Succeeded, Bytes::ZERO);
                    submit(&mut scheduler, 1);
                }
                6 => {
                    assert!(scheduler.gpu_use(TaskId(1)).unwrap().had_company);
                    scheduler
                        .observe(now, Observation::OutOfGpuMemory { task: TaskId(1), asked: Some(kept) });
                    assert!(scheduler.requeue(now, TaskId(1), Killer::Ramjob));
                }
                _ => {}
            }
            let keeper = (3..leaves_at).contains(&now.as_secs()).then_some((TaskId(0), kept));
            let scope = GpuScope {
                total: Bytes::mib(GPU_MIB),
                free: Bytes::mib(GPU_MIB) - keeper.map_or(Bytes::ZERO, |(_, kept)| kept),
                tasks: [TaskId(0), TaskId(1)].into(),
                shares: (!hides_shares).then(|| keeper.into_iter().collect()),
                idle: keeper.iter().map(|&(task, _)| task).collect(),
                ..GpuScope::default()
            };
            scheduler.observe(now, Observation::Gpus(vec![scope]));
            let actions = scheduler.decide(now, &scopes(&[0], 1 << 20, 2)).actions;
            starts.extend(actions.iter().filter(|action| action.task() == TaskId(1)).map(|_| now.as_secs()));
        }
        let expected = if leaves_at == 90 { 90..93 } else { 120..190 };
        assert!(starts.len() == 2 && expected.contains(&starts[1]), "{starts:?}");
    }
}
