//! Jobs that cannot be killed, or not even measured.

use jobserver_broker::model::{Route, UnitKind};
use jobserver_broker::simulation::{Random, SimulatedTask, fixed, simulate};

use crate::compiles::{build, cpp, cuda, known, machine, phase, record, via};

#[test]
fn jobs_that_cannot_be_killed_are_paused_early_enough() {
    for route in [Route::Adopted, Route::Once] {
        for peak in [1500, 2500, 3200] {
            let tasks: Vec<_> =
                (0..8).map(|n| via(route, cuda(&format!("k{n}.cu"), &["sm_80"], peak))).collect();
            let machine = machine(4096, 8);
            assert!(build(&tasks, &machine).time < fixed(&tasks, &machine, 1).unwrap());
            let tasks: Vec<_> = (0..8).map(|n| via(route, cpp(&format!("k{n}.cpp"), 5000, peak))).collect();
            build(&tasks, &machine);
        }
    }
}

#[test]
fn small_jobs_that_have_finished_let_in_no_crowd_of_large_ones_that_cannot_be_killed() {
    for route in [Route::Adopted, Route::Once] {
        let peaks = [500, 450, 550, 2000, 1900, 2050, 500, 2000, 1950, 2000];
        let tasks: Vec<_> = peaks
            .iter()
            .enumerate()
            .map(|(n, &peak)| via(route, cpp(&format!("k{n}.cpp"), 2 * peak, peak)))
            .collect();
        let machine = machine(4096, 4);
        assert!(build(&tasks, &machine).time < fixed(&tasks, &machine, 1).unwrap());
    }
}

/// Each job outgrows what the last one showed. If a job lost its turn for that, all would grow until none
/// could end.
#[test]
fn jobs_that_cannot_be_killed_do_not_take_turns_at_growing() {
    let has_a_kill = |seed: &u64| {
        let mut random = Random::new(*seed);
        let task = |n| {
            let peak = if n == 0 { 65 } else { random.between(100.0, 195.0) as u64 };
            let steps =
                vec![phase("cc1plus", 400, &[1, 1]), phase("cc1plus", 350, &[0, peak / 2, peak, peak])];
            via(Route::Adopted, SimulatedTask::new(record(&format!("f{n}.cpp"), "gcc 12", steps)))
        };
        simulate(&(0..12).map(task).collect::<Vec<_>>(), &machine(400, 8)).kernel_kills > 0
    };
    // Seed 4 is lost if the order of turns changes, and 88 if a task that waits for its turn gets the headroom.
    assert_eq!((0..20).chain([88]).filter(has_a_kill).collect::<Vec<_>>(), [0u64; 0]);
}

#[test]
fn small_adopted_jobs_run_at_full_width() {
    let tasks: Vec<_> = (0..16).map(|n| via(Route::Adopted, cpp(&format!("{n}.cpp"), 2000, 300))).collect();
    let machine = machine(16_384, 8);
    assert!(build(&tasks, &machine).time < fixed(&tasks, &machine, 8).unwrap().mul_f64(1.05));
}

#[test]
fn unwatched_jobs_fill_seven_tenths_by_their_peaks_and_teach_nothing() {
    let width = |history: fn(SimulatedTask) -> SimulatedTask, peak| {
        let task = |n| via(Route::Unwatched, history(cpp(&format!("{n}.cpp"), 1000, peak)));
        let run = build(&(0..12).map(task).collect::<Vec<_>>(), &machine(10_000, 8));
        assert!(run.tasks.iter().all(|result| result.taught.is_none()));
        run.widest
    };
    assert_eq!(width(known, 2000), 3);
    assert_eq!(width(known, 9000), 1);
    assert_eq!(width(known, 100), 8);
    assert_eq!(width(|task| task, 100), 1);
}

#[test]
fn preprocessing_leaves_no_history_and_links_are_scheduled() {
    let of_kind = |kind, mut task: SimulatedTask| {
        task.actual.unit.kind = kind;
        task
    };
    let mut tasks: Vec<_> =
        (0..8).map(|n| of_kind(UnitKind::Preprocess, cpp(&format!("{n}.cpp"), 100, 20))).collect();
    tasks.extend((0..6).map(|n| of_kind(UnitKind::Link, cpp(&format!("lib{n}.so"), 4000, 2500))));
    let run = build(&tasks, &machine(4096, 8));
    assert!(run.tasks[..8].iter().all(|result| result.taught.is_none()));
    assert!(run.tasks[8..].iter().all(|result| result.taught.is_some()));
}
