//! The estimate of what would have happened without ramjob, compared with what does happen.

use harness::project;

use crate::stats;

#[test]
#[ignore = "needs tests/run"]
fn only_tasks_that_could_have_run_together_pass_the_budget() {
    // In the last build, no compile may end before make has begun all three.
    for (make, millis, over_limit) in [("make", 200, 0), ("make -j2", 200, 0), ("make -j3", 2000, 1)] {
        let mut project = project!();
        project.with_standin().like_sources("g++", 3, &format!("hog 40 0 {millis}"));
        project.sh(&format!("ramjob run --budget 110M -- {make}")).ok();
        let stats = stats(&project);
        let figures = ["compiles", "over_limit_builds", "saved_builds"].map(|field| &stats[field]);
        assert_eq!(figures, [3, over_limit, over_limit], "{make}: {stats}");
    }
}

#[test]
fn threads_that_ramjob_gave_to_nvcc_do_not_count() {
    let mut project = project!();
    project
        .with_standin()
        .write("k.cu", "cicc 60 0 400 -arch compute_80 & cicc 60 0 400 -arch compute_90; wait");
    let archs = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    project.sh(&format!("ramjob run --jobs 2 -- nvcc {archs} -c k.cu -o k.o")).ok();
    let peak = stats(&project)["tightest"]["peak_bytes"].as_u64().unwrap() >> 20;
    assert!((55..90).contains(&peak), "{peak} MiB");
}

#[test]
#[ignore = "needs tests/run"]
fn the_estimate_agrees_with_the_kernel() {
    for (mib, dies) in [(200, true), (400, false)] {
        let mut project = project!();
        project.with_standin().like_sources("g++", 2, "hog 130 300 900");
        assert_eq!(project.capped(mib, "make -j2").oom_kills() > 0, dies);
        project.capped(mib, "ramjob run -- make -B -j2").ok();
        assert_eq!(stats(&project)["saved_builds"], u64::from(dies));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_that_ran_out_of_memory_was_not_saved() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "hog 300 100 100");
    project.capped(100, "ramjob run -- make").fails();
    let stats = stats(&project);
    let figures = ["failed_builds", "out_of_memory_builds", "over_limit_builds", "saved_builds"];
    assert_eq!(figures.map(|field| &stats[field]), [1, 1, 1, 0]);
    assert!(stats["tightest"]["peak_bytes"].as_u64() >= stats["tightest"]["limit_bytes"].as_u64());
}
