//! Builds that run at once take turns, and a program that a person is using is paused last.

use harness::{Project, project, wait_until};

/// Works until it can take the folder `ticket`, or until there is a file `open`. It spins, since a command that
/// sleeps would soon lose its core.
const AWAITS_A_TICKET: &str = "until [ -e open ] || { [ -d ticket ] && rmdir ticket; }; do :; done";

fn is_queued(project: &Project, source: &str) -> bool {
    project.sh(&format!("grep -q '{source}' ../state/logs/*")).status == 0
}

/// Fills two cores from `build.ninja`, queues a compile of another build, and lets one of the two commands end.
fn the_next_core_goes_to_the_small_build(project: &Project) {
    let large = project.start("ramjob run --jobs 2 -- ninja");
    wait_until("both cores are busy", || project.starts("") == 2);
    let small = project.write("f9.cpp", "").start("ramjob run --jobs 2 -- g++ -c f9.cpp -o f9.o");
    wait_until("the small build waits", || is_queued(project, "f9.cpp"));
    project.sh("mkdir ticket").ok();
    wait_until("the core is taken again", || project.starts("") > 2);

    let trace = project.read("../trace");
    assert_eq!(trace.lines().filter(|line| line.starts_with('+')).nth(2), Some("+ f9.cpp"), "{trace}");
    project.write("open", "");
    small.finish().ok();
    large.finish().ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_small_build_passes_the_compiles_that_a_large_one_has_queued() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 8, &format!("{AWAITS_A_TICKET}; hog 8 0 100"));
    // History shows the small build's file to be the shortest, which within one build would go last.
    project.write("f9.cpp", "hog 1 0 50").write("open", "");
    project.sh("ramjob run -- ninja; ramjob run -- g++ -c f9.cpp -o f9.o").ok();
    project.sh("rm open *.o ../state/logs/*; : > ../trace").ok();
    the_next_core_goes_to_the_small_build(&project);
}

#[test]
#[ignore = "needs tests/run"]
fn a_small_build_passes_the_generators_that_a_large_one_has_queued() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 8, AWAITS_A_TICKET).write("step.in", AWAITS_A_TICKET);
    project.sh("cp -P ../bin/g++ ../bin/generate").ok();
    let generators: String = (0..6).map(|n| format!("build a{n}.h: generate\n")).collect();
    let rule = "rule generate\n  command = generate step.in -o $out\n";
    project.write("build.ninja", format!("{rule}{generators}{}", project.read("build.ninja")));
    the_next_core_goes_to_the_small_build(&project);
}

#[test]
#[ignore = "needs tests/run"]
fn under_nice_a_build_gets_the_smaller_part_of_the_cores() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 12, &format!("{AWAITS_A_TICKET}; hog 1 0 100"));
    project.sh("mkdir other; cp f*.cpp other; sed 's| f| other/f|g' build.ninja > other.ninja").ok();
    let lowered = project.start("ramjob run --jobs 2 -- nice ninja -f other.ninja");
    wait_until("both cores are busy", || project.starts("") == 2);
    let usual = project.start("ramjob run --jobs 2 -- ninja");
    let queued = || project.sh("cat ../state/logs/* | grep -c queued").stdout;
    wait_until("all compiles are queued", || queued() == "24\n");
    project.write("open", "");
    usual.finish().ok();
    lowered.finish().ok();

    let trace = project.read("../trace");
    let before_the_last = &trace[..trace.rfind("+ f").unwrap()];
    assert!(before_the_last.matches("+ other/").count() <= 6, "{trace}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_program_that_reads_the_terminal_goes_on_while_a_generator_is_paused() {
    let project = project!();
    // The generator is ahead, and would go first if the two were alike. Both grow until one is paused.
    let program = "import sys, time, tty
def log_has(text):
    time.sleep(0.02)
    return text in open('log').read()
if sys.argv[1] == 'game':
    tty.setcbreak(0)
    while not log_has('generator.py: runs'): pass
held = [b'x' * 2**20 for _ in range(24 if sys.argv[1] == 'game' else 44)]
while not log_has('game.py: runs'): pass
while not log_has('is paused') and len(held) < 200: held.append(b'x' * 2**20)";
    project.write("game.py", program).write("generator.py", program);
    project.script("both", "python3 generator.py generator </dev/null & python3 game.py game; wait");
    let run = "RAMJOB_LOG=debug ramjob run --budget 400M --jobs 2 -- ./both 2>log";
    let log = project.sh(&format!("script -qec '{run}' /dev/null; cat log"));
    log.ok().says("generator.py: is paused").never_says("game.py: is paused");
}
