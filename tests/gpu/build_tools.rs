//! `ramjob run --gpu` around the real make, ninja and ctest.

use harness::Project;

use crate::{Journal, gated, with_a_gpu};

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

#[test]
#[ignore = "needs tests/run"]
fn a_run_in_which_nothing_opens_a_gpu_says_so() {
    with_a_gpu().sh("ramjob run --gpu -- true").ok().says("found no command that opened a GPU");
}

#[test]
#[ignore = "needs tests/run"]
fn ctest_sees_no_shortage_of_an_attempt_that_goes_on_for_long_after_it() {
    let suite = "import job, os, time; os.open('/dev/nvidiactl', 0); job.note('start'); job.meet_rivals()
try: job.allocate(6000, 'case')
except MemoryError as error: print('FAILED', error, flush=True); time.sleep(6); exit(1)
job.hold('grep -q ^short nvml/journal')";
    let tests = "add_test(a python3 suite.py)\nadd_test(b python3 suite.py)
        set_tests_properties(a b PROPERTIES FAIL_REGULAR_EXPRESSION FAILED)";
    let project = with_a_gpu();
    project.write("suite.py", suite).write("CTestTestfile.cmake", tests);
    retries_one_of_two(&project, "ramjob run --gpu -- ctest -j2");
}
