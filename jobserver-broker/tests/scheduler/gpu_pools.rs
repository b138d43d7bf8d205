//! A process pool on one GPU, on a busy machine where a pause or a resume takes a while to arrive.

use std::collections::VecDeque;
use std::time::Duration;

use jobserver_broker::model::{
    Bytes, GpuRequest, GpuScope, GroupId, Idleness, Route, TaskId, TaskRequest, Unit,
};
use jobserver_broker::scheduling::{GpuOrder, Observation, Scheduler};
use jobserver_broker::simulation::Random;

use crate::compiles::{ms, scopes};

const TICK: Duration = ms(50);
const GPU: Bytes = Bytes::mib(10_000);
/// What a worker has before its first job, and between its jobs.
const CONTEXT: Bytes = Bytes::mib(100);

#[derive(Default)]
struct Worker {
    is_admitted: bool,
    is_stopped: bool,
    /// The pauses (`true`) and resumes that are on their way, each with its time of arrival.
    signals: VecDeque<(Duration, bool)>,
    /// How long the present job has yet to run. A job only sleeps, so its worker always looks idle.
    job: Option<Duration>,
    used: Bytes,
}

struct Pool {
    workers: Vec<Worker>,
    /// The workers that wait for a job. The first has the queue's lock, so no other can take one.
    line: VecDeque<usize>,
    /// When each job is submitted, and its length.
    jobs: VecDeque<(Duration, Duration)>,
    job_size: Bytes,
}

impl Pool {
    fn advance(&mut self, now: Duration) {
        for (at, worker) in self.workers.iter_mut().enumerate() {
            if let Some(&(_, stops)) = worker.signals.front().filter(|&&(arrival, _)| arrival <= now) {
                worker.is_stopped = stops;
                worker.signals.pop_front();
            }
            if worker.is_stopped || !worker.is_admitted {
                continue;
            }
            match worker.job {
                Some(Duration::ZERO) => {
                    (worker.job, worker.used) = (None, CONTEXT);
                    self.line.push_back(at);
                }
                Some(left) => (worker.job, worker.used) = (Some(left.saturating_sub(TICK)), self.job_size),
                None if worker.used == Bytes::ZERO => {
                    worker.used = CONTEXT;
                    self.line.push_back(at);
                }
                None if self.line[0] == at && self.jobs.front().is_some_and(|&(due, _)| due <= now) => {
                    worker.job = self.jobs.pop_front().map(|(_, length)| length);
                    self.line.pop_front();
                }
                None => {}
            }
        }
    }

    fn used(&self) -> Bytes {
        self.workers.iter().map(|worker| worker.used).sum()
    }

    fn reading(&self) -> GpuScope {
        let workers = || (0..).map(TaskId).zip(&self.workers);
        GpuScope {
            total: GPU,
            free: GPU - self.used(),
            tasks: workers().map(|(id, _)| id).collect(),
            shares: Some(workers().map(|(id, worker)| (id, worker.used)).collect()),
            stopped: workers().filter(|(_, worker)| worker.is_stopped).map(|(id, _)| id).collect(),
            ..GpuScope::default()
        }
    }
}

/// Runs twelve jobs that come at odd moments. Returns the most memory that they have wanted together, and the longest
/// time for which a job was due and none ran. With `has_initializer`, the workers open the GPU before they take a job.
fn play(seed: u64, width: usize, job_size: Bytes, has_initializer: bool) -> (Bytes, Duration) {
    let mut dice = Random::new(seed);
    let mut draw = |most: f64| ms(dice.between(100.0, most) as u64);
    let (mut jobs, mut due) = (VecDeque::new(), Duration::ZERO);
    for number in 0..12 {
        due += draw(5000.0);
        jobs.push_back((due, if number % 5 == 4 { ms(12_000) } else { draw(1500.0) }));
    }
    let first_job = (!has_initializer).then_some(ms(500));
    let workers = (0..width).map(|_| Worker { job: first_job, ..Worker::default() }).collect();
    let mut pool = Pool { workers, line: VecDeque::new(), jobs, job_size };
    let (mut busy_at, mut longest_gap) = (Duration::ZERO, Duration::ZERO);

    let (mut scheduler, mut now, mut fullest) = (Scheduler::default(), Duration::ZERO, Bytes::ZERO);
    let ids = || (0..width as u64).map(TaskId);
    for id in ids() {
        let gpu = Some(GpuRequest { is_held_at_device: true, is_in_a_pool: true, ..GpuRequest::default() });
        let plain = TaskRequest::new(GroupId(0), Unit::command("worker".into(), String::new()));
        scheduler.submit(now, id, TaskRequest { route: Route::Once, gpu, ..plain });
    }
    while !pool.jobs.is_empty() || pool.line.len() < width {
        now += TICK;
        assert!(now < ms(200_000), "seed {seed}: the pool stalls");
        pool.advance(now);
        fullest = fullest.max(pool.used());
        if pool.used() >= job_size || pool.jobs.front().is_none_or(|&(due, _)| due > now) {
            busy_at = now;
        }
        longest_gap = longest_gap.max(now - busy_at);
        let idleness = Idleness { time: now, ..Idleness::default() };
        ids().for_each(|id| scheduler.observe(now, Observation::Idleness(id, idleness)));
        scheduler.observe(now, Observation::Gpus(vec![pool.reading()]));
        for order in scheduler.decide(now, &scopes(&[0], 1 << 20, 16)).gpu_orders {
            match order {
                GpuOrder::Place { task, .. } => pool.workers[task.0 as usize].is_admitted = true,
                GpuOrder::Wait { task, waits } if pool.workers[task.0 as usize].is_admitted => {
                    pool.workers[task.0 as usize].signals.push_back((now + draw(800.0), waits));
                }
                _ => {}
            }
        }
    }
    (fullest, longest_gap)
}

