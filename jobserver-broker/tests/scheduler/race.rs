//! The race in simulation, where time is counted rather than measured.

use jobserver_broker::simulation::{best_fixed, best_fixed_flags, floor, reserving_peaks, simulate};

use crate::compiles::build;
use crate::workloads::{CRAMPED, FARM, PROJECTS, SCENARIOS, TWO_CORES, distort, remember};

#[test]
fn each_scenario_meets_its_targets() {
    let targets = [(1.22, 1.12), (1.30, 1.15), (1.10, 1.05), (1.45, 1.25), (1.85, 1.45), (1.08, 1.05)];
    for (scenario, (cold_target, warm_target)) in SCENARIOS.iter().zip(targets) {
        let (mut cold, mut warm) = (1.0, 1.0);
        for seed in 1..=3 {
            let (files, machine) = (scenario.files(&scenario.recorded(), seed), scenario.machine(seed));
            let (first, mut second) =
                (scenario.one_build(&files, seed + 100), scenario.one_build(&files, seed + 200));
            let run = build(&first, &machine);
            remember(&mut second, &run);
            cold *= run.time.div_duration_f64(floor(&first, &machine)).cbrt();
            warm *= build(&second, &machine).time.div_duration_f64(floor(&second, &machine)).cbrt();
        }
        assert!((1.0..cold_target).contains(&cold), "{} cold: {cold}", scenario.name);
        assert!((1.0..warm_target).contains(&warm), "{} warm: {warm}", scenario.name);
    }
}

#[test]
fn a_first_build_of_other_recordings_beats_both_baselines() {
    let scenario = &SCENARIOS[4];
    for seed in 21..=23 {
        let files = scenario.files(&distort(&scenario.recorded(), seed), seed);
        let (tasks, machine) = (scenario.one_build(&files, seed), scenario.machine(seed));
        let time = build(&tasks, &machine).time;
        assert!(time < best_fixed(&tasks, &machine).unwrap().1);
        assert!(time < reserving_peaks(&tasks, &machine));
    }
}

#[test]
fn a_first_build_on_two_cores_does_not_lose_one_to_a_guess() {
    for (scenario, most) in TWO_CORES.iter().zip([1.3, 1.15]) {
        for seed in 1..=3 {
            let files = scenario.files(&scenario.recorded(), seed);
            let (tasks, machine) = (scenario.one_build(&files, seed), scenario.machine(seed));
            let over_floor = build(&tasks, &machine).time.div_duration_f64(floor(&tasks, &machine));
            assert!(over_floor < most, "{}: {over_floor}", scenario.name);
        }
    }
}

/// One replayed second of these files can take all of the headroom at once, so the kernel may kill one.
#[test]
fn a_first_build_on_a_cramped_machine_beats_the_best_fixed_flags() {
    for scenario in CRAMPED.iter().chain([&FARM, &PROJECTS[1]]) {
        let files = scenario.files(&scenario.recorded(), 1);
        let (tasks, machine) = (scenario.one_build(&files, 101), scenario.machine(1));
        let run = simulate(&tasks, &machine);
        assert!(run.finished(), "{} did not finish", scenario.name);
        assert!(run.time < best_fixed_flags(&tasks, &machine).unwrap(), "{}", scenario.name);
    }
}
