//! Builds that something happens to, at a moment chosen by a seed.
//!
//! CI runs each fault once, and `tests/long` many times. `FAULT_RUNS` is how many runs there are, and
//! `PROPTEST_RNG_SEED` the first one's seed.

mod fault;
mod work;

use std::time::Duration;
use std::{fs, thread};

use fault::{FAULTS, Fault, until_exists};
use harness::{Project, project, seeds, wait_until};
use proptest::prelude::*;
use work::WorkKind;

const FILES: usize = 6;

#[test]
#[ignore = "needs tests/run"]
fn no_fault_hangs_a_build_or_leaves_anything_behind() {
    let of_shims = FAULTS.iter().map(|&fault| (fault, WorkKind::Shimmed));
    let of_others =
        work::UNSHIMMED.iter().flat_map(|&kind| work::FAULTS_OF_ANY_WORK.map(|fault| (fault, kind)));
    let cases: Vec<_> = of_shims.chain(of_others).collect();
    seeds::run("FAULT_RUNS", cases.len() as u64, |seed| one_run(seed, cases[seed as usize % cases.len()]));
}

fn one_run(seed: u64, (fault, kind): (Fault, WorkKind)) {
    println!("seed {seed}: {fault:?} of {kind:?}");
    let plan = (
        prop::collection::vec((5..70u32, 100..300u32), FILES),
        0..700u64,
        any::<prop::sample::Index>(),
        0..4usize,
        any::<bool>(),
    );
    let (sizes, delay, choice, tool, has_lanes) = seeds::draw(seed, plan);

    let mut project = project!();
    let source = |(index, (mib, ms)): (usize, (u32, u32))| {
        let lane = |arch| format!("cicc {} {} 15 -arch=sm_{arch}", mib / 2, ms / 2);
        let steps = if has_lanes {
            format!("{} & {}; wait $!", lane(80), lane(90))
        } else {
            format!("cicc {mib} {ms} 30")
        };
        // Only a compiler's shim can remove what a killed attempt leaves.
        let work = if kind == WorkKind::Shimmed {
            format!("touch $TMPDIR/tmpxft$$; {steps}; rm $TMPDIR/tmpxft$$")
        } else {
            steps
        };
        // The last compile keeps the build going until the fault has struck.
        let hold = if index == FILES - 1 { until_exists("struck") } else { String::new() };
        (format!("f{index}.cpp"), format!("{}\n{hold}", fault.source(index, &work)))
    };
    project.with_standin().env("RAMJOB_HOOK", if kind == WorkKind::Adopted { "0" } else { "1" });
    if tool >= 2 {
        project.newer("ninja").newer("make");
    }
    let flags = if has_lanes { " --offload-arch=sm_80,sm_90" } else { "" };
    project.sources(&(kind.command(&project) + flags), sizes.into_iter().enumerate().map(source));
    project.write("inner.in", "touch proof").write("other.in", "cicc 150 300 100");
    let tool = ["ninja", "make -j"][tool % 2];
    let run = project.start(&fault.script(tool));
    wait_until("the build has begun", || project.starts(".cpp") > 0);
    // The moment is part of what the seed chooses.
    thread::sleep(Duration::from_millis(delay));
    fault.strike(&project, &run, choice);
    project.write("struck", "");
    let outcome = run.finish();

    outcome.never_says("panicked").never_says("jobserver tokens");
    if fault == Fault::CompileError {
        outcome.fails();
    } else if !fault.may_fail_the_build() || outcome.status == 0 {
        assert_eq!(whole_objects(&project), FILES, "{}", outcome.ok());
    }
    wait_until("no process is left", || project.processes().is_empty());

    // The next build must take no half-written object for good, and must tidy up what a kill left.
    let again =
        project.sh(&format!("find .. -path '*/history/*' -type p -delete; ramjob run --jobs 6 -- {tool}"));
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
