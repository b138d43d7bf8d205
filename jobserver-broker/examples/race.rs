//! Simulates the race, and prints each policy's time over the floor, and the bound that no policy can beat.
//!
//! `cargo run --release -p jobserver-broker --example race -- [SEEDS] [--varied] [--no-graph] [SCENARIO...] [RECORDINGS]`
//!
//! With `--varied`, each seed has recordings of its own: a part of the real ones, much distorted. With
//! `--no-graph`, the scheduler is told nothing of the build's chains.

#[path = "../tests/scheduler/workloads.rs"]
#[allow(dead_code, reason = "a part of it serves only the tests")]
mod workloads;

use jobserver_broker::simulation::{
    SimulatedBuild, best_fixed_flags, bound, floor, reserving_peaks, simulate,
};
use workloads::{CRAMPED, Compile, FARM, PROJECTS, SCENARIOS, TWO_CORES, distort, remember};

fn main() {
    let (mut seeds, mut varied, mut shows_graph, mut path) = (20, false, true, None);
    let (all, mut named) =
        (|| SCENARIOS.iter().chain(&CRAMPED).chain(&TWO_CORES).chain([&FARM]).chain(&PROJECTS), Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.parse() {
            Ok(count) => seeds = count,
            Err(_) if argument == "--varied" => varied = true,
            Err(_) if argument == "--no-graph" => shows_graph = false,
            Err(_) if all().any(|scenario| scenario.name == argument) => named.push(argument),
            Err(_) => path = Some(argument),
        }
    }
    println!(
        "Time over the floor, as the geometric mean of {seeds} seeds; pauses and retries for each build.\n"
    );
    println!(
        "| scenario | floor | bound | best fixed flags | peak reservation | cold | warm | pauses | retries | kernel kills |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    // A distorted file may not fit the small machines at all.
    let usual = all().filter(|scenario| !varied || SCENARIOS.iter().any(|usual| usual.name == scenario.name));
    for scenario in
        usual.filter(|scenario| named.is_empty() || named.iter().any(|name| name == scenario.name))
    {
        let recorded = path.as_ref().map_or_else(|| scenario.recorded(), Compile::read);
        let (mut logs, mut runs) = ([0.0; 6], [Vec::new(), Vec::new()]);
        for seed in 1..=seeds {
            let recorded = if varied { distort(&recorded, seed) } else { recorded.clone() };
            let (files, mut machine) = (scenario.files(&recorded, seed), scenario.machine(seed));
            machine.shows_graph = shows_graph;
            let (first, mut second) =
                (scenario.one_build(&files, seed + 100), scenario.one_build(&files, seed + 200));
            let cold = simulate(&first, &machine);
            remember(&mut second, &cold);
            let warm = simulate(&second, &machine);
            let least = floor(&first, &machine);
            let figures = [
                least.as_secs_f64(),
                bound(&first, &machine).div_duration_f64(least),
                best_fixed_flags(&first, &machine).map_or(f64::NAN, |time| time.div_duration_f64(least)),
                reserving_peaks(&first, &machine).div_duration_f64(least),
                cold.time.div_duration_f64(least),
                warm.time.div_duration_f64(floor(&second, &machine)),
            ];
            assert!(cold.finished() && warm.finished(), "{} did not finish with seed {seed}", scenario.name);
            logs.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure.ln());
            runs[0].push(cold);
            runs[1].push(warm);
        }
        let [least, tighter, fixed, peaks, cold, warm] = logs.map(|sum| (sum / seeds as f64).exp());
        let each = |count: fn(&SimulatedBuild) -> u32| {
            let [cold, warm] =
                runs.each_ref().map(|runs| f64::from(runs.iter().map(count).sum::<u32>()) / seeds as f64);
            format!("{cold:.1}, {warm:.1}")
        };
        let kills: u32 = runs.iter().flatten().map(|run| run.kernel_kills).sum();
        let (name, pauses, retries) = (scenario.name, each(|run| run.pauses), each(|run| run.retries));
        println!(
            "| {name} | {least:.1} s | {tighter:.2} | {fixed:.2} | {peaks:.2} | {cold:.3} | {warm:.3} | {pauses} | {retries} | {kills} |"
        );
    }
}
