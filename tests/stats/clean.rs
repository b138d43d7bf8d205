//! `ramjob clean`.

use harness::{Project, project, wait_until};

use crate::stats;

fn built() -> Project {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "hog 20 0 50");
    project
        .sh("ramjob run -- make -j2; ramjob run -- make; ramjob profile export -o p; ramjob profile import p")
        .ok();
    project
}

fn listing(project: &Project) -> String {
    project.sh("cd ..; find state/ elsewhere -mindepth 1 | sort").stdout
}

#[test]
#[ignore = "needs tests/run"]
fn everything_of_ramjobs_goes_and_nothing_of_the_users() {
    let project = project!();
    for file in
        ["notes", "logs/app.jsonl", "history/abc.jsonl", "timings/mine.json", "ramjob-shims/mine/file"]
    {
        project.write(&format!("../state/{file}"), "mine\n");
    }
    project.write("../state/timings/fedcba9876543210.json", "{\"lap\":1}\n");
    project.write("../elsewhere/file", "mine\n").write("../state/shards/1/undo/header.jsonl", "{}\n");
    let links = "cd ../state; ln -s ../elsewhere hook; ln -s ../../elsewhere ramjob-shims/0123456789abcdef
        ln -s ../notes timings/0123456789abcdef.json";
    project.sh(links).ok();
    let before = listing(&project);

    project.write("a.c", "int a;").write("Makefile", "a.o:\n\tgcc -c a.c\n");
    project
        .sh("PATH=$(ramjob shims):$PATH make -j2; ramjob profile export -o p; ramjob profile import p")
        .ok();
    project.sh("ramjob clean --shims").ok().says("Removed").says("history").says("logs").says("shims");
    assert_eq!(listing(&project), before);
    project.sh("ramjob clean").ok().says("Nothing to remove");
}

#[test]
#[ignore = "needs tests/run"]
fn a_dry_run_lists_the_same_and_removes_nothing() {
    let project = built();
    wait_until("the broker has exited", || project.brokers().is_empty());
    let before = listing(&project);
    let dry_run = project.sh("ramjob clean --dry-run");
    assert_eq!(listing(&project), before);
    assert_eq!(
        dry_run.ok().stdout.replace("Would remove", "Removed"),
        project.sh("ramjob clean").ok().stdout
    );
    assert_eq!(listing(&project), "");
}

#[test]
#[ignore = "needs tests/run"]
fn the_shims_go_on_working_and_a_lingering_build_is_not_written_back() {
    let project = built();
    let script = "shims=$(ramjob shims); $shims/g++ -c f0.cpp -o f0.o; ramjob clean; echo $shims >shims";
    project.sh(script).ok().says("Kept the shims").never_says("running");
    wait_until("the broker has exited", || project.brokers().is_empty());
    assert_eq!(project.sh("ls ../state").stdout, "ramjob-shims\n");
    project.sh("$(cat shims)/g++ -c f0.cpp -o f0.o").ok();
    wait_until("the new build is counted alone", || stats(&project)["compiles"] == 1);
}

#[test]
#[ignore = "needs tests/run"]
fn a_running_build_keeps_its_log_and_its_shims() {
    let project = built();
    project.write("f0.cpp", "touch started; until [ -e go ]; do sleep 0.02; done").sh("ramjob shims").ok();
    let build = project.start("ramjob run -- make -B");
    wait_until("the build runs", || project.path("started").exists());
    project.sh("ramjob clean --shims").exits(2).refuses("1 running build");
    project.sh("ramjob clean; touch go").ok().says("Kept the log of 1 running build");
    build.finish().ok().says("2 compiles");
    assert_eq!(stats(&project)["builds"], 1);
}

#[test]
fn a_missing_state_directory_is_not_made_and_a_file_in_its_place_is_named() {
    let project = project!();
    project.sh("RAMJOB_STATE_DIR=none ramjob clean; test ! -e none").ok().says("Nothing to remove");
    project.write("file", "").sh("RAMJOB_STATE_DIR=file ramjob clean").exits(2).refuses("RAMJOB_STATE_DIR");
}
