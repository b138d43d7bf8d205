//! A build that works at `-j1` works.

use harness::{project, wait_until};
use nix::sys::signal::Signal;

use crate::until_exists;

#[test]
#[ignore = "needs tests/run"]
fn look_ahead_keeps_to_the_limits_on_processes_and_descriptors() {
    let project = project!();
    project.like_sources("gcc -xc", 80, "int x;").sh("cp -L ../bin/ramjob .; chmod 777 . .. ../tmp").ok();
    // No other process has this user.
    let as_stranger = format!(
        "setpriv --reuid {0} --regid {0} --clear-groups env -u RAMJOB_STATE_DIR HOME=$PWD",
        100_000 + std::process::id()
    );
    for limit in ["-u 64", "-u 24", "-n 48"] {
        project
            .sh(&format!(
                "rm -f *.o; {as_stranger} bash -c 'ulimit {limit}; exec ./ramjob run --jobs 8 -- ninja'"
            ))
            .ok()
            .says("80 compiles");
    }
    project.sh(&format!("rm -rf /tmp/ramjob-{}", 100_000 + std::process::id())).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn steps_that_a_regenerated_manifest_adds_are_not_started_ahead() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 6, "").sh("cp -P ../bin/g++ ../bin/generate").ok();
    let old = project.read("build.ninja")
        + "rule copy\n command = cp $in $out\n generator = 1\nbuild build.ninja: copy next.ninja\n";
    let added: String = (0..12).map(|n| format!("build g{n}: generate step.in\n")).collect();
    project
        .write("step.in", "hog 1 0 100")
        .write("build.ninja", &old)
        .sh("touch -d yesterday build.ninja")
        .ok();
    project.write("next.ninja", format!("{old}rule generate\n command = generate $in -o $out\n{added}"));
    project.sh("ramjob run --jobs 2 -- ninja").ok();
    assert_eq!((project.widest(), project.starts("step.in")), (2, 12));
}

