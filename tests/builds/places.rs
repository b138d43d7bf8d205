//! Ordinary places that are not a developer's own shell.

use harness::project;

const COPY_HELLO: &str = "cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile,build.ninja,CMakeLists.txt} .";

#[test]
#[ignore = "needs tests/run"]
fn a_user_who_is_not_root_and_has_no_home() {
    let project = project!();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin:/bin";
    project.sh(&format!("{COPY_HELLO}; cp -L ../bin/ramjob .; chmod 755 ..; chown 65534 .; {as_nobody} ./ramjob run -- make")).ok().says("3 compiles").never_says("warning");
}

#[test]
#[ignore = "needs tests/run"]
fn paths_with_spaces_odd_bytes_and_great_length() {
    let project = project!();
    let odd = r#"d=$PWD/$(printf 'a b\377:$x')/$(printf 'long%.0s' {1..50}); mkdir -p "$d"; cd "$d""#;
    let build = r#"cp -L "$(which ramjob)" .; export RAMJOB_STATE_DIR="$d/state"; cp main.cpp "$(printf '\376 m.cpp')""#;
    let run = project.sh(&format!(r#"{odd}; {COPY_HELLO}; {build}; ./ramjob run -- sh -ec 'ninja; ccache g++ -c *\ m.cpp'; ./ramjob profile export"#));
    run.ok().says("4 compiles and 1 link").says("greeting.cpp").never_says("warning");
}

#[test]
fn a_response_file_is_read_for_the_unit_and_passed_on_as_it_is() {
    let project = project!();
    project.write("a b.c", "int x = N;").write("flags", "-DN=1 -c\r\n'a b.c' -o out.o");
    project.sh("ramjob run -- gcc @flags && test -e out.o").ok().says("heaviest: a b.c");
    project.sh("rm out.o; ramjob run -- gcc @<(cat flags) || true; ramjob run -- gcc -xc -c <(echo 'int y;') -o out.o; nm out.o").ok().says(" y");
}

#[test]
#[ignore = "needs tests/run"]
fn two_hundred_and_fifty_six_shims_wait_under_a_low_descriptor_limit() {
    let mut project = project!();
    // The first four are busy until all have come. If they slept, a fifth would be let go for a stall.
    project.with_standin().like_sources("g++", 260, "until [ -e all ]; do :; done");
    let watch =
        "until [ \"$(grep -cs queued $RAMJOB_STATE_DIR/logs/*)\" = 260 ]; do sleep 0.2; done; touch all";
    project
        .sh(&format!(
            "({watch}) & ulimit -n 1024; RAMJOB_JOBS=4 PATH=$(ramjob shims):$PATH /usr/bin/ninja -j260"
        ))
        .ok()
        .never_says("ramjob:");
    assert_eq!(project.widest(), 4);
}

#[test]
#[ignore = "needs tests/run"]
fn as_pid_1_it_reaps_orphans_and_ends_on_sigterm() {
    let project = project!();
    let init = "unshare --pid --fork --mount-proc ramjob run --";
    project
        .sh(&format!("{COPY_HELLO}; {init} sh -ec '(true &); make; ! ps -eo stat | grep Z'"))
        .ok()
        .says("3 compiles");
    project.sh(&format!("{init} sh -c 'kill 1; exec sleep 300'")).exits(143);
}

#[test]
#[ignore = "needs tests/run"]
fn containers_that_share_a_state_directory_have_a_broker_each_and_one_history() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, &crate::meeting_of(2));
    let in_container = "unshare --pid --fork --mount-proc ramjob run --jobs 1 -- g++ -c";
    project
        .sh(&format!("{in_container} f0.cpp & {in_container} f1.cpp; wait $!; ramjob profile export"))
        .ok()
        .says("f0.cpp\"")
        .says("f1.cpp\"");
}

#[test]
#[ignore = "needs tests/run"]
fn a_state_directory_that_is_read_only_or_full_costs_only_history() {
    for options in ["ro", "size=4k,nr_inodes=3"] {
        let project = project!();
        let run = project.sh(&format!("{COPY_HELLO}; unshare --mount sh -ec 'mount -t tmpfs -o {options} none ../state; ramjob run -- ninja'"));
        run.ok().says("3 compiles").says("history cannot be saved");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn with_no_broker_to_be_had_compiles_run_one_at_a_time() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "sleep 0.1");
    let block = "ramjob run -- sh -c 'echo $_RAMJOB_SESSION' | grep -o '[^\"]*sock' > name; socket=/tmp/ramjob-$UID/$(cat name); rm $socket; mkdir $socket";
    let run = project.sh(&format!("{block}; trap 'rmdir $socket' EXIT; ramjob run --jobs 4 -- ninja"));
    run.ok().says("one at a time");
    assert_eq!((project.widest(), project.starts("")), (1, 4));
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_may_start_in_a_deleted_directory() {
    let project = project!();
    project.write("a.c", "int a;\n");
    let run = project.sh("top=$PWD; mkdir gone; cd gone; rmdir ../gone; ramjob run -- make -C $top a.o");
    run.ok().says("1 compile ").never_says("hook");
}

#[test]
#[ignore = "needs tests/run"]
fn ramjob_runs_inside_ramjob() {
    let project = project!();
    project
        .sh(&format!("{COPY_HELLO}; ramjob run --jobs 2 -- ramjob run --report-json inner.json -- ninja"))
        .ok();
    assert_eq!(project.json("inner.json")["compiles"], 3);
}

#[test]
fn history_of_the_first_release_is_read() {
    let project = project!();
    project
        .sh("cp -r $CHECKOUT/tests/data/state-v1/history ../state; ramjob profile export")
        .ok()
        .says("src/kernel.cu")
        .says("cicc");
}
