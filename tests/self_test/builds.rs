//! A build in which a mechanism fails goes on without it, says so once, and runs no more compiles than it has cores.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;

use harness::{Project, project};
use jobserver_broker::brokering::Address;
use jobserver_broker::store::StateDir;
use platform::ipc::Connection;

use crate::sandboxed;

/// Builds `count` like sources on two cores. All are started at once, as under look-ahead.
#[track_caller]
fn build(refusal: &str, flags: &str, count: usize, source: &str, warning: &str) -> Project {
    let mut project = sandboxed();
    project.with_standin().like_sources("g++", count, source);
    project.script("build", "for source in *.cpp; do g++ -c $source -o $source.o & done; wait");
    // With no terminal, each compile gets a process group.
    let outcome = project.sh(&format!("setsid -w refuse {refusal} ramjob run --jobs 2 {flags} -- ./build"));
    assert_eq!(outcome.ok().count(warning), 1, "{outcome}");
    assert_eq!(project.sh("cat *.o").stdout, "half whole\n".repeat(count), "{outcome}");
    project
}

/// The tasks are adopted, since a kill could end a compile's pause before that has been checked.
#[test]
fn pauses_that_do_nothing_are_given_up() {
    let mut project = sandboxed();
    project.with_standin().script("build", "hog 120 4000 0 & hog 120 4000 0; wait $!");
    let outcome = project.sh("setsid -w refuse pause 0 ramjob run --jobs 2 --budget 100M -- ./build");
    assert_eq!(outcome.ok().count("pausing a task has had no effect"), 1, "{outcome}");
    assert!(project.processes().is_empty());
}

#[test]
fn a_compile_that_cannot_be_killed_goes_on() {
    let project = build("kill 1", "--budget 64M", 2, "hog 60 1000 300", "killing a task has had no effect");
    assert_eq!(project.starts(""), 2);
}

#[test]
#[ignore = "needs tests/run"]
fn compiles_that_cannot_be_measured_keep_their_cores() {
    let mut project = project!();
    // A compile that seems to do nothing for 2 s would otherwise lose its core to the third.
    let source = "[ $(grep -c + $TRACE) = 3 ] || timeout 3 sh -c 'while :; do :; done' || true";
    project.with_standin().like_sources("g++", 3, source);
    // The shim's list of children is empty, so each sample is zero.
    project.script(
        "hidden",
        "mount -n --bind /dev/null /proc/$$/task/$$/children; exec ramjob g++ -c $1 -o $1.o",
    );
    project.script("build", "for source in *.cpp; do ./hidden $source & done; wait");
    let outcome = project.sh("unshare -m ramjob run --jobs 2 -- ./build");
    assert_eq!((outcome.ok().count("cannot be measured"), project.widest()), (1, 2), "{outcome}");
}

#[test]
fn where_no_process_can_be_seen_the_build_runs_plainly() {
    build("figures 1", "", 2, "true", "runs without it");
}

#[test]
fn compiles_that_cannot_be_contained_still_wait_for_a_core() {
    assert!(build("group 1", "", 6, "sleep 0.3", "only wait for a core").widest() <= 2);
}

#[test]
fn a_missing_broker_is_mentioned_once() {
    assert_eq!(build("socket 1", "", 3, "true", "the broker cannot be reached").widest(), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn with_no_proc_the_build_runs_plainly_and_the_self_test_says_why() {
    let project = project!();
    let hidden = |command| project.sh(&format!("unshare -m sh -ec 'mount -t tmpfs none /proc; {command}'"));
    hidden("ramjob run -- echo built").ok().says("built").says("runs without it");
    hidden("ramjob doctor --self-test").exits(1).says("FAILED: ramjob cannot find its own program");
}

/// macOS refuses a connection to a full queue just as it does one to a dead socket. A dead socket stands in for it.
#[test]
fn a_living_broker_that_refuses_connections_is_not_replaced() {
    let project = project!();
    let socket = Address::new(StateDir::at(&project.outside("state")).unwrap()).unwrap().socket();
    let (queue, spare) = (socket.with_extension("queue"), socket.with_extension("spare"));
    project.script("build", "touch began; until [ -e end ]; do sleep 0.05; done");
    let first = project.start("ramjob run -- ./build");
    harness::wait_until("the first build has begun", || project.path("began").exists());
    fs::hard_link(&socket, &queue).unwrap();
    drop(UnixListener::bind(&spare).unwrap());
    fs::rename(&spare, &socket).unwrap();
    assert_eq!(Connection::open(&socket).err().unwrap().kind(), std::io::ErrorKind::ResourceBusy);

    // A supervisor sleeps only between its tries to connect.
    let second = project.start("exec ramjob run -- touch second");
    harness::wait_until("the second build waits to try again", || {
        let status = fs::read_to_string(format!("/proc/{}/wchan", second.pid())).unwrap_or_default();
        status.contains("sleep") || project.path("second").exists()
    });
    assert!(!project.path("second").exists());
    fs::rename(&queue, &socket).unwrap();
    second.finish().ok();
    assert_eq!(project.brokers().len(), 1);
    File::create(project.path("end")).unwrap();
    first.finish().ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_lingering_broker_lets_its_file_system_be_made_read_only() {
    let project = project!();
    project.script(
        "remount",
        "mount --bind .. /mnt; cd /mnt/work; cp \"$1\" ramjob; mount -t tmpfs none /tmp\n\
         TMPDIR=/mnt/tmp RAMJOB_STATE_DIR=/mnt/state ./ramjob run -- /bin/true\n\
         mount -o remount,bind,ro /tmp",
    );
    project.sh("unshare -m sh -e ./remount \"$(command -v ramjob)\"").ok();
}
