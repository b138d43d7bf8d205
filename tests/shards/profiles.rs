//! `ramjob profile`.

use crate::farm::{self, Farm};

#[test]
#[ignore = "needs tests/run"]
fn a_profile_travels_from_one_history_to_another_without_paths_or_secrets() {
    let project = farm::project();
    let build = "CFLAGS=-DTOKEN=hunter2 ramjob run -- ninja >&2; ramjob profile export";
    let exported = project.on("first", build).ok().stdout.clone();
    assert!(
        exported.contains("\"src/f1.c\"") && !exported.contains("first") && !exported.contains("hunter2"),
        "{exported}"
    );
    project.write("p.jsonl", &exported);
    assert_eq!(project.sh("ramjob profile import p.jsonl; ramjob profile export").ok().stdout, exported);
    project.sh("ramjob profile show").ok().says("src/main.c (gcc");
}

#[test]
#[ignore = "needs tests/run"]
fn the_last_build_can_be_exported_alone() {
    let project = farm::project();
    let script =
        "ramjob run -- ninja f1.o; ramjob run -- ninja f2.o; ramjob profile export --last -o ../p.jsonl";
    project.on("m", script).ok();
    project.sh("ramjob profile show p.jsonl").ok().says("src/f2.c").never_says("src/f1.c");
}

#[test]
fn merging_prefers_the_later_file_and_may_replace_an_input() {
    let project = farm::project();
    project.write("old", farm::profile(&[("b.c", 1), ("a.c", 2)])).write("new", farm::profile(&[("b.c", 3)]));
    project.sh("ramjob profile merge old new -o old").ok();
    assert_eq!(project.read("old"), farm::profile(&[("a.c", 2), ("b.c", 3)]));
}

#[test]
fn a_bad_profile_gets_one_line_and_changes_nothing() {
    let project = farm::project();
    project.write("good", farm::profile(&[("a.c", 2)])).write("bad", "{\"ramjob_profile\":1}\n{\"source\":");
    project.sh("ramjob profile merge good bad -o good").refuses("profile bad: line 2: it is cut off");
    project.sh("ramjob profile import good absent").refuses("profile absent: No such file");
    project.sh("ramjob profile show /dev/zero").refuses("past the limit");
    assert_eq!(project.read("good"), farm::profile(&[("a.c", 2)]));
    project.sh("ramjob profile show").says("all 0 units");
}

#[test]
fn a_name_in_a_profile_cannot_drive_the_terminal() {
    let project = farm::project();
    project.write("p", farm::profile(&[("\\u001b[2Ja.c", 2)]));
    project
        .sh("ramjob profile show p; ramjob shard list --sharding 2 --profile p")
        .ok()
        .says("a.c")
        .never_says("\x1b");
}
