//! Ctrl-C, Ctrl-Z, and processes that are killed.

use std::time::Duration;
use std::{fs, thread};

use harness::{Project, Running, project, wait_until};
use nix::sys::signal::Signal;

/// A build in which one file is done, and of the others one runs and one is paused.
fn midway(tool: &str) -> (Project, Running) {
    let mut project = project!();
    let endless = "touch $TMPDIR/tmpxft; until [ -e quick.cpp.o -a -e b.cpp.o -a -e c.cpp.o ]; do sleep 0.02; done; hog 85 1500 300000";
    project
        .with_standin()
        .sources("g++", [("quick.cpp", "hog 5 0 50"), ("b.cpp", endless), ("c.cpp", endless)]);
    let run = project.start(&format!("exec ramjob run --jobs 3 --budget 150M -- {tool}"));
    wait_until("a compile is paused", || {
        project.processes().iter().any(|process| process.name == "hog" && process.stopped)
    });
    (project, run)
}

#[test]
#[ignore = "needs tests/run"]
fn an_interruption_ends_every_compiler_and_keeps_the_history() {
    for (tool, signal, to_group) in [
        ("ninja", Signal::SIGINT, true),
        ("make -j", Signal::SIGINT, true),
        ("sh -c 'ninja; true'", Signal::SIGTERM, false),
    ] {
        let (project, run) = midway(tool);
        if to_group {
            run.signal_group(signal)
        } else {
            run.signal(signal)
        }
        run.finish().fails();

        assert_eq!(format!("{:?}", project.processes()), "[]", "{tool}");
        assert_eq!(project.sh("ls ../tmp *.o").stdout, "quick.cpp.o\n\n../tmp:\n");
        project.sh("ramjob profile export").says("quick.cpp").never_says("b.cpp");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_that_ends_before_its_shim_has_passed_ctrl_c_on_is_interrupted() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "until [ ! -e $object ]; do sleep 0.02; done");
    let run = project.start("exec ramjob run -- make");
    wait_until("the object is begun", || project.path("f0.cpp.o").exists());
    let shims = || project.processes().into_iter().filter(|it| it.is_ramjob() && it.name == "g++");
    shims().for_each(|shim| shim.signal(Signal::SIGSTOP));
    wait_until("the shim has stopped", || shims().all(|shim| shim.stopped));
    // make deletes the object at once, and the compiler writes the second half of it.
    run.signal_group(Signal::SIGINT);
    let compilers = || project.processes().into_iter().filter(|it| !it.is_ramjob() && it.name == "g++");
    wait_until("the compiler has ended", || compilers().count() == 0);
    assert_eq!(project.read("f0.cpp.o"), "whole\n");
    shims().for_each(|shim| shim.signal(Signal::SIGCONT));

    run.finish().exits(130);
    assert!(!project.path("f0.cpp.o").exists());
}

/// Logs each SIGTERM, and exits at SIGINT.
const COUNTER: &str = r#"#include <csignal>
#include <cstdio>
int main() {
  sigset_t set; int number;
  sigemptyset(&set), sigaddset(&set, SIGINT), sigaddset(&set, SIGTERM), sigprocmask(SIG_BLOCK, &set, nullptr);
  fclose(fopen("ready", "w"));
  while (!sigwait(&set, &number) && number == SIGTERM) puts("asked"), fclose(fopen("asked", "w"));
}"#;

