//! The order of a build that is a graph, under the real ninja and make.

use harness::{Outcome, project};

/// The seconds of the chain that the debug log gives for `source`.
fn chain_of(source: &str, run: &Outcome) -> f64 {
    let mut lines = run.stdout.lines().chain(run.stderr.lines()).filter(|line| line.contains(source));
    let chain =
        lines.find_map(|line| line.split_once("begins a chain of ")?.1.split_once("s, ")?.0.parse().ok());
    chain.unwrap_or_else(|| panic!("{source} has no measured chain: {run}"))
}

#[test]
#[ignore = "needs tests/run"]
fn under_ninja_the_deepest_file_goes_first_and_a_generators_time_is_remembered() {
    for newer in [false, true] {
        let mut project = project!();
        if newer {
            project.newer("ninja");
        }
        // Whichever file arrives first keeps the only core until the others have arrived.
        let source = "until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c queued) -ge 6 ]; do sleep 0.02; done";
        project.with_standin().like_sources("g++", 6, source);
        let generator =
            "rule generate\n  command = sleep 0.6 && cp $in $out\nbuild a$ table.h: generate f5.cpp.o\n";
        project.write("build.ninja", project.read("build.ninja") + generator);

        project.sh("ramjob run --jobs 1 -- ninja").ok();
        let trace = project.read("../trace");
        assert!(
            trace.lines().filter(|line| line.starts_with('+')).take(2).any(|line| line == "+ f5.cpp"),
            "{trace}"
        );
        let again =
            project.sh("rm *.o .ninja_log; cd ..; RAMJOB_LOG=debug ramjob run --jobs 1 -- ninja -C $OLDPWD");
        assert!(chain_of("f5.cpp", again.ok()) >= 0.6, "{again}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn under_make_the_chain_is_learned_from_the_last_build() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, "sleep 0.3");
    project.write("Makefile", project.read("Makefile") + "f1.cpp.o: f0.cpp.o\nf2.cpp.o: f1.cpp.o\n");
    let build = || project.sh("rm -f *.o; RAMJOB_LOG=debug ramjob run -- make -j8");

    build().ok().never_says("as measured");
    assert!(chain_of("f0.cpp", build().ok()) >= 0.8);
}

#[test]
#[ignore = "needs tests/run"]
fn under_make_a_version_stamp_in_the_flags_does_not_hide_the_last_build() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "sleep 0.3");
    project.write("Makefile", "b.o: f1.cpp a.o\na.o: f0.cpp\na.o b.o:\n\tg++ -DVERSION=$V -c $< -o $@\n");
    let build = |version| project.sh(&format!("RAMJOB_LOG=debug ramjob run -- make -B -j8 V={version}"));

    build(1).ok();
    assert!(chain_of("f0.cpp", build(2).ok()) >= 0.5);
}

#[test]
#[ignore = "needs tests/run"]
fn a_second_ninja_within_one_build_takes_over_from_the_first() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, "sleep 0.2");
    project.script("twice", "ninja && rm *.o && ninja");
    assert!(chain_of("f0.cpp", project.sh("RAMJOB_LOG=debug ramjob run --jobs 2 -- ./twice").ok()) >= 0.1);
}
