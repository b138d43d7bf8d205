//! A wait or a pause causes no failure and never lasts for ever, and a failure after one mentions it.

use harness::{project, wait_until};
use nix::sys::signal::Signal;

use crate::{until_exists, until_logged};

#[test]
#[ignore = "needs tests/run"]
fn tests_that_fit_together_are_not_paused_for_long_on_a_guess() {
    for runner in ["ctest -j3", "env CTEST_PARALLEL_LEVEL=3 ctest", "xargs -a tests -P3 -n1 timeout 30 sh"] {
        let mut project = project!();
        let test = |n| format!("add_test(t{n} sh test)\nset_tests_properties(t{n} PROPERTIES TIMEOUT 30)\n");
        project.with_standin().write("CTestTestfile.cmake", (0..3).map(test).collect::<String>());
        project.write("test", "exec hog 70 7000 0").write("tests", "test\n".repeat(3));
        project.capped(300, &format!("ramjob run --report-json r.json -- {runner}")).ok().says("3 commands");

        let report = project.json("r.json");
        let mut pauses = report["jobs"].as_array().unwrap().iter().map(|job| job["paused_seconds"].as_f64());
        assert!(pauses.all(|seconds| seconds < Some(5.0)), "{runner}: {report}");
    }
}

#[test]
fn a_compile_with_a_time_limit_waits_for_no_core() {
    let mut project = project!();
    project.with_standin().write("long.cpp", "touch begun; until [ -e small.o ]; do hog 8 50 50; done");
    let small = format!(
        "{}; timeout 14 g++ -c small.cpp -o small.o || {{ touch small.o; exit 1; }}",
        until_exists("begun")
    );
    project.write("small.cpp", "").script("build", &format!("g++ -c long.cpp & {small}; wait"));
    project.sh("ramjob run --jobs 1 -- ./build").ok().says("up to 2 at once");
}

#[test]
#[ignore = "needs tests/run"]
fn a_failure_after_a_pause_mentions_it_by_every_way_in() {
    let workers = "seq 2 | xargs -P2 -I{} hog 90 1500 300; exit 1";
    for build in ["ramjob run -- make", "PATH=$(ramjob shims):$PATH make"] {
        let mut project = project!();
        project.with_standin().write("Makefile", "all:\n\t./build").script("build", workers);
        project.sh(&format!("export RAMJOB_BUDGET=150M; {build}")).exits(2).says("had to pause (the longest");
    }
    let mut project = project!();
    project.with_standin().env("RAMJOB_BUDGET", "150M").env("RAMJOB_JOBS", "2");
    project.script("worker", &format!("touch $1; {}; hog 90 1500 300; exit 1", until_exists("1 -a -e 2")));
    project.sh("seq 2 | xargs -P2 -n1 ramjob exec -- ./worker").fails().says("had to wait or pause for");
}

#[test]
fn a_stopped_job_is_not_seen_by_a_shell_with_job_control() {
    let mut project = project!();
    project.with_standin().write("step", "set -m; hog 90 1000 300; exit $?");
    project
        .sh("ramjob run --budget 150M -- sh -c 'bash step & bash step && wait $!'")
        .ok()
        .never_says(" 0 pauses");
}

#[test]
#[ignore = "needs tests/run"]
fn a_parent_that_follows_its_child_into_a_stop_is_resumed_with_it() {
    let follower = "import os, signal, sys\nchild = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:])\n\
        while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]): os.kill(os.getpid(), signal.SIGSTOP)\n\
        exit(os.waitstatus_to_exitcode(status))";
    let (hog, script) = ("hog 90 1000 300", "script -qec 'exec hog 90 1000 300' /dev/null");
    for step in
        [script.to_owned(), format!("ramjob exec -- {script}"), format!("python3 f.py python3 f.py {hog}")]
    {
        let mut project = project!();
        project.with_standin().write("f.py", follower).write("build", format!("{step} & {step} && wait $!"));
        project.sh("ramjob run --budget 170M --jobs 2 -- sh build").ok().never_says(" 0 pauses");
    }
}

/// The first stage is busy until the last has begun, so no stall frees its core for 15 s.
#[test]
fn a_pipeline_of_tasks_takes_one_core() {
    let mut project = project!();
    project.env("RAMJOB_JOBS", "1").script("first", "touch begun; until [ -e last ]; do :; done; echo word");
    let last = format!("({}; exec ramjob exec -- sh -c 'touch last; cat')", until_exists("begun"));
    project.sh(&format!("ramjob exec -- timeout 12 ./first | tr w W | {last}")).ok().says("Word");
}

#[test]
#[ignore = "needs tests/run"]
fn a_frozen_broker_is_replaced() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "").write("held.cpp", until_exists("over"));
    let first = project.start("ramjob g++ -c held.cpp");
    wait_until("it compiles", || project.starts("") == 1);
    // A broker undoes a single SIGSTOP by itself. A tracer's stop lasts, as a frozen cgroup's does.
    let freeze = format!(
        "import ctypes, sys\nassert ctypes.CDLL(None).ptrace(16, {}, 0, 0) == 0\nopen('frozen', 'w')\nsys.stdin.read()",
        project.brokers()[0].pid
    );
    let second = format!("{}; ramjob g++ -c a.cpp -o a.o", until_exists("frozen"));
    project.write("freeze.py", freeze).sh(&format!("set -o pipefail; ({second}) | python3 freeze.py")).ok();
    project.write("over", "");
    first.finish().ok();
    assert_eq!(project.read("a.o"), "half whole\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shim_that_cannot_obey_a_kill_holds_nobody_for_ever_and_still_retries() {
    let mut project = project!();
    let small = format!("[ -e again ] || {{ hog 60 100 300000 & {}; kill $!; }}", until_exists("again"));
    project.with_standin().env("RAMJOB_BUDGET", "150M").env("RAMJOB_JOBS", "2");
    project.write("small.cpp", small).write("large.cpp", "hog 130 500 0");
    let first = project.start("exec ramjob g++ -c small.cpp -o small.o");
    project.sh(&until_logged("'\"held\":[0-9]\\{8\\}'", 1)).ok();
    first.signal(Signal::SIGSTOP);

    project.sh("ramjob g++ -c large.cpp -o large.o").ok();
    project.write("again", "");
    first.signal(Signal::SIGCONT);
    first.finish().ok();
    assert_eq!(project.read("small.o"), "half whole\n");
}
