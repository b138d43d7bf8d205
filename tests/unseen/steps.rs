//! ninja runs ahead whatever its commands are, and the hook holds those that are no compiles.

use harness::{Project, project};

/// Adds `count` commands to build.ninja, each of which runs `command`.
fn add_steps(project: &Project, count: usize, command: &str) {
    let steps: String = (0..count).map(|number| format!("build s{number}: step\n")).collect();
    project.write(
        "build.ninja",
        format!("{}rule step\n command = {command}\n{steps}", project.read("build.ninja")),
    );
}

#[test]
#[ignore = "needs tests/run"]
fn compiles_are_started_ahead_beside_generators_and_all_keep_to_the_ceiling() {
    let mut project = project!();
    let until_queued = "until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c queued) -ge 8 ]; do :; done";
    project.with_standin().like_sources("g++", 8, until_queued).write("step.in", "");
    add_steps(&project, 8, "./generate step.in -o $out");
    project.sh("cp -P ../bin/g++ generate; ramjob run --jobs 2 -- ninja").ok().says("8 compiles");
    assert!(project.starts("") == 16 && project.widest() <= 2, "{}", project.read("../trace"));
}

#[test]
#[ignore = "needs tests/run"]
fn idle_commands_never_run_wider_than_they_would_have() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "").write("step.in", "sleep 3");
    add_steps(&project, 4, "./generate step.in -o $out");
    project.sh("cp -P ../bin/g++ generate; ramjob run --jobs 2 -- ninja -j2 s0 s1 s2 s3").ok();
    assert_eq!(project.widest(), 2);
}

#[test]
#[ignore = "needs tests/run"]
fn commands_that_wait_for_each_other_finish_under_a_lowered_j() {
    let meet = "touch $out.here; until [ $$(ls *.here | wc -l) = 3 ]; do sleep 0.1; done";
    for command in ["--jobs 2 ninja -j3", "--jobs 2 make -j3", "--jobs 2 python3 setup.py"] {
        let project = project!();
        add_steps(project.write("build.ninja", ""), 3, meet);
        project.write("Makefile", format!("all: a b c\na b c:\n\t{}\n", meet.replace("$out", "$@")));
        project.write("setup.py", "import subprocess; subprocess.check_call(['ninja', '-j3'])");
        project.sh(&format!("ramjob run {command}")).ok();
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_packages_j1_is_serial_unless_it_is_a_max_jobs_of_its_own() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "sleep 0.3");
    let widest = |before: &str, front: &str| {
        project.write("setup.py", format!("import os\n{before}\nos.system('ninja -j1')"));
        let run =
            project.sh(&format!("rm -f *.o; : > $TRACE; ramjob run --jobs 2 -- {front} python3 setup.py"));
        (project.widest(), run.ok().count("the -j1 that the package gave to ninja"))
    };
    assert_eq!(widest("", ""), (1, 1));
    assert_eq!(widest("", "env MAX_JOBS=1"), (1, 1));
    assert_eq!(widest("os.environ['MAX_JOBS'] = '1'", ""), (2, 0));
}

#[test]
#[ignore = "needs tests/run"]
fn a_make_that_is_not_marked_as_recursive_stays_parallel() {
    for (is_new, command) in [(false, "-- make -j"), (true, "-- make -j"), (true, "--jobs 2 -- make -j3")] {
        let mut project = project!();
        if is_new {
            project.newer("make");
        }
        project.write("Makefile", "all:\n\t@make -s -f inner.mk\n");
        project.write("inner.mk", "all: read write\nread:\n\tcat pipe\nwrite:\n\techo passed > pipe\n");
        project.sh(&format!("mkfifo pipe; ramjob run {command}")).ok().says("passed").never_says("warning");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_makefile_sees_no_number_for_a_bare_j() {
    let project = project!();
    project.write("Makefile", "all:\n\t@echo flags $(filter -j%,$(MAKEFLAGS)) end\n");
    project.sh("ramjob run -- make -j").ok().says("flags -j end");
}

#[test]
#[ignore = "needs tests/run"]
fn a_sub_make_that_leaves_its_jobserver_hands_down_its_own_flags() {
    let project = project!();
    project.write("Makefile", "a:\n\t@$(MAKE) -j b\nb:\n\t@$(MAKE) c\nc:\n\t@echo $(MAKEFLAGS)\n");
    assert!(crate::same_output(&project, "make -s -j2").contains("s -j\n"));
}

#[test]
#[ignore = "needs tests/run"]
fn a_ninja_in_the_background_of_a_script_hears_an_interrupt() {
    let project = project!();
    add_steps(project.write("build.ninja", ""), 1, "touch began; sleep 600");
    for ninja in ["ramjob run -- ninja", "env PATH=$(ramjob shims):$PATH ninja"] {
        let interrupt = "until [ -e began ]; do sleep 0.02; done; kill -INT $!; wait $!";
        project.sh(&format!("rm -f began; {ninja} & {interrupt}")).fails().says("interrupted by user");
    }
}
