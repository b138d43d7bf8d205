//! Builds that a fixed `-j` loses to the kernel.

use std::time::Duration;

use jobserver_broker::model::Bytes;
use jobserver_broker::simulation::{SimulatedBuild, SimulatedTask, fixed, floor, simulate};

use crate::compiles::{build, cpp, known, machine, ms, phase, record};

#[test]
fn a_heavy_file_among_hundreds_of_small_ones_does_not_starve() {
    let small = |n: u64| known(cpp(&format!("small/{n}.cpp"), 400 + n * 37 % 300, 220));
    for heavy in [cpp("heavy.cpp", 3000, 1230), known(cpp("heavy.cpp", 3000, 1230))] {
        let mut tasks: Vec<_> = (0..300).map(small).collect();
        tasks.push(heavy);
        let machine = machine(2048, 8);
        let run = build(&tasks, &machine);
        assert!(run.time < floor(&tasks, &machine).mul_f64(1.35), "{:?}", run.time);
    }
}

#[test]
fn a_file_that_ranks_last_is_not_passed_for_ever() {
    // The brief file ranks below all the others, and fits beside none of them.
    let brief = SimulatedTask::new(record("brief.cpp", "gcc 12.2.0", vec![phase("cc1plus", 20, &[900])]));
    let mut tasks: Vec<_> =
        (0..900).map(|n| known(cpp(&format!("{n}.cpp"), 300 + n % 7 * 30, 200))).collect();
    tasks[20] = known(brief);
    let run = build(&tasks, &machine(1024, 4));
    assert!(run.tasks[20].finished < run.tasks[600].finished);
}

/// A file that stays at a quarter of the memory for `seconds`, and one with no history that rises to `peak_mib`.
fn beside_a_level_file(seconds: u64, peak_mib: u64) -> SimulatedBuild {
    let level = vec![phase("cc1plus", 1000 * seconds, &[1000])];
    let level = known(SimulatedTask::new(record("level.cpp", "gcc 12.2.0", level)));
    build(&[level, cpp("rising.cpp", 3000, peak_mib)], &machine(4096, 4))
}

#[test]
fn a_paused_file_does_not_keep_most_of_the_memory_idle_for_long() {
    for (peak_mib, retries) in [(2880, 0), (3600, 1)] {
        let run = beside_a_level_file(60, peak_mib);
        assert!(run.tasks[1].finished.unwrap() < ms(4000), "{:?}", run.tasks[1].finished);
        assert_eq!(run.retries, retries);
    }
}

#[test]
fn a_file_that_is_about_to_end_is_not_killed_for_a_paused_one() {
    let run = beside_a_level_file(4, 3600);
    assert!(run.pauses > 0);
    assert_eq!(run.retries, 0);
}

#[test]
fn twenty_like_files_that_spike_together_are_not_killed_by_the_kernel() {
    let spike = |n| {
        let phases = vec![phase("cc1plus", 8000, &[30, 30, 30, 30, 1500, 200, 200, 200, 200])];
        SimulatedTask::new(record(&format!("kernel_{n}.cpp"), "gcc 12.2.0", phases))
    };
    let (tasks, machine): (Vec<_>, _) = ((0..20).map(spike).collect(), machine(8192, 20));
    assert_eq!(fixed(&tasks, &machine, 6), None);
    let run = build(&tasks, &machine);
    assert!(run.time < fixed(&tasks, &machine, 5).unwrap(), "{:?}", run.time);
}

#[test]
fn files_that_have_become_ten_times_larger_finish_and_history_follows() {
    let grown = |n| {
        let source = format!("{n}.cpp");
        SimulatedTask { known: vec![cpp(&source, 1000, 150).actual], ..cpp(&source, 10_000, 1500) }
    };
    let run = build(&(0..8).map(grown).collect::<Vec<_>>(), &machine(4096, 8));
    for result in run.tasks {
        let peak = result.taught.unwrap().peak().as_mib();
        assert!((1400.0..1600.0).contains(&peak), "{peak}");
    }
}

#[test]
fn another_program_takes_half_of_the_memory() {
    let tasks: Vec<_> = (0..24).map(|n| known(cpp(&format!("{n}.cpp"), 5000 + 200 * n, 1500))).collect();
    let mut machine = machine(8192, 8);
    machine.others = vec![(Duration::from_secs(4), Bytes::ZERO), (Duration::from_secs(8), Bytes::gib(4))];
    build(&tasks, &machine);
}

