//! Tests that run once for each of many seeds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// The builds of these tests mostly wait, so several can run at once.
const WORKERS: usize = 10;

/// Runs `test` as often as the variable `count` says, or `usual` times. `PROPTEST_RNG_SEED` is the first seed.
pub fn run(count: &str, usual: u64, test: impl Fn(u64) + Sync) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, runs) = (setting("PROPTEST_RNG_SEED", 0), setting(count, usual));
    let (next, passed) = (AtomicU64::new(first), AtomicU64::new(0));
    thread::scope(|threads| {
        for _ in 0..WORKERS {
            threads.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for seed in seeds.take_while(|&seed| seed < first + runs) {
                    let test = &test;
                    let run = thread::Builder::new()
                        .name(format!("seed {seed}"))
                        .spawn_scoped(threads, move || test(seed));
                    passed.fetch_add(run.unwrap().join().is_ok().into(), Ordering::Relaxed);
                }
            });
        }
    });
    let violations = runs - passed.into_inner();
    println!("{runs} runs from seed {first}, {violations} violations");
    assert_eq!(violations, 0);
}

/// The value that `strategy` gives for `seed`.
pub fn draw<S: Strategy>(seed: u64, strategy: S) -> S::Value {
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat());
    strategy.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng)).unwrap().current()
}