#[test]
fn a_signal_reaches_the_command_once_whether_it_is_sent_to_ramjob_or_to_the_group() {
    let project = project!();
    project.write("counter.cpp", COUNTER).sh("g++ counter.cpp -o counter").ok();
    for front in ["ramjob run --", "ramjob exec --", "ramjob run -- setsid"] {
        for to_group in [true, false] {
            project.sh("rm -f ready asked").ok();
            let run = project.start(&format!("exec {front} ./counter"));
            wait_until("the command runs", || project.path("ready").exists());
            // With ramjob stopped, the group's signal is taken before a repeat could merge with it.
            let is_direct = to_group && !front.ends_with("setsid");
            run.signal(Signal::SIGSTOP);
            if to_group {
                run.signal_group(Signal::SIGTERM)
            } else {
                run.signal(Signal::SIGTERM)
            }
            wait_until("the group's signal has come", || !is_direct || project.path("asked").exists());
            project.sh("rm -f asked").ok();
            run.signal(Signal::SIGCONT);
            if is_direct {
                thread::sleep(Duration::from_millis(300));
            }
            wait_until("ramjob has passed it on", || is_direct || project.path("asked").exists());
            run.signal(Signal::SIGINT);
            assert_eq!(run.finish().stdout, "asked\n", "{front}, to the group: {to_group}");
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ctrl_c_on_a_terminal_reaches_a_command_that_has_left_the_foreground_group() {
    let project = project!();
    project.write("counter.cpp", COUNTER).sh("g++ counter.cpp -o counter").ok();
    // `timeout` makes a process group of its own, and exits with 124 if Ctrl-C does not come in time.
    for front in ["ramjob run --", "ramjob exec --"] {
        let typing = "until [ -e ready ]; do sleep 0.02; done; printf '\\003'";
        let on_a_terminal = format!("script -qec 'exec {front} timeout 30 ./counter' /dev/null");
        project.sh(&format!("rm -f ready; ({typing}) | {on_a_terminal}")).ok();
    }
}

#[test]
fn the_witness_of_signals_is_no_step_of_a_command() {
    let project = project!();
    // A shell that has had a child is no step, so the witness would be the only one.
    project
        .sh("mkfifo idle; ramjob run -- ramjob exec -- bash -c 'sleep 0.1; read -t 0.5 <>idle; true'")
        .ok();
    project.sh("ramjob profile export").says("bash").never_says("\"cat\"");
}

#[test]
fn a_compiler_that_ignores_ctrl_c_ends_as_it_likes() {
    let mut project = project!();
    let work = "trap '' INT; touch deaf; until [ -e sent ]; do sleep 0.02; done; hog 5 0 2000";
    project.with_standin().like_sources("g++", 1, work);
    let run = project.start("exec ramjob g++ -c f0.cpp -o f0.cpp.o");
    wait_until("it ignores the signal", || project.path("deaf").exists());
    run.signal_group(Signal::SIGINT);
    project.write("sent", "");
    run.finish().ok();
    assert_eq!(project.read("f0.cpp.o"), "half whole\n");
}

#[test]
#[ignore = "needs tests/run"]
fn sigkill_while_compiles_are_paused_leaves_nothing() {
    for to_group in [true, false] {
        let (project, run) = midway("ninja");
        if to_group {
            run.signal_group(Signal::SIGKILL)
        } else {
            run.signal(Signal::SIGKILL)
        }
        wait_until("nothing is left", || project.processes().is_empty() && project.brokers().is_empty());
        assert_eq!(project.sh("ls ../tmp").stdout, "");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_shim_takes_its_compiler_with_it() {
    let (project, run) = midway("ninja");
    let shims =
        project.processes().into_iter().filter(|process| process.is_ramjob() && process.name == "g++");
    shims.for_each(|shim| shim.signal(Signal::SIGKILL));
    run.finish().exits(1);
    wait_until("nothing is left", || {
        project.processes().is_empty() && project.sh("ls -A ../tmp").stdout.is_empty()
    });
    assert_eq!(project.sh("ls *.o").stdout, "quick.cpp.o\n");
}

#[test]
fn a_shim_killed_just_as_it_starts_its_compiler_takes_it_along() {
    let project = project!();
    let outlives_its_shim = "while kill -KILL $PPID 2>/dev/null; do sleep 0.02; done; touch survived";
    project.script("../bin/g++", &format!("case $1 in -c) {outlives_its_shim};; esac"));
    // On one core and under the batch policy, a new child runs before its parent goes on.
    let compile = "chrt --batch 0 taskset -c $(taskset -cp $$ | grep -o '[0-9]*$') ramjob g++ -c a.cpp";
    project
        .write("a.cpp", "")
        .sh(&format!("for n in 1 2 3 4; do {compile} || :; done; {compile}"))
        .exits(137);
    wait_until("nothing is left", || project.processes().is_empty());
    assert!(!project.path("survived").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn a_shim_that_is_resumed_before_it_has_acted_on_ctrl_z_does_not_stop() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "");
    // The shim is kept busy by the lock that it needs to start a broker.
    let held_up = "sockets=/tmp/ramjob-$(id -u); mkdir -p -m 700 $sockets
        mount -t tmpfs -o mode=700 none $sockets; exec 9< $sockets; flock 9
        until [ -e resumed ]; do sleep 0.02; done &
        exec ramjob g++ -c f0.cpp -o f0.cpp.o 9<&-";
    let run = project.start(&format!("exec unshare --mount sh -ec '{held_up}'"));
    let lists_ctrl_z = |field: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", run.pid())).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 1 << (Signal::SIGTSTP as u32 - 1) != 0
    };
    wait_until("it catches the signal", || lists_ctrl_z("SigCgt:"));
    run.signal(Signal::SIGTSTP);
    wait_until("it has had the signal", || !lists_ctrl_z("ShdPnd:"));
    run.signal(Signal::SIGCONT);
    project.write("resumed", "");

    wait_until("it has compiled or stopped", || project.processes().iter().all(|process| process.stopped));
    assert_eq!(format!("{:?}", project.processes()), "[]");
    run.finish().ok();
}

#[test]
#[ignore = "needs tests/run"]
fn ctrl_z_stops_every_compiler_until_the_build_is_resumed() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "until [ -e resumed ]; do hog 5 0 1000; done");
    let run = project.start("exec ramjob run --jobs 2 -- ninja");
    wait_until("two compile", || {
        project.processes().iter().filter(|process| process.name == "hog").count() == 2
    });
    run.signal_group(Signal::SIGTSTP);
    wait_until("all are stopped", || {
        project.processes().iter().all(|process| process.stopped || process.name == "sh")
    });

    // Another build is not held up meanwhile.
    project.write("other.cpp", "").sh("ramjob run --jobs 1 -- g++ -c other.cpp").ok();
    project.write("resumed", "");
    run.signal_group(Signal::SIGCONT);
    run.finish().ok();
    assert_eq!(project.starts(""), 5);
}

#[test]
fn a_process_that_missed_its_resume_gets_another() {
    let mut project = project!();
    // It stops late, as a child does whose parent was in the middle of `fork` for the whole pause.
    let source = "until [ -e resumed ]; do sleep 0.02; done; kill -STOP $$";
    project.with_standin().like_sources("g++", 1, source);
    let run = project.start("exec ramjob g++ -c f0.cpp -o f0.cpp.o");
    wait_until("it compiles", || project.starts("") == 1);
    run.signal(Signal::SIGTSTP);
    wait_until("the shim has stopped", || project.processes().iter().any(|it| it.is_ramjob() && it.stopped));
    project.write("resumed", "");
    run.signal(Signal::SIGCONT);
    run.finish().ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_outlives_its_broker_without_compiling_anything_twice() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 6, "until [ -e killed ]; do sleep 0.02; done");
    let run = project.start("ramjob run --jobs 2 -- ninja");
    wait_until("two compile", || project.starts("") >= 2);
    project.brokers().iter().for_each(|broker| broker.signal(Signal::SIGKILL));
    // A compile that ends just as the broker dies has nobody to report to, and would not be counted.
    wait_until("a new broker has heard of both", || {
        let log = project.sh("cat ../state/logs/*").stdout;
        log.split(r#""began""#).nth(2).is_some_and(|since| since.matches(r#""started""#).count() >= 2)
    });
    project.write("killed", "");
    run.finish().ok().says("6 compiles");
    assert_eq!(project.starts(""), 6);
}

#[test]
#[ignore = "needs tests/run"]
fn a_pipe_closes_when_the_build_ends() {
    let mut project = project!();
    project
        .with_standin()
        .like_sources("g++", 1, "")
        .write("held.cpp", "until [ -e done ]; do sleep 0.02; done");
    // The second build keeps the first one's broker alive, so a pipe that the broker held would stay open.
    let hold = "until [ -e f0.cpp.o ]; do sleep 0.02; done; ramjob g++ -c held.cpp";
    project
        .sh(&format!("({hold}) >/dev/null 2>&1 & ramjob run -- ninja 2>&1 9>&1 | tee log; touch done; wait"))
        .ok()
        .says("1 compile");
}

#[test]
#[ignore = "needs tests/run"]
fn history_that_cannot_be_read_holds_no_build_up() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "hog 5 0 50").sh("ramjob run -- ninja && rm *.o").ok();
    // Opening a FIFO waits for good, as a read from a file server that has gone does.
    project.sh("for file in ../state/history/*; do rm $file; mkfifo $file; done").ok();
    project
        .sh("ramjob run -- ninja")
        .ok()
        .says("1 compile")
        .says("too slow to read")
        .never_says("one at a time");
}

/// ninja's child may hear Ctrl-Z just before it gets a process group of its own, and stop just after.
#[test]
fn a_command_that_stopped_as_ninja_started_it_is_continued_with_the_build() {
    let project = project!();
    project.script("half-started/ninja", "kill -STOP $$");
    let run = project.start("exec ramjob run -- sh -c 'timeout 600 half-started/ninja; exit'");
    wait_until("it has stopped", || project.processes().iter().any(|it| it.name == "ninja" && it.stopped));
    run.signal_group(Signal::SIGTSTP);
    wait_until("so has the run", || project.processes().iter().any(|it| it.pid == run.pid() && it.stopped));
    run.signal_group(Signal::SIGCONT);
    run.finish().ok();
}
