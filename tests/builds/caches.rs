//! ccache and sccache.

use harness::project;

#[test]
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
fn ccaches_own_prefix_command_and_errors_come_through() {
    let project = project!();
    project.script("../bin/distribute", r#"touch distributed; exec "$@""#).write("bad.c", "int a = b;");
    let run = project.sh("ccache -o prefix_command=distribute; ramjob ccache gcc -c bad.c");
    assert_eq!(run.exits(1).count("undeclared"), 1);
    assert!(project.path("distributed").exists());
}

#[test]
fn with_sccache_ramjob_says_that_it_cannot_watch_and_stays_narrow() {
    let mut project = project!();
    let socket = project.outside("sccache.sock");
    project.newer("sccache").env("SCCACHE_SERVER_UDS", socket).env("SCCACHE_IDLE_TIMEOUT", "20");
    project.sources(
        "sccache gcc",
        (0..4).map(|index| (format!("f{index}.c"), format!("#include <stdlib.h>\nint a{index};"))),
    );
    let run = project.sh("trap 'sccache --stop-server' EXIT; ramjob run --jobs 4 -- ninja");
    run.ok().says("up to 1 at once").never_says("adopted").says("could not be watched for 4 jobs");
    assert!(
        run.stdout.lines().any(|line| line.starts_with("Cache misses ") && line.ends_with(" 4")),
        "{run}"
    );
    project.sh("ramjob profile export").never_says("f0.c");
}
