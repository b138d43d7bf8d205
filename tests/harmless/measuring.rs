//! Memory is measured rightly, and reports state only what is known.

use harness::{Project, project};

use crate::until_logged;

/// The peak in MiB of each task of a build that runs the Python `program`.
fn peaks(project: &Project, program: &str) -> Vec<u64> {
    // If the parent ended before its forks, the pages that they share with it would rightly become theirs.
    let wait_for_forks = "with contextlib.suppress(ChildProcessError):\n while os.wait(): pass";
    project.write(
        "step.py",
        format!("import contextlib, mmap, os, time\n{program}\ntime.sleep(1)\n{wait_for_forks}"),
    );
    project.script("build", "python3 step.py; true");
    project.sh("ramjob run --budget 400M --jobs 2 --report-json r.json -- ./build").ok();
    let report = project.json("r.json");
    report["jobs"].as_array().unwrap().iter().map(|job| job["peak_bytes"].as_u64().unwrap() >> 20).collect()
}

#[test]
#[ignore = "needs tests/run"]
fn a_shared_mapping_counts() {
    let peaks = peaks(
        &project!(),
        "held = mmap.mmap(-1, 80 << 20)\nfor at in range(0, 80 << 20, 4096): held[at] = 1",
    );
    assert!(matches!(peaks[..], [80..100]), "{peaks:?}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_heavy_process_with_idle_forks_is_one_task_whose_pages_count_once() {
    let peaks = peaks(&project!(), "held = b'x' * (80 << 20)\nos.fork() and os.fork()");
    assert!(matches!(peaks[..], [80..110]), "{peaks:?}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shared_mapping_that_forks_read_counts_once() {
    let touch = "for at in range(0, 80 << 20, 4096): held[at]";
    let program = format!("held = mmap.mmap(-1, 80 << 20)\n{touch} = 1\nos.fork() and os.fork()\n{touch}");
    let peaks = peaks(&project!(), &program);
    assert!(matches!(peaks[..], [80..110]), "{peaks:?}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_heavy_process_that_calls_a_compiler_is_a_task_and_so_is_the_compile() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "hog 20 0 500");
    let peaks = peaks(&project, "held = b'x' * (80 << 20)\ntime.sleep(1)\nos.system('g++ -c a.cpp')");
    assert!(matches!(peaks[..], [80..100, 20..30] | [20..30, 80..100]), "{peaks:?}");
}

#[test]
#[ignore = "needs tests/run"]
fn an_adopted_process_ends_as_it_was_seen_to_or_as_unknown() {
    for (status, seen) in [(0, "succeeded"), (1, "failed")] {
        let project = project!();
        project.write(
            "step.py",
            format!(
                "import os\nheld = b'x' * (40 << 20)\nos.system('''{}''')\nexit({status})",
                until_logged("started", 1)
            ),
        );
        project
            .sh("ramjob run --budget 200M --report-json r.json -- sh -c 'python3 step.py; sleep 0.5'")
            .ok();
        let state = project.json("r.json")["jobs"][0]["state"].take();
        assert!(state == seen || state == "unknown", "{state}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn each_kernel_kill_is_reported_although_the_build_ignores_it() {
    let mut project = project!();
    // The second victim is no task, so nothing shows which process it was.
    project
        .with_standin()
        .script("build", "ramjob exec -- hog 200 1000 0; RAMJOB_DISABLE=1 hog 200 0 0; true");
    let run = project.capped(100, "ramjob run --report-json r.json -- ./build");

    assert_eq!(run.ok().says("2 times for lack of memory: hog, 1 that ramjob cannot name").oom_kills(), 2);
    let report = project.json("r.json");
    assert_eq!((&report["kernel_kills"], &report["kernel_victims"][0]), (&2.into(), &"hog".into()));
}

#[test]
fn a_heavy_command_that_is_there_when_the_build_ends_is_in_the_summary() {
    let mut project = project!();
    project
        .with_standin()
        .script("build", &format!("hog 150 10 3000 & {}", crate::until_logged("queued", 1)));
    project.sh("ramjob run -- ./build").ok().says("1 command in");
}
