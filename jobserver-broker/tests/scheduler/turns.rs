//! Several builds at once, each of which gets its share. The builds are drawn from seeds.

use std::collections::BTreeMap;
use std::ops::Range;

use jobserver_broker::model::{
    BuildId, Bytes, Capacity, GroupId, Killer, Membership, Nice, Outcome, Scope, TaskId,
};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};
use jobserver_broker::simulation::{Random, SimulatedTask};

use crate::compiles::{known, ms, phase_in_slices, record, request, sample, scopes};

const LIMIT_MIB: u64 = 1000;
const TICK_MS: u64 = 100;
/// How many ticks a task lasts.
const LENGTHS: Range<u64> = 4..12;

/// One group of tasks, all of the same size.
#[derive(Clone, Copy)]
struct Package {
    build: u64,
    nice: i32,
    first_tick: u64,
    files: u64,
    mib: u64,
    has_history: bool,
    /// How many tasks its build tool has begun at once.
    window: usize,
}

fn endless(build: u64, mib: u64) -> Package {
    Package { build, nice: 0, first_tick: 0, files: u64::MAX, mib, has_history: true, window: 12 }
}

struct Compile {
    package: usize,
    ticks_left: u64,
    is_running: bool,
    is_started: bool,
}

/// What became of one package.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tally {
    /// The ticks that its tasks have run, added up.
    work: u64,
    /// The tick of each start, and the task.
    starts: Vec<(u64, TaskId)>,
}

struct Machine {
    cores: u32,
    own_limits: Vec<Scope>,
    seed: u64,
}

fn machine(cores: u32, seed: u64) -> Machine {
    Machine { cores, own_limits: Vec::new(), seed }
}

impl Machine {
    /// Each package's group is its index.
    fn run(&self, packages: &[Package], ticks: u64) -> Vec<Tally> {
        let (mut scheduler, mut random) = (Scheduler::default(), Random::new(self.seed));
        let groups: Vec<_> = (0..packages.len() as u64).collect();
        let limits = [scopes(&groups, LIMIT_MIB, self.cores), self.own_limits.clone()].concat();
        let membership =
            |package: &Package| Membership { build: BuildId(package.build), nice: Nice(package.nice) };
        scheduler.set_memberships((0..).map(GroupId).zip(packages.iter().map(membership)).collect());
        let (mut compiles, mut submitted) = (BTreeMap::<TaskId, Compile>::new(), vec![0; packages.len()]);
        let mut tallies = vec![Tally::default(); packages.len()];
        for tick in 0..ticks {
            let now = ms(tick * TICK_MS);
            compiles.retain(|&id, compile| {
                compile.ticks_left -= u64::from(compile.is_running);
                tallies[compile.package].work += u64::from(compile.is_running);
                if compile.ticks_left == 0 {
                    scheduler.finish(now, id, Outcome::Succeeded, Bytes::ZERO);
                } else if compile.is_started {
                    let seen = sample(7, "cc1plus", packages[compile.package].mib);
                    scheduler.observe(now, Observation::Memory(id, &seen));
                }
                compile.ticks_left > 0
            });
            for (at, package) in packages.iter().enumerate().filter(|(_, package)| tick >= package.first_tick)
            {
                let begun = compiles.values().filter(|compile| compile.package == at).count();
                for _ in 0..((package.window - begun) as u64).min(package.files - submitted[at]) {
                    let id = TaskId(submitted.iter().sum());
                    let ticks_left = random.between(LENGTHS.start as f64, LENGTHS.end as f64) as u64;
                    let phase = phase_in_slices(2, "cc1plus", ticks_left * TICK_MS, &[package.mib]);
                    let task = SimulatedTask::new(record(
                        &format!("p{at}/f{}.cpp", id.0),
                        "gcc 12.2.0",
                        vec![phase],
                    ));
                    scheduler.submit(
                        now,
                        id,
                        request(at as u64, if package.has_history { known(task) } else { task }),
                    );
                    compiles.insert(
                        id,
                        Compile { package: at, ticks_left, is_running: false, is_started: false },
                    );
                    submitted[at] += 1;
                }
            }
            for action in scheduler.decide(now, &limits).actions {
                let compile = compiles.get_mut(&action.task()).unwrap();
                compile.is_running = matches!(action, Action::Start { .. } | Action::Resume(_));
                compile.is_started = !matches!(action, Action::Kill(_));
                match action {
                    Action::Start { task, .. } => tallies[compile.package].starts.push((tick, task)),
                    Action::Kill(task) => assert!(scheduler.requeue(now, task, Killer::Ramjob)),
                    Action::Pause(_) | Action::Resume(_) => {}
                }
            }
            assert!(compiles.values().filter(|compile| compile.is_running).count() <= self.cores as usize);
        }
        tallies
    }
}

fn ratio(one: &Tally, other: &Tally) -> f64 {
    one.work as f64 / other.work as f64
}

