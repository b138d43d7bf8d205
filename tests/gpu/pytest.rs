//! The plugin for pytest, with and without xdist.

use harness::{Outcome, Project, tools};

use crate::{Journal, OTHER_GPU, gated, with_a_c_job, with_a_gpu, with_gpus};

const TESTS: &str = r#"
import job, pytest

@pytest.mark.parametrize("name", "ab")
def test_big(name):
    job.note(f"start {name}")
    job.meet_rivals()
    job.allocate(6000, name)
    try:
        job.hold("grep -q ^short nvml/journal || [ $(grep -c ^took nvml/journal) = 2 ]")
    finally:
        job.free()
"#;

fn with_pytest(mut project: Project) -> Project {
    project.link("pytest", tools::installed("python/bin/pytest")).write("test_a.py", TESTS);
    project
}

#[test]
#[ignore = "needs tests/run"]
fn each_test_of_pytest_xdist_is_a_gpu_task() {
    let project = with_pytest(with_a_gpu());
    project.sh("JOB_RIVALS=2 pytest -n 2").exits(1).says("1 failed, 1 passed");
    Journal::take(&project);
    let run = gated(&project, "JOB_RIVALS=2 ramjob run --gpu -- pytest -n 2 --junitxml=j.xml");
    run.ok()
        .says("2 passed in")
        .says("GPU 0 (Stand-in): 2 tasks")
        .says("1 ran out")
        .never_says("Tried to allocate");
    assert_eq!(Journal::take(&project).count("start"), 3);
    assert!(project.read("j.xml").contains("tests=\"2\""));

    project.write("nvml/journal", "short\n").write("test_b.py", "def test_wrong(): assert 1 == 2");
    let again = gated(&project, "ramjob run --gpu -- pytest -n 2");
    again.exits(1).says("1 failed, 2 passed").says("0 ran out").says("heaviest test_a.py::test_big 5");
}

#[test]
#[ignore = "needs tests/run"]
fn what_a_worker_keeps_between_tests_is_no_part_of_their_size() {
    let project = with_pytest(with_a_gpu());
    let keeps =
        "(job.ROOT / 'held' / str(os.getpid())).write_text(os.environ['CUDA_VISIBLE_DEVICES'] + ' 6000')";
    project.write("test_a.py", format!("import job, os\n{keeps}\ndef test_a(): job.be_seen()"));
    for _ in ["first run", "with history"] {
        gated(&project, "ramjob run --gpu --report-json report -- pytest").ok().never_says("waits");
        assert_eq!(project.json("report")["jobs"][0]["gpu"]["peak_bytes"], 0);
    }
}

