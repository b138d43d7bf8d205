//! The bound is above the floor where peaks do not fit together, and no schedule beats it.

use jobserver_broker::model::Bytes;
use jobserver_broker::simulation::{
    Random, SimulatedMachine, SimulatedTask, best_fixed_flags, bound, floor, reserving_peaks, simulate,
};

use crate::compiles::{known, ms, phase_in_slices, record};

fn task(length: u64, mib: &[u64]) -> SimulatedTask {
    SimulatedTask::new(record("a.cpp", "gcc 12.2.0", vec![phase_in_slices(20, "cc1plus", length, mib)]))
}

#[test]
fn the_bound_is_reached_where_only_one_or_two_tasks_fit() {
    let machine = SimulatedMachine::new(Bytes::mib(1000), 8);
    for (mib, rounds) in [(520, 6.0), (340, 3.0)] {
        let tasks = vec![task(1000, &[mib]); 6];
        assert!((bound(&tasks, &machine).as_secs_f64() - rounds).abs() < 1e-6);
        assert!((reserving_peaks(&tasks, &machine).as_secs_f64() - rounds).abs() < 1e-6);
        assert!(floor(&tasks, &machine).as_secs_f64() < 0.7 * rounds);
    }
}

#[test]
fn climbs_to_peaks_that_never_fit_together_add_up() {
    let (tasks, machine) =
        (vec![known(task(1000, &[0, 800])); 8], SimulatedMachine::new(Bytes::mib(1000), 8));
    // Each task is above 200 MiB for 15 of its 21 slices.
    let least = bound(&tasks, &machine);
    assert!((least.as_secs_f64() - 8.0 * 15.0 / 21.0).abs() < 1e-6, "{least:?}");
    assert!(floor(&tasks, &machine) < least.mul_f64(0.6));
    assert!((least..least.mul_f64(1.3)).contains(&simulate(&tasks, &machine).time));
}

#[test]
fn no_schedule_beats_the_bound() {
    let mut tighter = 0;
    for seed in 1..=30 {
        let mut random = Random::new(seed);
        let mut draw = |low: u64, high: u64| random.between(low as f64, high as f64) as u64;
        let (least, machine) = (draw(0, 500), SimulatedMachine::new(Bytes::mib(1000), draw(2, 9) as u32));
        let tasks: Vec<_> = (0..draw(2, 9))
            .map(|_| known(task(draw(200, 1500), &[draw(0, 600), draw(least, 900), draw(least, 900)])))
            .collect();
        let (run, least_time) = (simulate(&tasks, &machine), bound(&tasks, &machine));
        assert!(run.finished());
        for time in [run.time, reserving_peaks(&tasks, &machine), best_fixed_flags(&tasks, &machine).unwrap()]
        {
            assert!(time + ms(1) >= least_time, "seed {seed}: {time:?} beats {least_time:?}");
        }
        tighter += u32::from(least_time > floor(&tasks, &machine).mul_f64(1.1));
    }
    assert!(tighter >= 10, "only {tighter} bounds are well above their floors");
}
