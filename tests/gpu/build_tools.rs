//! `ramjob run --gpu` around the real make, ninja, ctest and pytest-xdist.

use harness::{Project, tools};

use crate::{Journal, OTHER_GPU, gated, with_a_gpu, with_gpus};

/// Two jobs that start together, and of which one must be retried.
const RIVAL: &str = "job 6000 NAME 'grep -q ^short nvml/journal'";

#[track_caller]
fn retries_one_of_two(project: &Project, command: &str) -> String {
    let run = gated(project, &format!("JOB_RIVALS=2 {command}"));
    run.ok().says("GPU 0 (Stand-in): 2 tasks").says("1 ran out").never_says("Tried to allocate");
    let journal = Journal::take(project);
    assert_eq!((journal.count("start"), journal.count("took")), (3, 2), "{run}");
    run.stdout.clone()
}

#[test]
#[ignore = "needs tests/run"]
fn the_recipes_of_both_generations_of_make_are_gpu_tasks() {
    for is_newer in [false, true] {
        let mut project = with_a_gpu();
        if is_newer {
            project.newer("make");
        }
        project.write("a.c", "int a;").write("Makefile", "all: a.o\n\t$(MAKE) -f sub.mk");
        project.write("sub.mk", format!("all: a b\na b:\n\t{}", RIVAL.replace("NAME", "$@")));
        retries_one_of_two(&project, "ramjob run --gpu --report-json report -- make -j2");
        let report = project.json("report");
        assert_eq!((&report["compiles"], &report["commands"]), (&1.into(), &2.into()));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_makefile_sees_its_own_shell_flags_and_variables() {
    let makefiles = [
        "all:\n\t@echo -e 'a\\\\tb'\n\t@printf '%s\\n' $(SHELL) $(MAKEFILE_LIST) $(shell echo $$0)\n\t@./show \"a  b\" \\\n\t c",
        "SHELL := /bin/bash\n.SHELLFLAGS := -o pipefail -c\nexport\nall:\n\t@[[ a ]] && ./show $(SHELL)\n\t@false | ./show",
        "SHELL = /usr/bin/env bash\nall:\n\t@[[ a ]] && ./show $(SHELL)",
        "SHELL = /bin/bash\n.ONESHELL:\nall:\n\t@x=(1 2)\n\t./show $${x[1]} '$$x'",
        ".POSIX:\nall:\n\t@./show a; false; ./show b",
        "all: SHELL = python3\nall:\n\t@print(6 * 7)",
    ];
    for is_newer in [false, true] {
        let mut project = with_a_gpu();
        project.script("show", "printf '<%s>' \"$@\" \"$GPATH\"");
        if is_newer {
            project.newer("make");
        }
        for makefile in makefiles {
            let plain = project.write("Makefile", makefile).sh("make");
            let scheduled = project.sh("ramjob run --gpu -- make");
            assert_eq!(
                (scheduled.status, &scheduled.stdout),
                (plain.status, &plain.stdout),
                "{makefile}\n{scheduled}"
            );
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_commands_of_both_generations_of_ninja_are_gpu_tasks_and_stay_up_to_date() {
    for is_newer in [false, true] {
        let mut project = with_a_gpu();
        if is_newer {
            project.newer("ninja");
        }
        let rules = format!(
            "rule run\n  command = $line # it's a comment\nrule cc\n  command = /usr/bin/gcc -c $in\nbuild a.o: cc a.c\n\
            build a.done: run\n  line = {}\nbuild b.done: run\n  line = cd . && {}\n",
            RIVAL.replace("NAME", "a"),
            RIVAL.replace("NAME", "b")
        );
        project.write("a.c", "int a;").write("build.ninja", rules);
        retries_one_of_two(&project, "ramjob run --gpu -- ninja");
        project.sh("ninja").ok().says("no work to do");
        project.sh("ramjob run --gpu -- ninja").ok().says("no work to do");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ctests_tests_are_gpu_tasks_with_their_own_arguments_properties_and_results() {
    let inner = r#"
        foreach(name a b)
          add_test(NAME ${name} COMMAND job 6000 ${name} "grep -q ^short nvml/journal" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        endforeach()
        add_test(NAME "odd name" COMMAND sh -c "[ \"$#,$1\" = '2,a b' ] && [ $X = 1 ] && pwd | grep out/sub$" - "a b" "")
        set_tests_properties("odd name" PROPERTIES ENVIRONMENT X=1)"#;
    for (is_newer, command) in
        [(false, "make -C out test ARGS=-j3"), (true, "ctest --test-dir out -j3 --output-junit j.xml")]
    {
        let mut project = with_a_gpu();
        if is_newer {
            project.newer("cmake").newer("ctest");
        }
        let top =
            "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nenable_testing()\nadd_subdirectory(sub)";
        project.write("CMakeLists.txt", top).write("sub/CMakeLists.txt", inner).sh("cmake -B out").ok();
        let output = retries_one_of_two(&project, &format!("ramjob run --gpu -- {command}"));
        assert!(output.contains("100% tests passed"), "{output}");
        assert!(project.read("out/Testing/Temporary/LastTest.log").contains("odd name"));
        assert_eq!(project.path("out/j.xml").exists(), is_newer);

        project.write(
            "sub/CMakeLists.txt",
            "add_test(gone /no/such)\nset_tests_properties(gone PROPERTIES WILL_FAIL 1)",
        );
        project.sh("cmake -B out; ramjob run --gpu -- ctest --test-dir out").exits(8).says("Not Run");
    }
}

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
    let output = retries_one_of_two(&project, "ramjob run --gpu -- pytest -n 2 --junitxml=j.xml");
    assert!(output.contains("2 passed in") && project.read("j.xml").contains("tests=\"2\""), "{output}");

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
import json, subprocess
turn = subprocess.Popen(["ramjob", "gpu-test", "hasty"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
assert turn.stdout.readline() == "run\n"
report = {"failures": ["CUDA out of memory. Tried to allocate 9000.00 MiB."], "peak": 0}
try:
    assert turn.communicate(json.dumps(report) + "\n", timeout=60)[0] == ""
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

#[test]
#[ignore = "needs tests/run"]
fn a_run_in_which_nothing_opens_a_gpu_says_so() {
    with_a_gpu().sh("ramjob run --gpu -- true").ok().says("found no command that opened a GPU");
}
