//! The self-test passes on a sound machine, and each of its checks fails when its part is broken.

use std::fs;

use harness::{Outcome, Project, project, wait_until};
use nix::sys::signal::Signal;
use nix::unistd::Uid;

use crate::sandboxed;

/// Runs the self-test behind `wrapper`, and checks that it leaves nothing behind.
#[track_caller]
fn self_test(project: &Project, wrapper: &str) -> Outcome {
    let outcome = project.sh(&format!("printf $$ > pid; exec {wrapper} ramjob doctor --self-test"));
    assert_eq!(traces_of(&project.read("pid")), [""; 0], "{outcome}");
    for dir in ["state", "home", "tmp"] {
        assert_eq!(fs::read_dir(project.outside(dir)).unwrap().count(), 0, "{dir} after {outcome}");
    }
    outcome
}

/// The directories and the processes of the self-test whose process id is `pid`.
fn traces_of(pid: &str) -> Vec<String> {
    let entries = |dir: String| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let runtime = format!("/tmp/ramjob-{}", Uid::effective());
    let is_its = |text: &String| text.split(&runtime).skip(1).any(|rest| rest.split('-').nth(2) == Some(pid));
    let processes = entries("/proc".into()).flat_map(|dir| ["cmdline", "environ"].map(|name| dir.join(name)));
    let texts = processes.flat_map(fs::read_to_string);
    texts.chain(entries(runtime.clone()).map(|path| path.display().to_string())).filter(is_its).collect()
}

#[track_caller]
fn assert_result(outcome: &Outcome, check: &str, start: &str) {
    let mut results = outcome.stdout.lines().filter_map(|line| line.trim_start().strip_prefix(check));
    assert!(
        results.any(|result| result.trim_start().starts_with(start)),
        "{check} is not {start}: {outcome}"
    );
}

fn sabotaged(part: &str) -> Outcome {
    let project = project!();
    project.sh("cc -shared -fPIC -o sabotage.so $CHECKOUT/tests/self_test/sabotage.c").ok();
    self_test(&project, &format!("env SABOTAGE={part} LD_PRELOAD=$PWD/sabotage.so"))
}

#[test]
fn it_passes_whatever_the_settings_and_tells_no_secret() {
    let mut project = project!();
    project.write("ramjob.toml", "max_jobs = 1\nreport_json = 'report.json'\nlabel = 'hunter1'");
    project.script("zoe/ninja", "echo 1.12.9 hunter2");
    project.env("PATH", format!("{}:{}", project.path("zoe").display(), project.outside("bin").display()));
    project.env("RAMJOB_SHARD_STORAGE", "http://cache/?token=hunter3").env("RAMJOB_DISABLE", "1");
    let home = project.path("");
    project.env("MAX_JOBS", "1").env("USER", "zoe").env("HOME", home);
    let outcome = self_test(&project, "");
    outcome.ok().says("Every check passed").says("1.12.9 (~/USER/ninja)").says("max_jobs").says("Linux ");
    outcome.never_says("hunter").never_says("zoe").never_says("ramjob-test-");
    assert!(!project.path("report.json").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn it_passes_in_a_small_container() {
    assert_eq!(project!().capped(100, "ramjob doctor --self-test").ok().oom_kills(), 0);
}

#[test]
fn a_pause_that_does_nothing_fails_pausing_and_adopting() {
    let outcome = self_test(&sandboxed(), "refuse pause 0");
    assert_result(
        outcome.exits(1),
        "pausing",
        "FAILED: two compiles outgrew the budget, and neither has stopped",
    );
    assert_result(&outcome, "adopting", "FAILED: two compiles outgrew");
    assert_result(&outcome, "measuring", "ok");
}

#[test]
fn a_refused_kill_fails_killing() {
    // The self-test cannot end its brokers either, which exit by themselves a little later.
    let outcome = sandboxed().sh("refuse kill 1 ramjob doctor --self-test");
    assert_result(outcome.exits(1), "killing", "FAILED");
    assert_result(&outcome, "retrying", "not tried");
    assert_result(&outcome, "pausing", "ok");
}

#[test]
fn refused_pidfds_fail_nothing() {
    self_test(&sandboxed(), "refuse pidfd 1").ok();
}

#[test]
fn unreadable_figures_fail_limits_and_measuring() {
    let outcome = sandboxed().sh("refuse figures 1 ramjob doctor --self-test");
    assert_result(outcome.exits(1), "limits", "FAILED");
    assert_result(&outcome, "measuring", "FAILED: a compile took");
}

#[test]
fn a_lifeline_that_does_nothing_fails_containing() {
    let outcome = self_test(&sandboxed(), "refuse lifeline 0");
    assert_result(outcome.exits(1), "containing", "FAILED: a shim was killed");
    assert_eq!(outcome.count("FAILED"), 1, "{outcome}");
}

#[test]
fn refused_sockets_fail_starting_with_the_cause() {
    let outcome = self_test(&sandboxed(), "refuse socket 1");
    assert_result(outcome.exits(1).says("Operation not permitted"), "starting", "FAILED");
}

#[test]
fn each_other_check_fails_when_its_part_is_broken() {
    for check in ["holding", "retrying", "intercepting"] {
        assert_result(sabotaged(check).exits(1), check, "FAILED");
    }
}

#[test]
fn a_slow_machine_fails_nothing() {
    sabotaged("speed").ok();
}

#[test]
fn the_stand_ins_exit_when_the_self_test_is_killed() {
    let project = project!();
    let running = project.start("exec ramjob doctor --self-test");
    let pid = running.pid().to_string();
    let has_stand_ins = || traces_of(&pid).iter().any(|trace| trace.contains("/bin/stand-in"));
    wait_until("the self-test has stand-ins", has_stand_ins);
    running.signal(Signal::SIGKILL);
    wait_until("they have exited", || !has_stand_ins());
}

#[test]
fn a_hang_is_a_failure_and_is_cleared_away() {
    assert_result(sabotaged("hanging").exits(1), "starting", "FAILED: the broker has not answered in time");
}

#[test]
fn an_interruption_leaves_nothing_behind() {
    let project = project!();
    let running = project.start("exec ramjob doctor --self-test");
    let pid = running.pid().to_string();
    wait_until("the self-test has processes", || traces_of(&pid).len() > 3);
    running.signal(Signal::SIGTERM);
    running.finish().exits(143);
    assert_eq!(traces_of(&pid), [""; 0]);
}
