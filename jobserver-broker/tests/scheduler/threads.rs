//! How many architectures nvcc works on at once.

use jobserver_broker::model::Threads;
use jobserver_broker::simulation::SimulatedTask;

use crate::compiles::{build, cuda, known, machine, with_threads};

const ARCHS: [&str; 4] = ["sm_80", "sm_86", "sm_89", "sm_90"];

fn auto(source: &str, peak_mib: u64) -> SimulatedTask {
    with_threads(Threads::UpTo(32), cuda(source, &ARCHS, peak_mib))
}

#[test]
fn one_file_with_memory_to_spare_is_as_fast_as_with_hand_set_threads() {
    let machine = machine(16_384, 8);
    let by_hand = build(&[with_threads(Threads::Exactly(4), auto("one.cu", 900))], &machine);
    for task in [auto("one.cu", 900), known(auto("one.cu", 900))] {
        let run = build(&[task], &machine);
        assert_eq!(run.tasks[0].threads, 4);
        assert!(run.time < by_hand.time.mul_f64(1.01));
    }
}

#[test]
fn threads_are_no_more_than_fit_together() {
    let threads = |peak| build(&[known(auto("one.cu", peak))], &machine(8192, 8)).tasks[0].threads;
    assert_eq!([1500, 3000, 6000].map(threads), [4, 2, 1]);
}

#[test]
fn threads_that_were_a_bad_guess_are_taken_back_before_the_kernel_kills() {
    let run = build(&[auto("one.cu", 6000)], &machine(8192, 4));
    assert_eq!((run.retries, run.tasks[0].threads), (1, 1));
}

#[test]
fn files_get_one_thread_while_others_wait() {
    let tasks: Vec<_> = (0..12).map(|n| known(auto(&format!("{n}.cu"), 500))).collect();
    let run = build(&tasks, &machine(65_536, 4));
    assert_eq!(run.widest, 4);
    assert!(run.tasks.iter().filter(|fate| fate.threads > 1).count() <= 1);
}

#[test]
fn history_is_the_same_at_any_thread_count() {
    let taught = |threads| {
        let task = with_threads(Threads::Exactly(threads), auto("one.cu", 1200));
        build(&[task], &machine(16_384, 8)).tasks.remove(0).taught.unwrap().phases
    };
    let (alone, together) = (taught(1), taught(4));
    assert_eq!(alone.len(), 10);
    assert_eq!(together.len(), 10);
    for (alone, together) in alone.iter().zip(&together) {
        assert_eq!((&alone.tool, &alone.arch), (&together.tool, &together.arch));
        assert!(alone.length.0.abs_diff(together.length.0) < 500, "{alone:?} {together:?}");
        assert!((alone.peak().as_mib() - together.peak().as_mib()).abs() < 100.0, "{alone:?} {together:?}");
    }
}
