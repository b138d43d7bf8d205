//! A shim exits 0 only if the real tool did, and a failed ninja still ends soon.

use harness::{Project, project};

use crate::generations;

/// Thirty compiles. The first to start fails once all the others have been started ahead of time.
fn with_one_error(project: &mut Project) {
    let all_wait = "until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c queued) -ge 30 ]; do sleep 0.02; done";
    let source = format!("if mkdir first 2>/dev/null; then {all_wait}; echo 'error: bad' >&2; exit 7; fi");
    project.with_standin().like_sources("g++", 30, &source);
}

#[test]
#[ignore = "needs tests/run"]
fn after_an_error_ninja_ends_as_it_would_have_without_compiling_what_it_started_ahead() {
    for (mut project, status) in generations().into_iter().zip([1, 7]) {
        with_one_error(&mut project);
        let run = project.sh("for f in *.cpp; do echo old > $f.o; done; ramjob run --jobs 1 -- ninja");

        assert_eq!(
            (run.exits(status).count("FAILED"), run.count("error: bad"), project.starts("")),
            (1, 1, 1),
            "{run}"
        );
        project.sh("ninja").ok();
        assert_eq!(project.sh("cat *.o").stdout, "half whole\n".repeat(30));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cmake_build_ends_soon_after_an_error_too() {
    let mut project = project!();
    with_one_error(&mut project);
    let forced = "-DCMAKE_CXX_COMPILER=g++ -DCMAKE_CXX_COMPILER_FORCED=ON -DCMAKE_CXX_COMPILER_ID_RUN=ON";
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nfile(GLOB all CONFIGURE_DEPENDS *.cpp)\nadd_library(l OBJECT ${all})");
    project.sh(&format!("ramjob run -- cmake -B b -G Ninja {forced}; rm ../state/logs/*")).ok();
    project
        .sh("ramjob run --jobs 1 -- cmake --build b --target l")
        .exits(1)
        .says("error: bad")
        .says("subcommand failed");
    assert_eq!(project.starts(""), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn a_failure_that_its_command_hides_stops_nothing() {
    for command in [
        "! g++ -c $in -o $out && touch $out",
        "g++ -c $in -o $out || true",
        "g++ -c $in -o $out; true",
        "./ignore g++ -c $in -o $out",
    ] {
        let mut project = project!();
        project
            .with_standin()
            .like_sources("g++", 20, "")
            .script("ignore", r#""$@"; true"#)
            .write("bad.cpp", "exit 1");
        project.write(
            "build.ninja",
            format!(
                "rule hide\n command = {command}\nbuild bad.ok: hide bad.cpp\n{}",
                project.read("build.ninja")
            ),
        );
        project.sh("ramjob run --jobs 2 -- ninja").ok();
        assert_eq!(project.sh("cat f*.o").stdout, "half whole\n".repeat(20), "{command}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn what_follows_a_compile_that_never_ran_does_not_run() {
    let project = project!();
    let builds: String = (0..30).map(|n| format!("build {n}.ok: check bad.c\n")).collect();
    project.write("bad.c", "#error broken").write(
        "build.ninja",
        format!("rule check\n command = gcc -c $in -o /dev/null && touch $out\n{builds}"),
    );
    assert_eq!(project.sh("ramjob run -- ninja").exits(1).count("touch: "), 0);
    project.sh("ls *.ok").fails();
}

#[test]
fn output_that_cannot_be_written_is_a_failure_and_a_lost_warning_is_none() {
    let project = project!();
    project.write("a.c", "#warning careful\nint x;");
    project.sh("ramjob gcc -S a.c -o - > /dev/full").exits(1).says("No space left");
    project.sh("ramjob gcc -S a.c -o - > /dev/full 2>&1").exits(1);
    project.sh("ramjob gcc -c a.c 2> /dev/full && ramjob gcc -c a.c > /dev/full 2>&1").ok();
    // The assembler seeks in its output, so it needs the file itself.
    project.sh("ramjob gcc -c a.c -o /dev/stdout > b.o && cmp a.o b.o").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn long_output_is_whole_when_tmpdir_is_full_or_stdout_does_not_block() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "cat text").sh("seq 200000 > text; mkdir small").ok();
    for kib in [4, 300, 304] {
        let mount = format!("mount -t tmpfs -o size={kib}k none small");
        project
            .sh(&format!("unshare -m sh -ec '{mount}; TMPDIR=$PWD/small ramjob g++ -c a.cpp' | cmp - text"))
            .ok();
    }
    let without_blocking =
        "python3 -c 'import os, sys; os.set_blocking(1, False); os.execvp(sys.argv[1], sys.argv[1:])'";
    project.sh(&format!("set -o pipefail; {without_blocking} ramjob g++ -c a.cpp | cmp - text")).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn looking_at_a_manifest_makes_no_directory() {
    for mut project in generations() {
        project.with_standin().write("a.cpp", "");
        let objects: String = (0..9).map(|n| format!("build out/{n}.o: cc a.cpp || out\n")).collect();
        project.write("build.ninja", format!("rule dir\n command = mkdir $out\nrule cc\n command = g++ -c $in -o $out\nbuild out: dir\n{objects}"));
        project.sh("ramjob run -- ninja").ok().says("9 compiles");
    }
}
