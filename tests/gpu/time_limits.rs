//! Waiting for GPU memory uses up no time limit.

use harness::{Project, tools};

use crate::{Journal, gated, with_a_c_job, with_a_gpu};

/// Runs `runner` under `--gpu` while another build's job fills the GPU. That job ends `seconds` after a test has
/// begun to wait.
fn behind_a_hog(project: &Project, seconds: u32, runner: &str) -> harness::Outcome {
    let script = format!(
        "ramjob exec --gpu -- ./cjob hog 9000 over 2>/dev/null &
        until grep -q '^took hog' nvml/journal; do sleep 0.02; done
        {{ until grep -q '^start test' nvml/journal; do sleep 0.02; done; sleep {seconds}; echo over >>nvml/journal; }} &
        ramjob run --gpu -- {runner}"
    );
    let run = gated(project, &script);
    assert_eq!(Journal::take(project).fullest(), 9000, "{run}");
    run
}

#[test]
#[ignore = "needs tests/run"]
fn timeout_does_not_count_a_wait_and_still_ends_a_hang() {
    let project = with_a_c_job(with_a_gpu());
    behind_a_hog(&project, 3, "timeout 2 ./cjob test 2000 1").ok();
    gated(&project, "ramjob run --gpu -- timeout 2 ./cjob test 2000 never").exits(124).says("test has 2000");
}

#[test]
#[ignore = "needs tests/run"]
fn meson_does_not_count_a_wait() {
    let mut project = with_a_c_job(with_a_gpu());
    project.link("meson", tools::installed("new-meson/bin/meson"));
    let build = "project('p')\ntest('t', find_program('cjob'), args: ['test', '2000', '1'], timeout: 2)";
    project.write("meson.build", build).sh("meson setup out").ok();
    behind_a_hog(&project, 3, "meson test -C out --no-rebuild").ok();
}

/// This keeps time as lit does.
const LIT: &str = "import subprocess, threading
test = subprocess.Popen(['./cjob', 'test', '2000', '1'])
timer = threading.Timer(2, test.kill)
timer.start(); status = test.wait(); timer.cancel(); exit(status)";

#[test]
#[ignore = "needs tests/run"]
fn lit_does_not_count_a_wait() {
    behind_a_hog(with_a_c_job(with_a_gpu()).write("lit.py", LIT), 3, "python3 lit.py").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn under_ctest_a_hang_on_the_gpu_times_out_with_its_output_and_the_test_behind_it_passes() {
    for is_newer in [false, true] {
        let mut project = with_a_c_job(with_a_gpu());
        if is_newer {
            project.newer("ctest");
        }
        let tests = "add_test(hangs ./cjob hangs 9000 never)\nadd_test(waits ./waits)
            set_tests_properties(hangs PROPERTIES TIMEOUT 3)\nset_tests_properties(waits PROPERTIES TIMEOUT 3)";
        let waits =
            "until grep -q '^took hangs' nvml/journal; do sleep 0.02; done; sleep 0.3; ./cjob waits 2000 1";
        project.write("CTestTestfile.cmake", tests).script("waits", waits);
        let run = gated(&project, "ramjob run --gpu -- ctest -j2 --output-on-failure");
        run.exits(8).says("hangs (Timeout)").says("hangs has 9000").says("1 tests failed out of 2");
        assert_eq!(project.read("Testing/Temporary/LastTestsFailed.log"), "1:hangs\n");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ctest_reports_the_whole_time_of_a_test_that_runs_while_another_waits() {
    for is_newer in [false, true] {
        let mut project = with_a_c_job(with_a_gpu());
        if is_newer {
            project.newer("ctest");
        }
        let tests = "add_test(sleeps sleep 2)\nadd_test(waits ./cjob test 2000 1)
            set_tests_properties(waits PROPERTIES TIMEOUT 2)";
        behind_a_hog(project.write("CTestTestfile.cmake", tests), 3, "ctest -j2").ok();
        let costs = project.read("Testing/Temporary/CTestCostData.txt");
        let seconds = costs.lines().find_map(|line| line.strip_prefix("sleeps 1 ")?.parse::<f64>().ok());
        assert!(seconds >= Some(1.9), "{costs}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_limit_that_cannot_be_stopped_is_named_as_the_likely_cause() {
    let project = with_a_c_job(with_a_gpu());
    let runner =
        "./cjob test 2000 1 & until grep -qs '\"gpu.wait\"' $RAMJOB_STATE_DIR/logs/*; do sleep 0.1; done
        sleep 1.2; kill $!; wait $!; echo over >>nvml/journal";
    let script = "ramjob exec --gpu -- ./cjob hog 9000 over 2>/dev/null &
        until grep -q '^took hog' nvml/journal; do sleep 0.02; done; ramjob run --gpu -- sh runner";
    gated(project.write("runner", runner), script).ok().says("cjob was killed after it had waited");
}

/// Four children wait at once, each under another kind of limit. The script's own clock runs on.
const RUNNER: &str = r#"
import multiprocessing, subprocess, threading, time
TEST, began, passed = ["./cjob", "test", "2000", "1"], time.monotonic(), []
def run(): return subprocess.run(TEST, timeout=3, capture_output=True).returncode
def wait(): passed.append(subprocess.Popen(TEST).wait(3))
with multiprocessing.get_context("fork").Pool(1) as pool:
    in_a_worker, thread = pool.apply_async(run), threading.Thread(target=wait)
    thread.start()
    polled = subprocess.Popen(TEST)
    try: polled.wait(0.5)
    except subprocess.TimeoutExpired: print("a poll returns")
    passed.append(run())
    thread.join()
    print(passed + [in_a_worker.get(), polled.wait()], time.monotonic() - began > 4)
"#;

#[test]
#[ignore = "needs tests/run"]
fn subprocess_does_not_count_a_wait_in_any_thread_or_worker() {
    let project = with_a_c_job(with_a_gpu());
    behind_a_hog(project.write("runner.py", RUNNER), 5, "sh -c 'mkdir /dev/shm; python3 runner.py'")
        .ok()
        .says("a poll returns")
        .says("[0, 0, 0, 0] True");
}

/// One child hangs on the GPU, while another waits for its memory.
const HANG: &str = r#"
import subprocess, time
subprocess.run(["sleep", "0.1"], timeout=60)
print("untouched", subprocess._time is time.monotonic)
hangs = subprocess.Popen(["./cjob", "hangs", "9000", "never"], stdout=subprocess.PIPE)
hangs.stdout.readline()
time.sleep(0.3)
waits = subprocess.Popen(["./cjob", "waits", "2000", "1"])
try: hangs.communicate(timeout=2)
except subprocess.TimeoutExpired: hangs.kill(); print("timed out, and then", waits.wait(30))
"#;

#[test]
#[ignore = "needs tests/run"]
fn subprocess_still_ends_a_hang_and_is_untouched_until_a_gpu_task_starts() {
    let project = with_a_c_job(with_a_gpu());
    let run = gated(project.write("runner.py", HANG), "ramjob run --gpu -- python3 runner.py");
    run.ok().says("untouched True").says("timed out, and then 0");
}