#[test]
fn no_job_of_a_pool_runs_out_however_late_a_pause_arrives() {
    for seed in 1..=20 {
        for (width, mib) in [(2, 6000), (3, 6000), (4, 4000)] {
            let (fullest, _) = play(seed, width, Bytes::mib(mib), false);
            assert!(fullest <= GPU, "seed {seed}: {width} workers with jobs of {mib} MiB want {fullest}");
        }
    }
}

#[test]
fn a_worker_that_has_had_no_job_does_not_stall_its_pool() {
    for seed in 1..=20 {
        for width in [2, 3, 4] {
            let (fullest, gap) = play(seed, width, Bytes::mib(6000), true);
            assert!(fullest <= GPU, "seed {seed}: {width} workers want {fullest}");
            assert!(gap < ms(20_000), "seed {seed}: {width} workers do nothing for {gap:?}");
        }
    }
}

/// The first worker is moved to the host in a job of 6000 MiB, and frees some of that as soon as it is back. The second
/// has had no job.
#[test]
fn a_worker_whose_return_from_the_host_was_never_seen_whole_still_takes_turns() {
    let mut scheduler = Scheduler::default();
    for id in [0, 1].map(TaskId) {
        let gpu = Some(GpuRequest { is_held_at_device: true, may_move: true, ..GpuRequest::default() });
        let plain = TaskRequest::new(GroupId(0), Unit::command("worker".into(), String::new()));
        scheduler.submit(ms(0), id, TaskRequest { route: Route::Once, gpu, ..plain });
    }
    let workers = vec![Worker::default(), Worker::default()];
    let mut pool = Pool { workers, line: VecDeque::new(), jobs: VecDeque::new(), job_size: GPU };
    let mut turns = 0;
    for now in (1..1200).map(|tick| TICK * tick) {
        let idleness = Idleness { time: now, ..Idleness::default() };
        [0, 1].into_iter().for_each(|id| scheduler.observe(now, Observation::Idleness(TaskId(id), idleness)));
        scheduler.observe(now, Observation::Gpus(vec![pool.reading()]));
        for order in scheduler.decide(now, &scopes(&[0], 1 << 20, 16)).gpu_orders {
            match order {
                GpuOrder::Place { task, .. } => {
                    let worker = &mut pool.workers[task.0 as usize];
                    (worker.is_admitted, worker.used) = (true, [Bytes::mib(6000), CONTEXT][task.0 as usize]);
                }
                GpuOrder::MoveToHost { task } => pool.workers[task.0 as usize].used = Bytes::ZERO,
                GpuOrder::Wait { task, waits } if pool.workers[task.0 as usize].is_admitted => {
                    let worker = &mut pool.workers[task.0 as usize];
                    if !waits && worker.used == Bytes::ZERO {
                        worker.used = Bytes::mib(3300);
                    }
                    turns += u32::from(worker.is_stopped && !waits);
                    worker.is_stopped = waits;
                }
                _ => {}
            }
        }
        assert!(
            pool.workers.iter().any(|worker| worker.is_stopped || !worker.is_admitted),
            "both run at {now:?}"
        );
    }
    assert!(turns > 2, "{turns}");
}
