//! Builds that something happens to, at a moment chosen by a seed.
//!
//! CI runs each fault once. For the long run: `FAULT_RUNS=500 cargo test --test faults -- --nocapture`;
//! `FAULT_SEED` is the first seed.

mod fault;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use fault::{FAULTS, Fault};
use harness::{Project, project, wait_until};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// The stand-ins mostly sleep, so several builds can run at once.
const WORKERS: usize = 10;
const FILES: usize = 6;

#[test]
fn no_fault_hangs_a_build_or_leaves_anything_behind() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, runs) = (setting("FAULT_SEED", 0), setting("FAULT_RUNS", FAULTS.len() as u64));
    let (next, finished) = (AtomicU64::new(first), AtomicU64::new(0));
    thread::scope(|threads| {
        for _ in 0..WORKERS {
            threads.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|&seed| seed < first + runs)
                {
                    let fault = FAULTS[seed as usize % FAULTS.len()];
                    let run = thread::Builder::new()
                        .name(format!("seed {seed}, {fault:?}"))
                        .spawn(move || one_run(seed, fault));
                    finished.fetch_add(run.unwrap().join().is_ok().into(), Ordering::Relaxed);
                }
            });
        }
    });
    println!("{runs} runs, {} violations", runs - finished.load(Ordering::Relaxed));
    assert_eq!(finished.into_inner(), runs);
}

fn one_run(seed: u64, fault: Fault) {
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat());
    let plan = (
        prop::collection::vec((5..70u32, 100..300u32), FILES),
        0..700u64,
        any::<prop::sample::Index>(),
        0..3usize,
    );
    let (sizes, delay, choice, tool) =
        plan.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng)).unwrap().current();

    let mut project = project!();
    let source = |(index, (mib, ms))| {
        (format!("f{index}.cpp"), format!("touch $TMPDIR/tmpxft$$; cicc {mib} {ms} 30; rm $TMPDIR/tmpxft$$"))
    };
    project.with_standin();
    if tool == 2 {
        project.newer("ninja").newer("make");
    }
    project.sources("g++", sizes.into_iter().enumerate().map(source));
    let tool = ["ninja", "make", "ninja"][tool];
    let run = project.start(&fault.script(tool));
    wait_until("the build has begun", || project.starts("") > 0);
    thread::sleep(Duration::from_millis(delay));
    fault.strike(&project, &run, choice);
    let outcome = run.finish();

    outcome.never_says("panicked").never_says("jobserver tokens");
    if !fault.may_fail_the_build() {
        assert_eq!(whole_objects(&project), FILES, "{}", outcome.ok());
    } else if outcome.status == 0 {
        assert_eq!(whole_objects(&project), FILES, "{outcome}");
    }
    wait_until("no process is left", || project.processes().is_empty());

    // The next build must take no half-written object for good, and must tidy up what a kill left.
    let again = project.sh(&format!("ramjob run --jobs 6 -- {tool}"));
    assert_eq!(whole_objects(&project), FILES, "{}\nafter {outcome}", again.ok());
    assert_eq!(project.sh("ls -A ../tmp").stdout, "", "{outcome}");
    wait_until("the broker has left", || project.brokers().is_empty());
}

fn whole_objects(project: &Project) -> usize {
    let is_whole = |index: &usize| {
        fs::read(project.path(&format!("f{index}.cpp.o"))).is_ok_and(|text| text == b"half whole\n")
    };
    (0..FILES).filter(is_whole).count()
}