#[test]
#[ignore = "needs tests/run"]
fn a_source_with_an_unknown_suffix_is_scheduled() {
    let project = project!();
    project
        .script("../bin/clang++", r#"[ "$1" = --version ] || touch "$4""#)
        .sources("clang++", [("a.pcm", ""), ("b.bc", ""), ("c.f95", ""), ("d", "")]);
    project.sh("ramjob run -- ninja").ok().says("4 compiles");
}

#[test]
#[ignore = "needs tests/run"]
fn the_limit_is_found_in_a_cgroup_namespace_however_the_tree_is_mounted() {
    let project = project!();
    let group = r#"g=$(ramjob doctor | sed -n '2s/.* in \(.*\)),.*/\1/p'); top=$(df --output=target "$g" | tail -1); mkdir -p own host"#;
    for mounts in
        ["true", "mount --bind $g own; mount --bind $top host", "mount --bind $top host; mount --bind $g own"]
    {
        project
            .capped(300, &format!("{group}; unshare -m sh -ec \"{mounts}; exec unshare -C ramjob doctor\""))
            .ok()
            .says("memory  300 MiB (cgroup");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn slurms_variables_are_a_limit() {
    let mut project = project!();
    project.with_standin().env("SLURM_JOB_ID", "1").like_sources("g++", 4, "hog 90 400 50");
    project
        .sh("SLURM_MEM_PER_CPU=100 SLURM_CPUS_ON_NODE=1 ramjob doctor")
        .says("memory  100 MiB (SLURM_MEM_PER_CPU)")
        .says("cores   1 ");
    // The real limit stands in for Slurm's poller, and ramjob is kept from seeing it.
    let hidden = "unshare -m sh -ec 'mount -t tmpfs none /sys/fs/cgroup; SLURM_MEM_PER_NODE=250 ramjob run --jobs 4 --report-json r.json -- ninja'";
    assert_eq!(project.capped(250, hidden).ok().oom_kills(), 0);
    assert_eq!(project.json("r.json")["limit"]["origin"], "SLURM_MEM_PER_NODE");
}

#[test]
#[ignore = "needs tests/run"]
fn containers_that_share_a_limit_take_turns() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "hog 250 800 100");
    let stage = "mkdir $s; cp *.cpp build.ninja $s; RAMJOB_STATE_DIR=$PWD/$s/state unshare -pf --mount-proc ramjob run --jobs 2 -- ninja -C $s";
    project.capped(400, &format!("for s in a b c; do ({stage}) & done; wait -n; wait -n; wait -n")).ok();
    assert_eq!(project.sh("cat ?/*.o").stdout, "half whole\n".repeat(6));
}

#[test]
#[ignore = "needs tests/run"]
fn more_room_is_left_where_systemd_would_stop_the_unit() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "hog 20 0 300");
    let in_a_unit = r#"g=$(ramjob doctor | sed -n '2s/.* in \(.*\)),.*/\1/p'); mkdir $g/build.service
        sh -ec "echo \$\$ > $g/build.service/cgroup.procs; ramjob doctor; rm -f *.o; ramjob run --report-json r.json -- ninja"
        until rmdir $g/build.service 2>/dev/null; do sleep 0.1; done"#;
    for (policy, range) in [("continue", 900..950), ("stop", 760..810)] {
        let run =
            project.script("../bin/systemctl", &format!("echo OOMPolicy={policy}")).capped(1000, in_a_unit);
        assert_eq!(run.ok().count("OOMPolicy of build.service"), usize::from(policy == "stop"));
        assert!(range.contains(&(project.json("r.json")["budget_bytes"].as_u64().unwrap() >> 20)), "{run}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn an_outside_kill_is_retried_a_bounded_number_of_times_if_the_compile_had_company() {
    for (signal, kills, status, starts) in [("KILL", 1, 0, 2), ("TERM", 1, 0, 2), ("KILL", 99, 1, 2)] {
        let mut project = project!();
        let victim = format!(
            "{}; [ $(grep -c '+ victim' $TRACE) -gt {kills} ] || kill -{signal} $$",
            until_exists("other.cpp.o")
        );
        let other = "until grep -q retried $RAMJOB_STATE_DIR/logs/*; do sleep 0.02; done".to_owned();
        project.with_standin().sources("g++", [("victim.cpp", victim), ("other.cpp", other)]);
        project
            .sh("ramjob run --jobs 2 -- ninja")
            .exits(status)
            .says("killed by another program")
            .never_says("out of memory");
        assert!(
            (starts..=starts + status as usize).contains(&project.starts("victim.cpp")),
            "{signal} {kills}"
        );
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_step_of_the_real_gcc_is_retried() {
    let project = project!();
    project
        .sources("g++", [("a.cpp", "#include \"a.fifo\""), ("b.cpp", "#include \"b.fifo\"")])
        .sh("mkfifo a.fifo b.fifo")
        .ok();
    let run = project.start("ramjob run --jobs 2 -- ninja");
    let steps =
        || project.processes().into_iter().filter(|process| process.name == "cc1plus").collect::<Vec<_>>();
    wait_until("both compile", || steps().len() == 2);
    let victim = steps().remove(0);
    victim.signal(Signal::SIGTERM);
    wait_until("it is retried", || steps().iter().filter(|step| step.pid != victim.pid).count() == 2);
    project.sh("for fifo in *.fifo; do : > $fifo; done").ok();
    run.finish().ok().says("1 retry").never_says("Terminated");
}

#[test]
#[ignore = "needs tests/run"]
fn a_cancelled_build_is_not_retried() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "exec hog 1 0 300000");
    let run = project.start("exec ramjob run --jobs 2 -- ninja");
    wait_until("both compile", || {
        project.processes().iter().filter(|process| process.name == "hog").count() == 2
    });
    // As a CI runner does, from the leaves up.
    project.processes().iter().rev().for_each(|process| process.signal(Signal::SIGTERM));
    run.finish().fails().says("0 retries");
    assert_eq!(project.starts(""), 2);
}

#[test]
#[ignore = "needs tests/run"]
fn an_error_that_coincides_with_a_kill_is_not_called_out_of_memory() {
    let mut project = project!();
    let source =
        format!("rm -f killed; touch begun; {}; echo 'error: bad' >&2; exit 1", until_exists("killed"));
    project.with_standin().write("a.cpp", source);
    let killer = format!(
        "while {}; rm begun; do choom -n 1000 hog 400 0 0 || touch killed; done",
        until_exists("begun")
    );
    let run =
        project.capped(200, &format!("({killer}) 2>/dev/null & ramjob run --budget 1G -- g++ -c a.cpp"));
    run.exits(1).never_says("out of memory");
    assert_eq!((run.count("error: bad"), project.starts(""), run.oom_kills()), (1, 2, 2), "{run}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_compile_leaves_nothing_on_a_tmpfs_and_the_budget_is_never_absurd() {
    let mut project = project!();
    let shm = tempfile::tempdir_in("/dev/shm").unwrap();
    project.env("TMPDIR", shm.path()).with_standin();
    project.like_sources(
        "g++",
        12,
        "file=$(mktemp); head -c 40M /dev/zero > $file; hog 150 500 100; rm $file",
    );
    project.capped(400, "ramjob run --jobs 8 --report-json r.json -- ninja").ok().never_says(" 0 retries");
    let report = project.json("r.json");
    assert!(
        report["budget_bytes"].as_u64().unwrap() > report["peak_bytes"].as_u64().unwrap() / 10 * 9,
        "{report}"
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_daemon_that_a_compile_starts_keeps_its_tmpdir() {
    let mut project = project!();
    let socket = project.outside("sccache.sock");
    project.newer("sccache").env("SCCACHE_SERVER_UDS", socket).env("SCCACHE_IDLE_TIMEOUT", "20");
    for name in ["gcc", "g++"] {
        project.script(
            &format!("../bin/{name}"),
            &format!(
                "[ \"$1\" = --version ] && exec /usr/bin/{name} \"$@\"\nexec sccache /usr/bin/{name} \"$@\""
            ),
        );
    }
    project.write("a.c", "int a;").write("b.cpp", "int b;");
    project
        .sh("trap 'sccache --stop-server' EXIT; ramjob run -- gcc -c a.c; ramjob run -- true; g++ -c b.cpp")
        .ok();
}