#[test]
fn builds_share_the_cores_evenly_however_long_their_queues_are() {
    for (seed, cores) in (1..).zip([1, 2, 3, 4, 7]) {
        let packages = [Package { window: 40, ..endless(1, 10) }, endless(2, 1), endless(3, 5)];
        let tallies = machine(cores, seed).run(&packages, 400);
        for other in &tallies[1..] {
            let ratio = ratio(&tallies[0], other);
            assert!((0.85..1.18).contains(&ratio), "{cores} cores: {ratio}");
        }
        // In the first tick, some cores wait for more tasks to arrive.
        let work: u64 = tallies.iter().map(|tally| tally.work).sum();
        assert!(work >= 398 * u64::from(cores), "a core was idle");
    }
}

#[test]
fn builds_share_the_memory_evenly_whatever_the_size_of_their_tasks() {
    for (seed, (large, small)) in (1..).zip([(220, 220), (220, 55), (400, 100), (600, 150), (850, 100)]) {
        let tallies =
            machine(32, seed).run(&[endless(1, large), Package { window: 20, ..endless(2, small) }], 400);
        let [first, second] =
            [(0, large), (1, small)].map(|(at, mib)| (tallies[at].work * mib) as f64 / 400.0);
        assert!((0.6..1.67).contains(&(first / second)), "{large} and {small} MiB: {first} and {second}");
        assert!(first + second > 0.65 * LIMIT_MIB as f64, "{large} and {small} MiB: {first} and {second}");
    }
}

#[test]
fn nice_lowers_a_share_by_the_kernels_weights_and_never_to_nothing() {
    for (seed, (cores, nice)) in (1..).zip([(1, 5), (2, 10), (4, 3), (4, 10), (4, 19), (8, -5)]) {
        let tallies = machine(cores, seed).run(&[Package { nice, ..endless(1, 1) }, endless(2, 1)], 600);
        let [share, due] =
            [ratio(&tallies[0], &tallies[1]), Nice(nice).weight().into()].map(|odds| odds / (1.0 + odds));
        assert!((share - due).abs() < 0.05, "nice {nice} on {cores} cores: {share} for {due}");
        assert!(
            tallies[0].starts.iter().any(|&(tick, _)| tick > 300),
            "nice {nice} on {cores} cores starves"
        );
    }
}

#[test]
fn a_small_build_waits_only_for_tasks_that_are_running_already() {
    for seed in 1..=40 {
        let mut random = Random::new(!seed);
        let mut draw = |low: u64, high: u64| random.between(low as f64, high as f64) as u64;
        let large = Package { window: 30, has_history: seed % 4 > 0, ..endless(1, draw(5, 300)) };
        let small = Package {
            nice: draw(0, 20) as i32,
            first_tick: draw(20, 40),
            files: 1,
            has_history: seed % 3 > 0,
            ..endless(2, draw(5, 940))
        };
        let tallies =
            machine(draw(1, 13) as u32, seed).run(&[large, small], small.first_tick + LENGTHS.end + 1);
        assert!(!tallies[1].starts.is_empty(), "seed {seed}: {} MiB behind {} MiB", small.mib, large.mib);
    }
}

#[test]
fn no_build_starves_behind_a_stream_of_new_ones() {
    let newcomer = |at: u64| Package { first_tick: 4 * at, files: 1, ..endless(2 + at, 1) };
    let packages: Vec<_> = [endless(1, 1)].into_iter().chain((0..200).map(newcomer)).collect();
    let starts = &machine(1, 1).run(&packages, 1200)[0].starts;
    assert!(starts.iter().any(|&(tick, _)| tick > 100), "{starts:?}");
}

#[test]
fn what_a_build_cannot_use_under_its_own_limits_goes_to_the_other() {
    for capacity in [Capacity::Cores(1), Capacity::Memory(Bytes::mib(30))] {
        let own_limits = vec![Scope { groups: vec![GroupId(0)], capacity }];
        let packages = [Package { window: 40, ..endless(1, 20) }, endless(2, 20)];
        let tallies = Machine { own_limits, ..machine(8, 1) }.run(&packages, 600);
        assert!(tallies[0].work >= 598 && tallies[1].work >= 7 * 598, "{capacity:?}: {}", tallies[1].work);
    }
}

#[test]
fn the_packages_of_one_build_have_one_share_together() {
    let tallies = machine(4, 1).run(&[endless(1, 1), endless(1, 1), endless(1, 1), endless(2, 1)], 300);
    let share = tallies[3].work as f64 / (4.0 * 299.0);
    assert!((0.45..0.55).contains(&share), "{share}");
}

#[test]
fn a_build_alone_runs_the_same_under_nice() {
    for seed in 1..=3 {
        let run =
            |nice| machine(6, seed).run(&[150, 320].map(|mib| Package { nice, ..endless(1, mib) }), 100);
        assert_eq!(run(19), run(0));
    }
}
