//! Times the scheduler's own work: in a very wide build, and over very many tiny files.
//!
//! `cargo run --release -p jobserver-broker --example decision_cost`

use std::time::{Duration, Instant};

use jobserver_broker::model::{
    Bytes, Capacity, GroupId, Killer, Millis, Outcome, Phase, Record, Recording, Sample, Scope, StepSample,
    TaskId, TaskRequest, Unit,
};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};

const RUNNING: u64 = 256;
const WAITING: u64 = 1024;
const LOOK: Duration = Duration::from_millis(250);

fn main() {
    for history in [true, false] {
        wide(history, Bytes::gib(450));
    }
    [8, 128].into_iter().for_each(tiny);
}

/// A spike and a plateau over 128 seconds, of a height that differs from job to job.
fn level(job: u64, seconds: u64) -> Bytes {
    let shape = if seconds < 40 { 100 + 90 * seconds } else { 900 + 30 * (seconds % 16) };
    Bytes::mib(shape * (80 + job * 7 % 40) / 100)
}

fn scopes(memory: Bytes, cores: u32) -> [Scope; 2] {
    [Capacity::Memory(memory), Capacity::Cores(cores)]
        .map(|capacity| Scope { groups: vec![GroupId(1)], capacity })
}

fn request(job: u64, history: bool) -> TaskRequest {
    let source = format!("csrc/kernels/family{}/kernel_{job}.cu", job % 40);
    let unit = Unit { source, compiler: "nvcc 13.0.88".into(), ..Unit::default() };
    let kib = (0..64).map(|slice| (level(job, 2 * slice + 1).0 >> 10) as u32).collect();
    let phase = Phase { tool: "cicc".into(), arch: None, length: Millis(128_000), kib };
    let recording = Recording { phases: vec![phase; 3], cut_short: false };
    let known = history
        .then(|| Record { unit: unit.clone(), source_size: 1, recording, cost: None, output: None })
        .into_iter()
        .collect();
    TaskRequest { source_size: 1, known, ..TaskRequest::new(GroupId(1), unit) }
}

/// Memory binds and cores are idle, so each decision goes through the whole queue.
fn wide(history: bool, memory: Bytes) {
    let mut scheduler = Scheduler::default();
    let limits = scopes(memory, 512);
    // Each started job: its id, the samples for which it has worked, and whether it is running.
    let mut started: Vec<(u64, u64, bool)> = Vec::new();
    let (mut submitted, mut finished, mut now) = (0, 0, Duration::ZERO);
    let (mut decisions, mut rounds, mut widths) = (Vec::new(), Vec::new(), Vec::new());
    while finished < 2 * RUNNING {
        while submitted < finished + started.len() as u64 + WAITING {
            scheduler.submit(now, TaskId(submitted), request(submitted, history));
            submitted += 1;
        }
        now += LOOK;
        let mut observing = Duration::ZERO;
        started.retain_mut(|(job, looks, running)| {
            *looks += u64::from(*running);
            let (phase, memory) = (*looks / 512, level(*job, *looks % 512 / 4));
            let steps = vec![StepSample { id: phase as u32, tool: "cicc".into(), arch: None, memory }];
            if phase < 3 {
                observing += timed(|| {
                    scheduler
                        .observe(now, Observation::Memory(TaskId(*job), &Sample { total: memory, steps }))
                })
                .0;
            } else {
                scheduler.finish(now, TaskId(*job), Outcome::Succeeded, Bytes::ZERO);
                finished += 1;
            }
            phase < 3
        });
        let (deciding, decision) = timed(|| scheduler.decide(now, &limits));
        for action in decision.actions {
            match action {
                Action::Start { task: job, .. } => started.push((job.0, 0, true)),
                Action::Pause(job) | Action::Resume(job) => {
                    started
                        .iter_mut()
                        .filter(|(id, ..)| *id == job.0)
                        .for_each(|(.., running)| *running ^= true);
                }
                Action::Kill(job) => {
                    started.retain(|(id, ..)| *id != job.0);
                    scheduler.requeue(now, job, Killer::Ramjob);
                }
            }
        }
        let width = started.iter().filter(|(.., running)| *running).count();
        if width as u64 >= RUNNING {
            decisions.push(deciding);
            rounds.push(observing);
            widths.push(width);
        }
    }
    decisions.sort();
    rounds.sort();
    widths.sort();
    let count = decisions.len();
    println!(
        "{} running, {WAITING} waiting, {}: a decision takes {:.0?} (median of {count}; 99th percentile {:.0?}), a round of samples {:.0?}",
        widths[count / 2],
        if history { "warm" } else { "cold" },
        decisions[count / 2],
        decisions[count * 99 / 100],
        rounds[count / 2],
    );
}

/// Each file ends before any sample, and costs a submission, two decisions and a finish.
fn tiny(cores: u32) {
    let mut scheduler = Scheduler::default();
    let limits = scopes(Bytes::gib(2 * u64::from(cores)), cores);
    let mut running = std::collections::VecDeque::new();
    let mut costs = Vec::new();
    for job in 0..20_000 {
        let (now, mut request) = (Duration::from_millis(10 * job) / cores, request(job, false));
        request.unit.compiler = "gcc 12.2.0".into();
        let mut decide = |scheduler: &mut Scheduler| {
            for action in scheduler.decide(now, &limits).actions {
                if let Action::Start { task: job, .. } = action {
                    running.push_back(job);
                }
            }
            running.len()
        };
        let (submitting, width) = timed(|| {
            scheduler.submit(now, TaskId(job), request);
            decide(&mut scheduler)
        });
        if job >= 8 * u64::from(cores) {
            assert_eq!(width, cores as usize, "tiny files run at full width");
            let ended = running.pop_front().expect("a job is running");
            let (finishing, actions) = timed(|| {
                scheduler.finish(now, ended, Outcome::Succeeded, Bytes::mib(25));
                scheduler.decide(now, &limits).actions
            });
            running.extend(actions.iter().filter_map(|action| match action {
                Action::Start { task: job, .. } => Some(*job),
                _ => None,
            }));
            costs.push(submitting + finishing);
        }
    }
    let median = |costs: &[Duration]| {
        let mut costs = costs.to_vec();
        costs.sort();
        costs[costs.len() / 2]
    };
    let (first, last) = (median(&costs[..2000]), median(&costs[costs.len() - 2000..]));
    println!(
        "20000 tiny files on {cores} cores: a file costs {first:.0?} in the first 2000, {last:.0?} in the last"
    );
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let began = Instant::now();
    let result = work();
    (began.elapsed(), result)
}
