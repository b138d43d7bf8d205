//! `RAMJOB_LOG=debug`.

use harness::project;

#[test]
#[ignore = "needs tests/run"]
fn the_shims_and_the_broker_give_their_reasons() {
    let project = project!();
    project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile} .").ok();
    project.sh("ramjob run -- make").ok().never_says("debug:");
    project.sh("make clean; RAMJOB_LOG=debug ramjob run -- make").ok().says("since it is serial");
    project
        .sh("make clean; RAMJOB_LOG=debug ramjob run --budget 1G -- make -j")
        .ok()
        .says("recipes at once, from a jobserver")
        .says("main.cpp: asks for a grant")
        .says("main.cpp: runs: it has a core")
        .says("its history peaked at")
        .says("All tasks use");
    project.write("bad.cpp", "error");
    project.sh("RAMJOB_LOG=debug ramjob g++ -c bad.cpp").fails().says("so it is the compiler's own error");
}

/// A configure script takes any message for a failed test.
#[test]
fn a_probe_stays_silent() {
    let project = project!();
    project.write("conftest.c", "int main(void) { return 0; }");
    let probes = "ramjob gcc -c conftest.c && ramjob gcc -E conftest.c && ramjob gcc --version";
    assert_eq!(project.sh(&format!("export RAMJOB_LOG=debug; {probes}")).ok().stderr, "");
}