/// It reports a shortage, and closes its end at once. The retry could not start until `over` exists.
const HASTY_WORKER: &str = r#"
import subprocess
relay = subprocess.Popen(["ramjob", "gpu-test"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
print("test hasty", file=relay.stdin, flush=True)
assert relay.stdout.readline() == "run\n"
try:
    said = relay.communicate("failure CUDA out of memory. Tried to allocate 9000.00 MiB.\nshort 0\n", timeout=60)[0]
    assert "run" not in said
finally:
    open("over", "w").close()
"#;

#[test]
#[ignore = "needs tests/run"]
fn a_test_whose_worker_has_gone_does_not_wait_for_a_retry() {
    let project = with_a_gpu();
    project.write("worker.py", HASTY_WORKER).script(
        "build",
        "ramjob exec --gpu -- job 2000 a '[ -e over ]' &
        until grep -q ^took nvml/journal; do sleep 0.02; done
        python3 worker.py && wait",
    );
    gated(&project, "ramjob run -- ./build").ok().says("1 unfinished").says("1 retry").says("1 ran out");
}

#[test]
#[ignore = "needs tests/run"]
fn workers_are_spread_over_the_gpus_by_a_saved_plugin_too() {
    let project =
        with_pytest(with_gpus(&format!("{} 10000 Stand-in\n{OTHER_GPU} 10000 Stand-in", crate::GPU)));
    project.sh("ramjob pytest-plugin > ramjob_pytest.py; PYTHONPATH+=:. pytest -p ramjob_pytest -n 2").ok();
    let journal = Journal::take(&project);
    assert_eq!((journal.count("short"), journal.0.matches(OTHER_GPU).count()), (0, 1), "{}", journal.0);
}

/// Each module needs a model of MODEL MiB in the SCOPE, and each test takes MORE beside it.
const KEEPERS: &str = r#"
import functools, job, os, pytest

def load():
    job.take(int(os.environ["MODEL"]))

@pytest.fixture(scope=os.environ["SCOPE"].replace("cache", "function"))
def model(cached=functools.lru_cache(load)):
    if os.environ["SCOPE"] == "cache":
        yield cached()
    else:
        yield load()
        job.take(-int(os.environ["MODEL"]))
"#;

const KEEPERS_TEST: &str = r#"
import job, os, pytest

@pytest.mark.parametrize("round", range(2))
def test_it(model, round):
    job.meet_rivals()
    job.take(int(os.environ["MORE"]))
    job.take(-int(os.environ["MORE"]))
"#;

fn with_keepers() -> Project {
    let project = with_pytest(with_a_gpu());
    project.write("conftest.py", KEEPERS);
    for name in ["test_a.py", "test_b.py", "test_c.py"] {
        project.write(name, KEEPERS_TEST);
    }
    project
}

#[track_caller]
fn passes_with_keepers(project: &Project, command: &str) -> Outcome {
    Journal::take(project);
    let run = project.sh(command);
    run.ok().says("6 passed in").never_says("ran alone").never_says("other programs").never_says("crashed");
    run
}

#[test]
#[ignore = "needs tests/run"]
fn a_test_waits_for_what_another_worker_keeps() {
    for (scope, mode) in [("module", "loadfile"), ("session", "load"), ("cache", "load")] {
        let project = with_keepers();
        let command =
            format!("SCOPE={scope} MODEL=6000 MORE=0 ramjob run --gpu -- pytest -n 3 --dist {mode}");
        passes_with_keepers(&project, &command).never_says(" 0 ran out");
        if scope == "module" {
            passes_with_keepers(&project, &command).says(" 0 ran out");
        }
    }
}

/// Two workers have their models before either test takes more, and then neither test fits.
#[test]
#[ignore = "needs tests/run"]
fn workers_that_wait_for_each_other_give_way() {
    for (scope, mode) in [("session", "load"), ("cache", "load"), ("cache", "loadfile")] {
        let sizes = format!("JOB_RIVALS=2 SCOPE={scope} MODEL=3500 MORE=4000");
        let command = format!("{sizes} ramjob run --gpu -- pytest -n 2 --dist {mode}");
        passes_with_keepers(&with_keepers(), &command).never_says(" 0 ran out");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn workers_give_way_where_a_container_hides_their_memory() {
    let (project, sizes) = (with_keepers(), "JOB_RIVALS=2 SCOPE=cache MODEL=3500 MORE=4000");
    project.write("nvml/hidden", "");
    passes_with_keepers(
        &project,
        &format!("{sizes} unshare --pid --fork --mount-proc ramjob run --gpu -- pytest -n 2"),
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_test_that_cannot_fit_fails_once_and_leaves_its_modules_fixture_to_be_torn_down() {
    let project = with_keepers();
    let run = project.sh("SCOPE=module MODEL=3000 MORE=8000 ramjob run --gpu -- pytest test_a.py test_b.py");
    run.exits(1).says("4 failed in").says("although it ran alone").says("It needs a larger GPU");
    assert_eq!(Journal::take(&project).fullest(), 3000);
}

/// A timer that has not run out when a test begins to wait would run on, so each must have been cancelled by then.
const TIMERS: &str = r#"
import job, os, pytest, signal, sys

read = os.read

def note_timer(frame, event, function):
    if event == "c_call" and function is read and frame.f_back.f_code.co_name == "wait":
        job.note(f"waits with {signal.getitimer(signal.ITIMER_REAL)[0]}")

sys.setprofile(note_timer)

@pytest.fixture(autouse=True)
def has_a_timer():
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
"#;

#[test]
#[ignore = "needs tests/run"]
fn no_time_limit_runs_while_a_test_waits_and_each_attempt_has_one() {
    let project = with_pytest(with_a_gpu());
    project.write("conftest.py", TIMERS);
    let flags = "-n 2 --timeout 600 --timeout-method signal";
    project.sh(&format!("JOB_RIVALS=2 ramjob run --gpu -- pytest {flags}")).ok().says("1 ran out");
    let journal = Journal::take(&project);
    assert!(
        journal.count("waits") > 0 && journal.count("waits") == journal.count("waits with 0.0"),
        "{}",
        journal.0
    );
}

const WATCHFUL_TESTS: &str = r#"
import os, signal, subprocess, sys
from unittest import mock
import pytest

@pytest.fixture(scope="class")
def mocks():
    names = "subprocess.Popen os.read os.write gc.collect json.dumps builtins.print socket.socket"
    patches = [mock.patch(name) for name in names.split()]
    torch = mock.MagicMock()
    with mock.patch.dict(sys.modules, {"torch.cuda": torch, "cupy": torch}):
        yield [patch.start() for patch in patches] + [torch]
    mock.patch.stopall()

class TestMocks:
    @pytest.mark.parametrize("round", range(2))
    def test_unused(self, mocks, round):
        assert not any(each.mock_calls for each in mocks)

def test_no_children():
    with pytest.raises(ChildProcessError):
        os.wait()

def test_no_traces():
    assert sys.argv[1:] == ["-q"]
    assert "ramjob_pytest" not in sys.modules
    assert "pytest-plugin" not in str(sys.path) + os.environ["PYTHONPATH"]

@pytest.fixture
def sees_failures(request):
    yield
    assert request.session.testsfailed == 1

def test_fails(sees_failures):
    assert 1 == 2

def test_nested():
    os.makedirs("inner", exist_ok=True)
    with open("inner/inner.py", "w") as file:
        file.write("def test_inner(): pass")
    command = [sys.executable, "-m", "pytest", "-p", "saved", "inner/inner.py"]
    assert subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0
"#;

#[test]
#[ignore = "needs tests/run"]
fn tests_cannot_see_the_plugin_under_a_new_pytest_or_an_old_one() {
    for pytest in ["python/bin/pytest", "old-pytest/bin/pytest"] {
        let mut project = with_a_gpu();
        project.link("pytest", tools::installed(pytest)).write("test_a.py", WATCHFUL_TESTS);
        let run = project.sh("ramjob pytest-plugin > saved.py; ramjob run --gpu -- pytest -q");
        run.exits(1).says("1 failed, 5 passed").never_says("error").says("6 commands (1 failed)");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_test_whose_subprocess_runs_out_is_retried() {
    for call in ["check_call(command)", "run(command, capture_output=True); assert not result.returncode"] {
        let project = with_a_c_job(with_pytest(with_a_gpu()));
        let test = format!(
            "import job, subprocess
def test_a():
    command = ['./cjob', 'child', '6000', '1']
    job.note('began'); job.hold('grep -q \"^took rival.*6000\" nvml/journal')
    result = subprocess.{call}"
        );
        let script = "ramjob exec --gpu -- ./cjob rival 100 began 6000 short 2>/dev/null &
            until grep -q '^took rival' nvml/journal; do sleep 0.02; done; ramjob run --gpu -- pytest";
        gated(project.write("test_a.py", test), script).ok().says("1 passed in").says("1 ran out");
    }
}
