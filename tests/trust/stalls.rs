//! Nothing waits for ever. A build that hangs here fails the harness's patience.

use harness::{project, wait_until};
use nix::sys::signal::Signal;

use crate::until_exists;

#[test]
fn compilers_joined_by_a_pipe_finish_on_one_core() {
    let project = project!();
    project.write(
        "a.cpp",
        "#include <map>\n#include <string>\nint f(const char *s) { return std::map<std::string, int>()[s]; }",
    );
    project.sh("ramjob run --jobs 1 -- sh -c '/usr/bin/g++ -S a.cpp -o - | /usr/bin/g++ -x assembler -c - -o a.o'; nm a.o").ok().says("_Z1f");
}

#[test]
fn a_pipeline_of_compilers_takes_one_core() {
    let mut project = project!();
    project.env("RAMJOB_JOBS", "1").write("a.c", "int a;\n");
    // The first stage keeps its core busy until the last has started, and gives up before a stall would be noticed.
    project.script("first", "touch begun; timeout 12 sh -c 'until [ -e ended ]; do :; done' && exec \"$@\"");
    project.script("last", "touch ended; exec \"$@\"");
    let last =
        format!("({}; exec ramjob gcc -wrapper ./last -c -xassembler - -o a.o)", until_exists("begun"));
    project.script("both", &format!("ramjob gcc -wrapper ./first -S a.c -o - | {last}"));
    project.sh("ramjob run -- ./both && nm a.o").ok().says("B a");
}

#[test]
#[ignore = "needs tests/run"]
fn compiles_that_poll_for_each_other_finish_on_one_core_and_so_do_recipes() {
    for command in ["ninja", "make -j3"] {
        let mut project = project!();
        let meet = format!("touch $source.on; for n in 0 1 2; do {}; done", until_exists("f$n.cpp.on"));
        project.with_standin().like_sources("g++", 3, &meet);
        project.sh(&format!("ramjob run --jobs 1 -- {command}")).ok().says("up to 3 at once");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn they_finish_with_no_broker_too() {
    let mut project = project!();
    let meet = format!("touch $source.on; {}; {}", until_exists("f0.cpp.on"), until_exists("f1.cpp.on"));
    project.with_standin().like_sources("g++", 2, &meet);
    let socket = r#"/tmp/ramjob-$UID/$(ramjob run -- printenv _RAMJOB_SESSION | grep -o '[^"]*sock')"#;
    project
        .sh(&format!("s={socket}; rm $s; mkdir $s; trap 'rmdir $s' EXIT; ramjob run -- ninja"))
        .ok()
        .says("one at a time");
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_that_works_keeps_its_core() {
    let mut project = project!();
    project.with_standin().like_sources(
        "g++",
        2,
        "mkdir first && timeout 4 sh -c 'while :; do :; done' || true",
    );
    project.sh("ramjob run --jobs 1 -- ninja").ok().says("up to 1 at once");
}

#[test]
#[ignore = "needs tests/run"]
fn a_paused_compile_that_holds_a_lock_is_let_go() {
    let mut project = project!();
    let holder = format!("flock lock sh -c 'touch locked; {}; hog 280 1500 0'", until_exists("waiting"));
    let waiter = format!("{}; python3 wait.py", until_exists("locked"));
    project.write("wait.py", "import fcntl\nheld = b'x' * (160 << 20)\nopen('waiting', 'w')\nfcntl.flock(open('lock'), fcntl.LOCK_EX)");
    project.with_standin().sources("g++", [("holder.cpp", holder), ("waiter.cpp", waiter)]);
    assert_eq!(
        project.capped(400, "ramjob run --jobs 2 -- ninja").ok().never_says(" 0 pauses").oom_kills(),
        0
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_that_sleeps_keeps_its_memory() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "hog 250 500 0").sh("ramjob run -- ninja && rm *.o").ok();
    project.like_sources("g++", 2, "if mkdir first; then hog 250 500 5000; else hog 250 500 0; fi");
    assert_eq!(project.capped(400, "ramjob run --jobs 1 -- ninja").ok().says("0 retries").oom_kills(), 0);
}

#[test]
fn a_call_through_a_cleared_environment_is_part_of_the_compile_that_made_it() {
    let project = project!();
    project.script("../bin/gcc", r#"exec env -i PATH="$PATH" RAMJOB_STATE_DIR="$RAMJOB_STATE_DIR" RAMJOB_JOBS=1 ramjob /usr/bin/gcc "$@""#);
    project
        .write("a.c", "int a;")
        .sh("ramjob run --jobs 1 -- gcc -c a.c; cat ../state/logs/* | grep -c queued")
        .ok()
        .says("1 compile");
    assert_eq!(project.sh("cat ../state/logs/*").count("queued"), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn blocked_or_ignored_signals_hang_nothing() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 5, "exec >&- 2>&-; hog 1 0 50");
    for setting in ["--block-signal=CHLD", "--block-signal", "--ignore-signal=CHLD"] {
        // ninja gets the signals as they were set, and cannot work with SIGCHLD ignored.
        let tool = if setting.contains("ignore") { "make -j" } else { "ninja" };
        let compile = format!("env {setting} ramjob g++ -c f0.cpp -o f0.o");
        project
            .sh(&format!("rm -f *.o; {compile}; env {setting} ramjob run -- {tool}"))
            .ok()
            .says("5 compiles");
    }
    project.like_sources("g++", 5, "exit 1").sh("env --block-signal ramjob run --jobs 1 -- ninja").exits(1);
}

#[test]
#[ignore = "needs tests/run"]
fn a_broker_that_was_stopped_goes_on() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, &until_exists("stopped"));
    let run = project.start("ramjob run --jobs 1 -- ninja");
    wait_until("one compiles", || project.starts("") > 0);
    wait_until("the broker is stopped", || {
        project.brokers().iter().inspect(|broker| broker.signal(Signal::SIGSTOP)).any(|broker| broker.stopped)
    });
    project.write("stopped", "");
    run.finish().ok().says("3 compiles");
}

#[test]
#[ignore = "needs tests/run"]
fn pause_and_kill_reach_work_in_another_group_or_session() {
    for wrapper in ["timeout 600", "setsid --wait"] {
        let mut project = project!();
        project.with_standin().like_sources(
            "g++",
            4,
            &format!("{wrapper} sh -c \"hog 250 1000 100 && echo once >> $object\""),
        );
        assert_eq!(project.capped(400, "ramjob run --jobs 4 -- ninja").ok().oom_kills(), 0, "{wrapper}");
        assert_eq!(project.sh("cat *.o").stdout, "half once\nwhole\n".repeat(4));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_shim_leaves_no_other_group_stopped() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "timeout 600 hog 85 1500 300000");
    let run = project.start("exec ramjob run --jobs 2 --budget 150M -- ninja");
    let is_paused = || project.processes().iter().any(|process| process.name == "hog" && process.stopped);
    wait_until("one is paused", is_paused);
    project
        .processes()
        .iter()
        .filter(|process| process.is_ramjob() && process.name == "g++")
        .for_each(|shim| shim.signal(Signal::SIGKILL));
    wait_until("nothing is stopped", || !is_paused());
    run.finish().fails();
    project.processes().iter().for_each(|process| process.signal(Signal::SIGKILL));
}
