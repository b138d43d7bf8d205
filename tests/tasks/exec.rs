//! `ramjob exec`.

use harness::{Project, Running, project, wait_until};
use nix::sys::signal::Signal;

use crate::is_spared;

#[test]
#[ignore = "needs tests/run"]
fn workers_under_xargs_and_parallel_take_turns_and_run_once_without_retry() {
    for runner in ["xargs -P3 -I{}", "parallel --will-cite -j3"] {
        let mut project = project!();
        project.with_standin().script("work", "echo $1 >> starts; hog 150 500 300");
        let scheduled =
            format!("rm starts; seq 3 | RAMJOB_JOBS=3 {runner} ramjob exec --name job -- ./work {{}}");
        is_spared(&project, 280, &format!("seq 3 | {runner} ./work {{}}"), &scheduled);
        assert_eq!(project.read("starts").lines().count(), 3);
        project.sh("ramjob profile export").says(r#""source":"job""#);
    }
}

/// The second command is killed once, as earlyoom would kill it, while the first keeps it company.
#[test]
fn a_retry_reads_the_same_input_and_shows_one_output() {
    let mut project = project!();
    let work = "sum=$(cksum); echo started; touch here$1; until [ -e here1 -a -e here2 ]; do sleep 0.02; done; \
        [ -e killed ] || [ $1 = 1 ] || { touch killed; kill -9 $$; }; until [ -e killed ]; do sleep 0.02; done; echo $sum";
    project.env("RAMJOB_JOBS", "2").script("work", work).sh("seq 50000 > input").ok();
    let expected = format!("started\n{}", project.sh("cksum < input").stdout);
    for second in ["cat input | ramjob exec --retry -- ./work 2", "ramjob exec --retry -- ./work 2 < input"] {
        let run =
            project.sh(&format!("rm -f killed here?; ramjob exec -- ./work 1 >/dev/null & {second}; wait"));
        assert_eq!(run.ok().stdout, expected);
        assert!(project.path("killed").exists());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn without_retry_a_killed_command_stays_killed() {
    let mut project = project!();
    project.with_standin().script("work", "echo start >> starts; exec hog 200 100 100");
    project
        .capped(100, "ramjob exec -- ./work")
        .exits(137)
        .says("work ran out of memory and may run only once");
    assert_eq!(project.read("starts"), "start\n");
}

#[test]
fn a_command_takes_only_the_input_that_it_reads() {
    for flag in ["", "--retry"] {
        let script =
            format!("seq 4 | while read a; do ramjob exec {flag} -- sh -c 'read b; echo $0 $b' $a; done");
        assert_eq!(project!().sh(&script).ok().stdout, "1 2\n3 4\n");
        project!().sh(&format!("yes | ramjob exec {flag} -- true")).ok();
    }
}

#[test]
fn arguments_streams_status_and_tmpdir_are_the_commands_own() {
    let project = project!();
    for flag in ["", "--retry"] {
        let command =
            r#"sh -c 'echo "$@"; echo e >&2; touch $TMPDIR/kept; exit 7' - @file --name 'a  b' -c x.c"#;
        let run = project.sh(&format!("ramjob exec {flag} {command}"));
        assert_eq!((&*run.exits(7).stdout, &*run.stderr), ("@file --name a  b -c x.c\n", "e\n"));
        project.sh("rm $TMPDIR/kept").ok();
    }
    project.sh("ramjob exec -- sh -c 'kill -SEGV $$'").exits(139);
    project.sh("ramjob exec -- no-such-program").exits(127).says("no-such-program");
    project.sh("ramjob exec --name '' -- true").refuses("--name");
    project.sh("RAMJOB_JOBS=1 ramjob exec -- ramjob exec -- echo nested").ok().says("nested");
}

#[test]
fn signals_reach_the_command_which_decides_how_it_ends() {
    let project = project!();
    project.script(
        "work",
        "trap 'touch heard' USR1; trap 'exit 0' TERM; touch ready; while :; do sleep 0.02; done",
    );
    let run = project.start("exec ramjob exec -- ./work");
    wait_until("it runs", || project.path("ready").exists());
    wait_until("it has heard", || {
        run.signal(Signal::SIGUSR1);
        project.path("heard").exists()
    });
    run.signal(Signal::SIGTERM);
    run.finish().ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_can_read_the_terminal() {
    let project = project!();
    project.script("work", "[ -t 0 ] && read word && echo \"got $word\"");
    project.sh("echo typed | script -qec 'ramjob exec -- ./work; true' /dev/null").ok().says("got typed");
}

#[test]
#[ignore = "needs tests/run"]
fn within_a_build_it_is_one_of_the_builds_tasks() {
    let project = project!();
    project
        .write("a.c", "int a;")
        .write("Makefile", "all:\n\tramjob exec --name step -- gcc -c a.c\n\tgcc -c a.c");
    project.sh("ramjob run -- make").ok().says("1 compile, with 1 other command in");
}

/// A project that has started 100 commands, which is more than the scheduler is given at once. They are all known to
/// the broker when this returns, and none ends before the file `go` exists.
fn crowd() -> (Project, Running) {
    let project = project!();
    project.script("work", "echo $1 >> started; until [ -e go ]; do sleep 0.02; done");
    project.script("all", "for n in $(seq 100); do ramjob exec -- ./work $n & echo $! >> shims; done; wait");
    let run = project.start("exec ramjob run --jobs 2 --report-json r.json -- ./all");
    let queued = || project.sh(r#"cat $RAMJOB_STATE_DIR/logs/* | grep -c '"queued"'"#).stdout.clone();
    wait_until("all have asked", || queued() == "100\n");
    (project, run)
}

#[test]
fn each_command_of_a_crowd_runs_once_unless_it_is_killed_while_it_waits() {
    let (project, run) = crowd();
    let started = || project.sh("sort -n started").stdout.clone();
    project.sh("kill -9 $(tail -n 3 shims); touch go").ok();
    run.finish().ok();
    assert!(started().starts_with(&project.sh("seq 97").stdout), "{}", started());
    assert_eq!(project.json("r.json")["jobs"].as_array().unwrap().len(), 100);
}

#[test]
fn a_crowd_ends_with_its_build() {
    let (project, run) = crowd();
    run.signal(Signal::SIGKILL);
    run.finish();
    wait_until("all have gone", || project.processes().is_empty());
    assert!(project.read("started").lines().count() < 100);
}

#[test]
fn waiting_compiles_keep_no_command_in_the_backlog() {
    let mut project = project!();
    let source = "until [ -e go ]; do sleep 0.02; done";
    project.with_standin().like_sources("g++", 40, source);
    project.script(
        "all",
        r#"for file in *.cpp; do g++ -c $file -o $file.o & done
        until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c '"queued"') -ge 40 ]; do sleep 0.02; done
        ramjob exec --name generator -- sh -c 'grep -c + ../trace > before' &
        until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c '"queued"') -ge 41 ]; do sleep 0.02; done
        touch go; wait"#,
    );
    project.sh("ramjob run --jobs 1 -- ./all").ok();
    // The command is unlike any task that has started, so it goes first.
    assert!(project.read("before").trim().parse::<u32>().unwrap() < 6, "{}", project.read("before"));
}
