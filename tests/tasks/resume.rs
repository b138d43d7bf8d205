//! Running the build tool again when an adopted compiler has been killed.

use harness::{Project, project};

/// Each attempt at this waits until it has been adopted. The first then has company for a while, and takes all
/// the memory at once.
const KILLED_ONCE: &str = r#"
    until_logged() { until [ $(cat $RAMJOB_STATE_DIR/logs/* | grep -c "\"$1\"") -ge $2 ]; do sleep 0.02; done; }
    if [ -e killed ]; then until_logged started 3; else
        until_logged started 2; touch killed; until_logged finished 1; exec cicc 400 0 0
    fi"#;
const KEEPS_COMPANY: &str = "until [ -e killed ]; do sleep 0.02; done";

fn by_path(sources: &[(&str, &str)]) -> Project {
    let mut project = project!();
    let compiler = project.with_standin().outside("bin/g++");
    project.sources(compiler.to_str().unwrap(), sources.iter().copied());
    project
}

#[test]
fn ninja_is_resumed_after_a_kill_by_the_kernel() {
    for is_newer in [false, true] {
        let mut project = by_path(&[("a.cpp", KILLED_ONCE), ("other.cpp", KEEPS_COMPANY)]);
        if is_newer {
            project.newer("ninja");
        }
        let run = project.capped(200, "ramjob run --jobs 2 -- ninja");
        assert_eq!(
            run.ok().says("ninja is resumed").says("2 compiles (2 adopted)").says("1 retry").oom_kills(),
            1
        );
        assert_eq!((project.read("a.cpp.o"), project.starts("other.cpp")), ("half whole\n".into(), 1));
    }
}

#[test]
fn ninja_is_not_resumed_when_anything_else_has_failed() {
    let project = by_path(&[("a.cpp", KILLED_ONCE), ("other.cpp", KEEPS_COMPANY)]);
    let step = format!("rule step\n  command = echo run >> runs; {KEEPS_COMPANY}; false\nbuild step: step\n");
    project.write("build.ninja", project.read("build.ninja") + &step);
    project.capped(200, "ramjob run --jobs 3 -- ninja").exits(1).never_says("resumed");
    assert_eq!((project.read("runs"), project.starts("a.cpp")), ("run\n".into(), 1));
}

#[test]
fn a_file_that_does_not_fit_alone_ends_the_build() {
    let project = by_path(&[("a.cpp", "hog 1 0 300; cicc 400 100 0"), ("other.cpp", "hog 1 0 600")]);
    project.capped(200, "ramjob run --jobs 2 -- ninja").exits(1).says("a.cpp ran out of memory");
    assert!((1..=3).contains(&project.starts("a.cpp")));
}

#[test]
fn a_hand_written_makefile_is_resumed_only_with_consent_and_no_half_object_passes() {
    let project = by_path(&[("a.cpp", &KILLED_ONCE.replace("exec ", "")), ("other.cpp", KEEPS_COMPANY)]);
    project.capped(200, "ramjob run --jobs 2 -- make -j2").exits(2).never_says("resumed");
    let again = "rm -r killed *.o ../state/*; : > $TRACE; ramjob run --resume-make --jobs 2 -- make -j2";
    project.capped(200, again).ok().says("make is resumed");
    assert_eq!(project.read("a.cpp.o"), "half whole\n");
}

/// Each compile rests at a size that lets the other in, and then needs more than is left.
#[test]
fn in_a_tree_that_was_configured_without_ramjob_a_compile_is_killed_before_the_kernel_must() {
    for generator in ["Ninja", "Unix Makefiles"] {
        let mut project = project!();
        let meet = "hog 90 200 100000 & touch here$$; until [ -e killed ] || [ $(ls here* | wc -l) -ge 2 ]; do sleep 0.02; done";
        let script = format!(
            r#"case "$*" in *-c*/[ab].c) cd {}; {meet}; hog 1 0 600; hog 80 400 100; touch killed; kill $!; cd b ;; esac; exec /usr/bin/gcc "$@""#,
            project.path("").display()
        );
        project
            .with_standin()
            .script("tools/gcc", &script)
            .write("a.c", "int a;")
            .write("b.c", "int main() {}");
        project.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)\nproject(p C)\nadd_executable(p a.c b.c)",
        );
        project.sh(&format!("CC=$PWD/tools/gcc cmake -B b -G '{generator}'")).ok();
        let run = project.capped(250, "ramjob run --jobs 2 -- cmake --build b && b/p");
        assert_eq!(run.ok().says("is resumed").oom_kills(), 0, "{run}");
    }
}

#[test]
fn compilers_that_cannot_be_resumed_are_admitted_so_that_each_can_finish() {
    let sizes = [45, 40, 140, 50, 145, 135, 60, 140];
    let sources: Vec<_> = sizes
        .iter()
        .enumerate()
        .map(|(n, mib)| (format!("f{n}.cpp"), format!("hog 1 0 300; cicc {mib} 200 100")))
        .collect();
    let project = by_path(&sources.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>());
    crate::is_spared(&project, 300, "make -j", "rm -f *.o; ramjob run --jobs 6 -- make -j").says("0 retries");
}

#[test]
fn a_watched_ninja_writes_what_a_plain_one_does_to_a_terminal_and_to_a_closed_pipe() {
    let project = by_path(&[("a.cpp", "echo warning >&2")]);
    for (before, after) in
        [("TERM=xterm script -qec '", "' /dev/null"), ("", " 2>&1"), ("exec > >(:); wait $!; ", "")]
    {
        let run = |path: &str| project.sh(&format!("rm -f *.o; {path} {before}ninja{after}"));
        let (plain, watched) = (run(""), run("PATH=$(ramjob shims):$PATH;"));
        assert_eq!((watched.status, &watched.stdout), (plain.status, &plain.stdout), "{watched}");
    }
}

#[test]
fn cargo_is_resumed_when_it_calls_rustc_by_its_path() {
    let mut project = project!();
    project.with_cargo().with_standin().write("src/lib.rs", "").write("src/main.rs", "fn main() {}");
    project.write("Cargo.toml", "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'");
    // The memory is taken by a program outside the compile, which the kernel then passes over.
    let script = r#"case "$*" in *src/lib.rs*) [ -e killed ] || { hog 20 0 600; touch killed; exec hog 30 0 100000; } ;; esac; exec ../bin/rustc "$@""#;
    let take = "until [ -e killed ]; do sleep 0.02; done; hog 1 0 200; hog 280 0 0";
    project.script("tools/rustc", script);
    let run = project
        .capped(300, &format!("({take}) & RUSTC=$PWD/tools/rustc ramjob run -- cargo build --offline"));
    run.ok().says("cargo is resumed");
}
