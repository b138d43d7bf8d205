//! ccache and sccache.

use harness::project;

#[test]
#[ignore = "needs tests/run"]
fn a_hit_waits_for_nothing_and_teaches_nothing_and_a_miss_is_scheduled() {
    for newer in [false, true] {
        let mut project = project!();
        if newer {
            project.newer("ccache");
        }
        project
            .with_standin()
            .write("long.cpp", "until [ -e done ]; do sleep 0.02; done")
            .write("hit.c", "int a;")
            .write("miss.c", "int b;");
        // The cache is filled without ramjob, so a hit also shows that the key is the same.
        project.sh("touch -d yesterday *.c; ccache gcc -c hit.c").ok();
        let steps = "g++ -c long.cpp & until grep -q long $TRACE; do sleep 0.02; done; ccache gcc -c hit.c; touch done; ccache gcc -c miss.c; wait";
        project
            .script("build", &format!("set -e; {steps}"))
            .sh("ramjob run --jobs 1 -- ./build")
            .ok()
            .says("2 compiles")
            .says("1 cache hit");
        project.sh("ramjob profile export").says("miss.c").never_says("hit.c");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn threads_do_not_change_the_key() {
    let mut project = project!();
    project.with_cuda().write("k.cu", "__global__ void k() {}");
    let compile = "ccache nvcc --threads 4 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -c k.cu -o k.o";
    project
        .sh(&format!("ramjob run --nvcc-threads 2 -- {compile}"))
        .ok()
        .says("1 compile ")
        .never_says("warning");
    project.sh(&format!("ramjob run --nvcc-threads 1 -- {compile}")).ok().says("1 cache hit");
    project.sh(&format!("{compile}; ccache --print-stats")).says("cache_miss\t1\n");
}

#[test]
#[ignore = "needs tests/run"]
fn ccaches_own_prefix_command_and_errors_come_through() {
    let project = project!();
    project.script("../bin/distribute", r#"touch distributed; exec "$@""#).write("bad.c", "int a = b;");
    let run = project.sh("ccache -o prefix_command=distribute; ramjob ccache gcc -c bad.c");
    assert_eq!(run.exits(1).count("undeclared"), 1);
    assert!(project.path("distributed").exists());
}

fn with_sccache(project: &mut harness::Project) {
    let socket = project.outside("sccache.sock");
    project.newer("sccache").env("SCCACHE_SERVER_UDS", socket).env("SCCACHE_IDLE_TIMEOUT", "60");
}

/// The real gcc behind a script, which first runs `then` for a real compile of one of the sources.
fn sccache_project(then: &str) -> harness::Project {
    let mut project = project!();
    with_sccache(project.with_standin());
    let script = format!(r#"case "$*" in *-E*) ;; *f?.c*) {then} || exit ;; esac; exec /usr/bin/gcc "$@""#);
    project.script("../bin/gcc", &script);
    project.sources("sccache gcc", (0..6).map(|index| (format!("f{index}.c"), format!("int a{index};"))));
    project
}

#[test]
#[ignore = "needs tests/run"]
fn sccaches_compilers_are_measured_so_small_ones_run_wide_and_a_hit_teaches_nothing() {
    let project = sccache_project("hog 20 50 400");
    let build = "ramjob run --jobs 3 --report-json report.json -- ninja";
    let run = project.sh(&format!("trap 'sccache --stop-server' EXIT; {build}"));
    run.ok().never_says("adopted").never_says("could not be watched");
    assert_eq!(project.json("report.json")["widest"], 3, "{run}");
    let measured = project.sh("ramjob profile export").ok().says("f5.c").stdout.clone();

    project.sh(&format!("trap 'sccache --stop-server' EXIT; rm *.o; {build}")).ok();
    assert_eq!(project.sh("ramjob profile export").stdout, measured);
}

#[test]
#[ignore = "needs tests/run"]
fn large_compiles_in_a_server_that_was_there_before_take_turns() {
    let project = sccache_project("hog 130 100 200");
    let with_server = |build: &str| {
        project.capped(
            250,
            &format!(
                "rm -rf *.o ~/.cache; sccache --start-server; trap 'sccache --stop-server' EXIT; {build}"
            ),
        )
    };
    assert!(with_server("ninja -j3").fails().oom_kills() > 0);
    let run = with_server("ramjob run --jobs 3 -- ninja");
    assert_eq!(run.ok().says("up to 1 at once").says("0 pauses, 0 retries").oom_kills(), 0);
}
