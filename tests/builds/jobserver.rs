//! How wide make, ninja, meson and cargo run, on a jobserver of ours or of somebody else's.

use harness::{Project, project};

use crate::{last_report, meeting_of};

/// Each generation of ninja and make, with the stand-in.
fn generations() -> [Project; 2] {
    let (mut old, mut new) = (project!(), project!());
    old.with_standin().sh("ninja --version; make --version").says("1.11.").says("Make 4.3");
    new.with_standin()
        .newer("ninja")
        .newer("make")
        .sh("ninja --version; make --version")
        .says("1.13.")
        .says("Make 4.4");
    [old, new]
}

/// The stand-in under a name that no shim has, so that only tokens hold it back.
fn unshimmed(project: &Project, count: usize, width: usize) {
    project.sh("cp -P ../bin/g++ ../bin/generate").ok();
    project.like_sources("generate", count, &meeting_of(width));
}

#[test]
#[ignore = "needs tests/run"]
fn commands_that_are_no_compiles_run_as_wide_as_jobs_and_no_wider() {
    for project in generations() {
        unshimmed(&project, 9, 3);
        for command in ["ninja", "ninja -j9", "make -j", "make -j9", "MAKEFLAGS=-j9 make"] {
            project
                .sh(&format!("rm -f *.o; : > $TRACE; ramjob run --jobs 3 -- sh -c '{command}'"))
                .ok()
                .never_says("warning");
            assert_eq!(project.widest(), 3, "{command}");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn recursive_makes_draw_on_one_pool() {
    for project in generations() {
        unshimmed(&project, 6, 4);
        project.write("top.mk", "all: a b c\na b c:\n\t$(MAKE) -C $@\n.PHONY: a b c\n");
        project.sh("for d in a b c; do mkdir $d; cp *.cpp Makefile $d; done; ramjob run --jobs 4 -- make -j9 -f top.mk").ok().never_says("warning");
        assert_eq!((project.widest(), project.starts("")), (4, 18));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn make_started_from_python_runs_in_parallel_with_no_warning() {
    for project in generations() {
        unshimmed(&project, 6, 3);
        project.sh(r#"ramjob run --jobs 3 --parallel-make -- python3 -c 'import subprocess; subprocess.check_call(["make"])'"#).ok().never_says("jobserver");
        assert_eq!(project.widest(), 3);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn four_ninjas_at_once_run_no_more_compiles_than_cores() {
    for project in generations() {
        project.like_sources("g++", 5, &meeting_of(3));
        project.write("setup.py", "import subprocess\nall = [subprocess.Popen(['ninja', '-j32', '-C', d]) for d in 'abcd']\nexit(any([p.wait() for p in all]))");
        project.sh("for d in a b c d; do mkdir $d; cp *.cpp build.ninja $d; done; ramjob run --jobs 3 -- python3 setup.py").ok().says("20 compiles");
        assert_eq!(project.widest(), 3);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn under_another_jobserver_every_token_goes_back() {
    // ninja joins a jobserver from 1.13 on.
    for (project, tools) in generations().iter().zip([&["make"][..], &["make", "ninja"]]) {
        for tool in tools {
            project.like_sources("g++", 6, &meeting_of(3));
            project.write("outer.mk", format!("all:\n\t+ramjob run --jobs 8 -- {tool}\n"));
            // make counts its tokens as it exits, and complains if one is missing.
            project
                .sh("rm -f *.o; : > $TRACE; make -j3 -f outer.mk")
                .ok()
                .never_says("warning")
                .never_says("tokens");
            assert_eq!(project.widest(), 3, "{tool}");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn make_clean_all_stays_in_order() {
    let project = project!();
    project
        .write("Makefile", "clean:\n\ttest -z '$(filter -j%,$(MAKEFLAGS))'\nall:\n\ttouch made\n")
        .sh("ramjob run --jobs 4 --parallel-make -- make clean all && test -e made")
        .ok();
}

#[test]
#[ignore = "needs tests/run"]
fn meson_builds_through_the_shims_and_keeps_the_ccache_that_it_finds() {
    let project = project!();
    project
        .write("meson.build", "project('p', 'c')\nexecutable('p', 'a.c')")
        .write("a.c", "int main(void) { return 0; }");
    project
        .sh("ramjob run -- sh -ec 'meson setup b; meson compile -C b'")
        .ok()
        .says("1 compile and 1 link")
        .never_says("adopted");
    project.sh("meson compile -C b").ok().says("no work to do");
    project.sh("ninja -C b -t clean; ramjob run -- meson compile -C b").ok().says("1 cache hit");
}

#[test]
#[ignore = "needs tests/run"]
fn the_cmake_and_nvcc_of_a_build_script_are_scheduled_on_cargos_pool() {
    let mut project = project!();
    project.with_cuda().with_cargo();
    project.sh("cp -r $CHECKOUT/examples/cmake-cuda example").ok();
    project
        .write("Cargo.toml", "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'")
        .write("src/lib.rs", "");
    project.write("build.rs", r#"fn main() {
        let script = "echo $NUM_JOBS > jobs; export MAKEFLAGS=$CARGO_MAKEFLAGS; cmake -S example -B b && cmake --build b";
        let output = std::process::Command::new("sh").args(["-c", script]).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }"#);
    project
        .sh("ramjob run --jobs 2 -- cargo build --offline -j1")
        .ok()
        .never_says("adopted")
        .never_says("warning");

    assert_eq!(project.read("jobs"), "1\n");
    assert_eq!(
        crate::compiled(&last_report(&project)),
        ["build_script_build/build.rs [p]", "main.cpp", "p/lib.rs", "saxpy.cu"]
    );
}
