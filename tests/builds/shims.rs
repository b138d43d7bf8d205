//! A shim behaves as the tool behind it, and PATH alone is enough.

use harness::{project, wait_until};

use crate::{compiled, last_report, meeting_of};

const IN_PATH: &str = r#"export PATH="$(ramjob shims):$PATH""#;

/// Logs each `--version`, and takes long enough over it for other shims to come.
const SLOW_TO_ANSWER: &str = r#"#include <cstdio>
#include <cstring>
#include <unistd.h>
int main(int, char** words) {
  if (!strcmp(words[1], "--version")) fputs("asked\n", fopen("questions", "a")), usleep(300000), puts("gcc 9.1.0");
}"#;

#[test]
#[ignore = "needs tests/run"]
fn a_compiler_is_asked_for_its_version_once_however_many_compiles_start_together() {
    let project = project!();
    project.write("slow.cpp", SLOW_TO_ANSWER).sh("g++ slow.cpp -o ../bin/gcc-9").ok();
    project.like_sources("gcc-9", 6, "").sh("ramjob run -- make -j6").ok().says("6 compiles");
    assert_eq!(project.read("questions"), "asked\n");
}

#[test]
fn arguments_streams_and_status_pass_through() {
    let mut project = project!();
    project.with_standin().write("a.cpp", r#"printf '[%s]' "$@"; cat; echo complaint >&2; exit 7"#);
    for call in ["ramjob g++", "ramjob run -- g++", r#"PATH="$(ramjob shims):$PATH" g++"#] {
        let run = project.sh(&format!("echo input | {call} -c a.cpp 'two words' '' '$x'"));
        assert_eq!(run.exits(7).stdout, "[-c][a.cpp][two words][][$x]input\n");
        assert!(run.stderr.starts_with("complaint\n"), "{run}");
    }
    assert_eq!(project.starts("a.cpp"), 3);
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_error_is_the_compilers_own_with_its_colour() {
    let project = project!();
    project.write("bad.cpp", "int f() { return missing; }");
    let on_terminal = |command| project.sh(&format!("TERM=xterm script -qec '{command}' /dev/null"));
    let (plain, wrapped) = (on_terminal("g++ -c bad.cpp"), on_terminal("ramjob g++ -c bad.cpp"));
    assert_eq!(wrapped.exits(1).says("\x1b[").stdout, plain.stdout);
    assert_eq!(project.sh("ramjob g++ -c bad.cpp").stderr, project.sh("g++ -c bad.cpp").stderr);
}

#[test]
#[ignore = "needs tests/run"]
fn probes_do_not_wait_behind_a_long_compile() {
    let mut project = project!();
    project.with_standin().write("long.cpp", "until [ -e done ]; do sleep 0.02; done").write("p.c", "int x;");
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(p C)\ninclude(CheckIncludeFile)\ncheck_include_file(stdio.h HAVE)");
    let probes = "cc --version; cc -E p.c; cp p.c conftest.c; cc -c conftest.c; cmake -B b";
    project.script("both", &format!("set -e; g++ -c long.cpp & until grep -q long $TRACE; do sleep 0.02; done; {probes}; touch done; wait"));
    project
        .sh("ramjob run --jobs 1 -- ./both")
        .ok()
        .says("stdio.h - found")
        .says("1 compile ")
        .says("up to 1 at once");
}

#[test]
#[ignore = "needs tests/run"]
fn the_real_nvcc_is_one_job_with_its_phases_on_one_thread_and_no_warning() {
    let mut project = project!();
    project
        .with_cuda()
        .env("NVCC_APPEND_FLAGS", "--threads 2 -lineinfo")
        .write("k.cu", "__global__ void k(float *x) { *x += 1; }");
    project.write("flags", "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -t 3");
    let run = project
        .sh("ramjob run --jobs 1 --report-json report.json -- nvcc --threads 4 --options-file flags -c k.cu");

    run.ok().never_says("warning").says("1 compile ");
    let job = &project.json("report.json")["jobs"][0];
    assert_eq!((&job["threads"], &job["archs"]), (&1.into(), &["sm_80", "sm_90"].into()));
    assert!(job["compiler"].as_str().unwrap().starts_with("nvcc 13.0."));
    project.sh("cat ../state/logs/*").says(r#""tool":"cudafe++""#);
    project.sh("cuobjdump -lelf k.o").says("sm_80").says("sm_90");
    assert_eq!(project.sh("ls ../tmp").stdout, "");
}

#[test]
#[ignore = "needs tests/run"]
fn threads_are_one_for_each_architecture_within_the_cores_and_the_settings() {
    let mut project = project!();
    let archs = [80, 86, 89, 90].map(|arch| format!("-gencode=arch=compute_{arch},code=sm_{arch}")).join(" ");
    project.with_standin().env("NVCC_APPEND_FLAGS", "-t 8");
    project.like_sources(&format!("nvcc --threads 4 {archs}"), 12, r#"echo "$* $NVCC_APPEND_FLAGS" >> seen"#);
    let seen = |command: &str| {
        project.sh(&format!("rm -f seen *.o; {command} >/dev/null; cat seen")).ok().stdout.clone()
    };

    assert!(!seen("ramjob run --jobs 1 -- ninja").contains("-t"));
    assert!(!seen("RAMJOB_NVCC_THREADS=1 ramjob run --jobs 8 -- ninja f0.cpp.o").contains("-t"));
    assert!(!seen("NVCC_THREADS=1 ramjob run --jobs 8 -- ninja f0.cpp.o").contains("-t"));
    assert!(seen("ramjob run --nvcc-threads 3 -- ninja f0.cpp.o").contains("--threads=3"));
    assert!(seen("ramjob run --jobs 8 -- ninja f0.cpp.o").contains("--threads=4"));
    assert!(seen("ramjob run --jobs 3 -- nvcc -arch=all-major -c f0.cpp").contains("--threads=3"));
}

#[test]
#[ignore = "needs tests/run"]
fn path_alone_schedules_ninja_and_make_and_says_nothing() {
    for tool in ["ninja", "make -j", "RAMJOB_PARALLEL_MAKE=1 make"] {
        let mut project = project!();
        project.with_standin().env("RAMJOB_JOBS", "3").like_sources("g++", 6, &meeting_of(3));
        assert_eq!(project.sh(&format!("{IN_PATH}; {tool}")).ok().stderr, "");
        assert_eq!((project.widest(), compiled(&last_report(&project)).len()), (3, 6));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn env_prints_exports_that_can_be_applied_twice() {
    let mut project = project!();
    project.with_cuda();
    let run = project
        .sh(r#"eval "$(ramjob env)"; env > once; eval "$(ramjob env)"; env | cmp - once; ramjob doctor"#);
    run.ok().says("nvcc: intercepted\n").never_says("ceiling");
}

#[test]
fn env_for_github_fills_its_files() {
    let mut project = project!();
    project.sh("ramjob env --github").refuses("GITHUB_PATH");
    project.env("GITHUB_PATH", "paths").env("GITHUB_ENV", "variables");
    project.sh("ramjob env --github && test -x $(cat paths)/g++").ok();
    let variables = project.read("variables");
    assert!(variables.contains("\nMAX_JOBS=") && !variables.contains("\nPATH="), "{variables}");
}

#[test]
#[ignore = "needs tests/run"]
fn versioned_prefixed_and_gpu_compilers_get_shims_and_absent_ones_do_not() {
    let mut project = project!();
    let names = ["clang++-19", "x86_64-conda-linux-gnu-c++", "hipcc", "icpx"];
    project.with_standin().write("a.cpp", "");
    names.iter().for_each(|name| _ = project.sh(&format!("cp -P ../bin/g++ ../bin/{name}")).ok());
    let calls = names.map(|name| format!("{name} -c a.cpp -o a.o")).join("; ");
    project
        .write("Makefile", format!("all:\n\t{calls}\n"))
        .write("build.ninja", format!("rule all\n command = {calls}\nbuild all: all\n"));
    for command in ["make", "ninja", &format!("sh -ec '{calls}'")] {
        project.sh(&format!("ramjob run -- {command}")).ok().says("4 compiles").never_says("adopted");
    }
    project.sh("ls $(ramjob shims)").says("g++-12").never_says("icx").never_says("amdclang");
}

#[test]
fn the_shim_directory_survives_an_upgrade_and_a_move() {
    let project = project!();
    project.write("a.c", "int x;");
    let install = |dir| format!("mkdir -p {dir}; cp -L ../bin/ramjob {dir}/new; mv {dir}/new {dir}/ramjob");
    let script = format!(
        "{}; s=$(v1/ramjob shims); {}; $s/gcc -c a.c; {}; rm -r v1; [ $(v2/ramjob shims) = $s ]; $s/gcc -c a.c",
        install("v1"),
        install("v1"),
        install("v2")
    );
    project.sh(&script).ok();
}

#[test]
fn another_wrapper_under_the_compilers_name_makes_no_loop_and_one_grant() {
    let project = project!();
    let next_in_path = r#"echo wrapped >> calls; for real in $(which -a gcc); do [ "$real" = "$0" ] || exec "$real" "$@"; done"#;
    project.script("wrapper/gcc", next_in_path).write("a.c", "int x;");
    for path in
        ["$PWD/wrapper:$(ramjob shims)", "$(ramjob shims):$PWD/wrapper", "$(ramjob shims):/usr/lib/ccache"]
    {
        project.sh(&format!("rm -rf ../state/logs ~/.cache; PATH={path}:$PATH; gcc -c a.c; true")).ok();
        wait_until("the compile is in the log", || {
            project.sh("ramjob report --json").stdout.contains("succeeded")
        });
        assert_eq!(compiled(&last_report(&project)), ["a.c"], "{path}");
    }
    assert!(project.read("calls").contains("wrapped"));
}

#[test]
fn a_missing_compiler_is_named_in_one_line() {
    let project = project!();
    project.sh("ramjob nvcc -c a.cu").exits(127).refuses("nvcc");
    project.sh("ramjob no-such-cc -c a.c").exits(127).refuses("no-such-cc");
    project.sh("ramjob run -- no-such-build").exits(127).refuses("no-such-build");
    project.sh("ramjob run -- hipcc a.hip").exits(127).refuses("hipcc");
    project.sh("ramjob stauts").refuses("status");
}

#[test]
fn a_run_that_compiles_nothing_says_so_and_exits_as_its_command() {
    let project = project!();
    assert_eq!(
        project.sh("ramjob run -- sh -c 'echo out; exit 5'").exits(5).says("nothing was compiled").stdout,
        "out\n"
    );
}

#[test]
fn history_follows_a_project_to_another_directory() {
    let mut project = project!();
    project.with_standin().write("a/setup.py", "").write("a/src/k.cpp", "hog 40 0 200");
    project.sh("cp -r a b; mkdir out; ramjob run -- g++ -O2 -I$PWD/a -c a/src/k.cpp; cd out; ramjob run -- g++ -O2 -I/b -c ../b/src/k.cpp").ok();
    assert_eq!(project.sh("ramjob profile export").count("src/k.cpp"), 1);
    project.sh("tail -qn+1 $(ls ../state/logs/* | tail -1) | grep queued").ok().never_says(r#""peak":null"#);
}

#[test]
fn completions_and_the_man_page_name_the_flags() {
    let project = project!();
    project.sh("ramjob completions bash > c; . ./c; complete -p ramjob; cat c").ok().says("--report-json");
    project.sh("ramjob man").ok().says("RAMJOB RUN").says(r"\-\-budget");
}
