//! cgroup v2, swap and NFS, under a real kernel on an emulated machine.

use harness::{Outcome, Project, project, tools};

fn in_guest(project: &Project, script: &str) -> Outcome {
    project.write("../script", script);
    let system = tools::installed("guest");
    project.sh(&format!("$CHECKOUT/tests/tools/guest '{}' \"$(cat ../script)\"", system.display()))
}

/// A source that waits until the stand-in has started `count` times, so that two surely overlap.
fn after_starts(count: usize, source: &str) -> String {
    format!("until [ $(grep -c + $TRACE) -ge {count} ]; do sleep 0.2; done; {source}")
}

/// Emulation is too slow for any promise about reaction, so these builds must finish, but may be retried.
#[test]
#[ignore = "needs tests/run"]
fn cgroup_v2_gives_the_limit_and_tells_a_kill_from_an_error() {
    let mut project = project!();
    project
        .with_standin()
        .like_sources("g++", 2, &after_starts(2, "hog 70 500 1000"))
        .write("huge.cpp", "hog 200 500 0");
    let run = in_guest(
        &project,
        "capped=$CHECKOUT/tests/tools/capped
        $capped 120 ninja -j2 >/dev/null 2>&1 || echo plain: failed
        rm -f *.o
        $capped 120 ramjob run --jobs 2 -- ninja
        echo built: $(cat *.o)
        $capped 120 ramjob run -- g++ -c huge.cpp -o huge.o",
    );
    run.fails().says("plain: failed").says("built: half whole half whole");
    run.says("huge.cpp ran out of memory even alone").says("120 MiB (cgroup memory.max");
}

#[test]
#[ignore = "slow; tests/reports has the gate's rules"]
fn slow_a_file_too_big_alone_may_swap_and_the_gate_fails_only_a_wider_build() {
    let mut project = project!();
    project
        .with_standin()
        .like_sources("g++", 2, &after_starts(3, "hog 80 500 2000"))
        .write("huge.cpp", "hog 160 500 2000");
    let run = in_guest(
        &project,
        "/sbin/swapon /dev/vda
        mkdir /sys/fs/cgroup/job
        echo 120M > /sys/fs/cgroup/job/memory.max
        echo $$ > /sys/fs/cgroup/job/cgroup.procs
        ramjob run --gate --gate-swap 20M --label alone -- g++ -c huge.cpp -o huge.o
        ramjob run --gate --gate-swap 20M --label forced --jobs 2 --budget 8G -- ninja",
    );
    run.exits(3).says("gate warning: alone swapped").says("while already at one compile");
    run.says("gate failed: forced swapped");
}

#[test]
#[ignore = "slow; tests/faults has slow and broken state directories"]
fn slow_builds_at_once_keep_their_history_and_logs_in_a_state_directory_on_nfs() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "hog 5 0 200");
    let run = in_guest(
        &project,
        "serve-nfs
        export RAMJOB_STATE_DIR=/mnt/state
        unshare --pid --fork --mount-proc ramjob run -- make f0.cpp.o f1.cpp.o &
        ramjob run -- make f2.cpp.o f3.cpp.o
        wait $!
        ramjob shims
        ramjob report
        echo kept: $(ramjob profile export | grep -c cpp) units, $(ls /mnt/state/logs | wc -l) logs",
    );
    run.ok().says("/mnt/state/ramjob-shims").says("kept: 4 units, 2 logs").never_says("warning");
}

#[test]
#[ignore = "slow; tests/trust has the same rule under systemd"]
fn slow_more_room_is_left_where_one_kill_ends_the_whole_group() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "hog 20 0 1000");
    let run = in_guest(
        &project,
        "mkdir /sys/fs/cgroup/pod
        echo 200M > /sys/fs/cgroup/pod/memory.max
        echo 1 > /sys/fs/cgroup/pod/memory.oom.group
        echo $$ > /sys/fs/cgroup/pod/cgroup.procs
        ramjob doctor
        ramjob run -- g++ -c a.cpp",
    );
    run.ok().says("(memory.oom.group in /sys/fs/cgroup/pod)");
    let budget = run.stdout.split_once(" MiB budget").unwrap().0.rsplit(' ').next().unwrap();
    assert!((130..=162).contains(&budget.parse().unwrap()), "{run}");
}