#[test]
fn a_file_that_fills_the_machine_runs_alone_and_is_never_paused() {
    let run = build(&[cpp("huge.cpp", 5000, 1020)], &machine(1024, 4));
    assert_eq!((run.pauses, run.retries), (0, 0));
    let mut tasks: Vec<_> = (0..12).map(|n| cpp(&format!("{n}.cpp"), 1000, 200)).collect();
    tasks[3] = cpp("huge.cpp", 5000, 1020);
    build(&tasks, &machine(1024, 4));
}

#[test]
fn a_file_that_cannot_fit_is_given_up_only_after_it_has_run_alone() {
    let mut tasks: Vec<_> = (0..12).map(|n| cpp(&format!("{n}.cpp"), 1000, 200)).collect();
    tasks[1] = cpp("too_big.cpp", 5000, 2000);
    let run = simulate(&tasks, &machine(1024, 4));
    let unfinished: Vec<_> = (0..12).filter(|&at| run.tasks[at].finished.is_none()).collect();
    assert_eq!(unfinished, [1]);
    assert!((1..=2).contains(&run.kernel_kills), "{}", run.kernel_kills);
    let bound = run.tasks[1].taught.as_ref().unwrap();
    assert!(bound.cut_short && bound.peak() > Bytes::mib(950));
}

#[test]
fn what_the_kernel_kills_too_fast_to_see_is_retried() {
    let sudden = |n| {
        SimulatedTask::new(record(&format!("{n}.cpp"), "gcc 12.2.0", vec![phase("cc1plus", 500, &[700])]))
    };
    let run = simulate(&(0..6).map(sudden).collect::<Vec<_>>(), &machine(1024, 4));
    assert!(run.finished() && run.kernel_kills > 0);
}

#[test]
fn tiny_files_run_at_full_width_without_being_sampled() {
    let tasks: Vec<_> = (0..1000).map(|n| cpp(&format!("src/{n}.c"), 5, 20)).collect();
    let mut machine = machine(4096, 8);
    machine.spawn = Duration::from_micros(50);
    let run = build(&tasks, &machine);
    assert!(run.time < fixed(&tasks, &machine, 8).unwrap().mul_f64(1.02), "{:?}", run.time);
    assert!(run.tasks.iter().all(|result| result.taught.as_ref().unwrap().peak() > Bytes::mib(17)));
}

#[test]
fn a_roomy_first_build_starts_at_full_width_at_once() {
    let tasks: Vec<_> = (0..32).map(|n| cpp(&format!("src/{n}.cpp"), 3000, 500)).collect();
    let run = build(&tasks, &machine(65_536, 16));
    assert_eq!(run.tasks.iter().filter(|result| result.started < ms(20)).count(), 16);
    assert_eq!(run.pauses, 0);
}

#[test]
fn files_that_are_known_to_be_brief_are_sampled_seldom_but_may_still_grow() {
    let mut tasks: Vec<_> = (0..100).map(|index| known(cpp(&format!("f{index}.c"), 40, 20))).collect();
    let run = build(&tasks, &machine(8000, 2));
    assert!(run.looks < 30, "{} looks", run.looks);

    for task in &mut tasks[50..54] {
        task.actual.recording = cpp("", 4000, 5000).actual.recording;
    }
    build(&tasks, &machine(8000, 2));
}

#[test]
fn calm_jobs_are_sampled_seldom() {
    let calm = |n| {
        SimulatedTask::new(record(&format!("{n}.cpp"), "gcc 12.2.0", vec![phase("cc1plus", 30_000, &[2])]))
    };
    let run = build(&(0..64).map(calm).collect::<Vec<_>>(), &machine(4096, 64));
    assert_eq!(run.widest, 64);
    assert!(run.looks < 6 * 30, "{} looks", run.looks);
}

#[test]
fn the_gentle_rise_after_a_spike_is_not_taken_for_another() {
    let file = |source, mib: &[u64]| {
        let phases = vec![phase("cudafe++", 500, &[1, 800]), phase("cicc", 24_000, mib)];
        SimulatedTask::new(record(source, "nvcc 13.0.88", phases))
    };
    let first = file("a.cu", &[0, 3000, 6000, 400, 700, 1000, 1300, 1500, 1700, 1800, 1900, 2000, 2000]);
    let second = file("b.cu", &[0, 1800, 3600, 400, 700, 1000, 1100, 1200, 1300, 1400, 1500, 1600, 1600]);
    // The second file waits only for the first one's spike, which is over after a quarter of the time.
    let run = build(&[first, second], &machine(8192, 2));
    assert!(run.time < ms(24_500 + 6500), "{:?}", run.time);
}
