//! Order is the build's own.

use harness::{Project, project};

use crate::{WAYS, generations, until_exists};

/// Prints how make runs: `serial`, or `parallel`.
const SAYS_HOW: &str = "how:\n\t@echo $(if $(filter-out -j1,$(filter -j%,$(MAKEFLAGS))),parallel,serial)\n";

#[track_caller]
fn how(project: &Project, command: &str) -> String {
    project
        .sh(command)
        .ok()
        .stdout
        .lines()
        .rfind(|line| ["serial", "parallel"].contains(line))
        .unwrap()
        .to_owned()
}

#[test]
#[ignore = "needs tests/run"]
fn a_hand_written_makefile_is_serial_unless_somebody_asks_for_more() {
    for mut project in generations() {
        project
            .env("RAMJOB_JOBS", "4")
            .write("Makefile", SAYS_HOW)
            .write("top.mk", "top:\n\t+@$(MAKE) -j1\n");
        project.write("setup.py", "import os; os.system('make -j1')");
        for way in WAYS {
            for command in [
                "make", "/usr/bin/make", "make -j1", "env MAKEFLAGS=-j1 make", "make -j4 -f top.mk",
                "python3 setup.py",
            ] {
                assert_eq!(how(&project, &format!("{way} {command}")), "serial", "{way} {command}");
            }
            for command in ["make -j1", "env GNUMAKEFLAGS=-j1 make", "flock lock make -kj1"] {
                assert_eq!(
                    how(&project, &format!("RAMJOB_PARALLEL_MAKE=1 {way} {command}")),
                    "serial",
                    "{way} {command}"
                );
            }
            assert_eq!(how(&project, &format!("{way} make -j2")), "parallel");
            assert_eq!(how(&project, &format!("RAMJOB_PARALLEL_MAKE=1 {way} make")), "parallel");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cmakes_makefiles_are_widened_only_past_a_guess_and_not_a_hand_written_one_below_them() {
    for mut project in generations() {
        project.env("RAMJOB_JOBS", "3").write("hand/Makefile", SAYS_HOW);
        let meet = |name| format!("add_custom_target({name} ALL touch {name} COMMAND sh ../meet)\n");
        let below = "add_custom_target(below $(MAKE) -C ../hand)\nadd_custom_target(bare make -C ../hand)\n\
            add_custom_target(flags echo flags [ $(MAKEFLAGS) ])";
        project.write(
            "CMakeLists.txt",
            format!(
                "cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\n{}{}{below}",
                meet("one"),
                meet("two")
            ),
        );
        project
            .write("meet", format!("{}; {}", until_exists("one"), until_exists("two")))
            .sh("cmake -B b")
            .ok();
        project.write(
            "setup.py",
            "import os, sys; os.environ['MAX_JOBS'] = '1'; exit(os.system(sys.argv[1] + ' -j1') > 0)",
        );
        for command in ["cmake --build b", "make -C b"] {
            project
                .sh(&format!("rm -f b/one b/two; ramjob run -- python3 setup.py '{command}'"))
                .ok()
                .never_says("one recipe at a time");
        }
        for command in ["cmake --build b -t below", "make -C b below", "make -C b bare"] {
            assert_eq!(
                how(&project, &format!("ramjob run -- python3 setup.py '{command}'")),
                "serial",
                "{command}"
            );
        }
        for command in ["cmake --build b -t flags", "make -C b flags"] {
            // Other lines have the project's random name, which may hold a `-j` too.
            project
                .sh(&format!("ramjob run -- {command} 2>&1 | grep '^flags'"))
                .says("flags [")
                .never_says("-j");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn an_inner_make_keeps_its_own_width() {
    for mut project in generations() {
        let recipe = format!("@touch $@.on; {}; {}", until_exists("a.on"), until_exists("b.on"));
        project
            .write("inner.mk", format!("all: a b\na b:\n\t{recipe}\n"))
            .write("Makefile", "x:\n\t@MAKEFLAGS= make -j2 -f inner.mk\n");
        project.env("RAMJOB_JOBS", "2");
        WAYS.iter().for_each(|way| _ = project.sh(&format!("rm -f *.on; {way} make")).ok());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_typed_ninja_j1_is_serial_under_any_jobserver() {
    for mut project in generations() {
        project.with_standin().env("RAMJOB_JOBS", "4").like_sources("g++", 6, "hog 1 0 30");
        project
            .write("top.mk", "top:\n\t+ninja -j1\n")
            .write("typed.py", "import os; os.system('ninja -j1')");
        for command in
            ["ninja -j1", "make -j4 -f top.mk", "--parallel-make make -f top.mk", "python3 typed.py"]
        {
            project.sh(&format!("rm -f *.o; : > $TRACE; ramjob run {command}")).ok();
            assert_eq!((project.widest(), project.starts("")), (1, 6), "{command}");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn no_link_finds_a_jobserver_that_it_would_not_have_had() {
    for mut project in generations() {
        project
            .env("RAMJOB_JOBS", "3")
            .script("../bin/clang++", r#"[ "$1" = --version ] || echo "link sees [$MAKEFLAGS]""#);
        project.write("a.o", "").write("Makefile", "app:\n\t+clang++ a.o -o app\n");
        project.write("build.ninja", "rule link\n command = clang++ a.o -o app\nbuild app: link\n");
        for command in ["ninja", "make", "make -j", "--parallel-make make"] {
            project.sh(&format!("ramjob run {command}")).ok().says("link sees [").never_says("jobserver");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_summary_says_how_to_widen_a_serial_make() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, "");
    project
        .sh("ramjob run --jobs 2 -- make")
        .ok()
        .says("note: make ran one recipe at a time")
        .says("--parallel-make");
    project.sh("ramjob report").says("--parallel-make");
    for command in
        ["--jobs 2 make -j2", "--jobs 2 make -j1", "--jobs 1 make", "--jobs 2 --parallel-make make"]
    {
        project.sh(&format!("rm *.o; ramjob run {command}")).ok().never_says("one recipe at a time");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn variables_mean_what_they_mean_without_ramjob() {
    let project = project!();
    project
        .write(
            "Makefile",
            "MAX_JOBS ?= 128\nall:\n\t@env | grep -v -e ^_ -e SHLVL | sort; echo $(MAX_JOBS) $(MAKEFLAGS) $(MAKE)\n",
        )
        .write("a.c", "");
    let with_shims = "export PATH=$(ramjob shims):$PATH MAKEFLAGS='-l 4'";
    let plain = project.sh("export MAKEFLAGS='-l 4'; make | cat").stdout;
    assert_eq!(project.sh(&format!("{with_shims}; make | cat")).ok().says("128 -l4 make").stdout, plain);
    project.sh(&format!("{with_shims}; MAX_JOBS=-1 NVCC_THREADS=many gcc -c a.c")).ok();
    project
        .sh("MAX_JOBS=-1 ramjob run -- printenv MAX_JOBS")
        .ok()
        .says("-1\n")
        .says("MAX_JOBS: \"-1\" is not a count");
}
