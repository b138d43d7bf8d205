//! What a build can see of ramjob: nothing but its own variables.

use harness::{project, wait_until};

use crate::{routes, same_output};

#[test]
#[ignore = "needs tests/run"]
fn tools_variables_and_libraries_are_the_same() {
    let project = project!();
    project.write("a.c", "int main(void) { return 0; }");
    project.sh("gcc -shared -o mine.so -x c /dev/null; gcc -fsanitize=address a.c -o checked; gcc -static a.c -o static").ok();
    let looks = [
        "which gcc make ninja cmake",
        "env | grep -v -e ^_RAMJOB_ -e ^_= | sort",
        "env -i sh -c env",
        "g++ -v",
        "cd /usr && bin/gcc -v",
        "LD_PRELOAD=./mine.so sh -c 'sh -c \"printenv LD_PRELOAD\"'",
        "LD_PRELOAD= sh -c 'sh -c \"env | grep ^LD_\"'",
        "ldd /bin/sh | sed 's/ (0x.*//'",
        "LD_TRACE_LOADED_OBJECTS=1 /bin/sh | sed 's/ (0x.*//'",
        "./checked && ./static && cp checked python3 && ./python3 && cp static perl && ./perl",
        "grep -c hook- /proc/self/maps || true",
    ];
    project.write("looks", looks.join("\n")).write("Makefile", "all:\n\t@sh -e looks; echo $(MAKE)\n");
    project.write("build.ninja", "rule look\n command = sh -e looks\nbuild all: look\n");
    for command in ["sh -e looks", "make", "ninja"] {
        assert!(same_output(&project, command).ends_with("status 0\n"), "{command}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_tree_is_the_same_file_for_file() {
    let project = project!();
    let build =
        "cmake -B b -G Ninja -DCMAKE_CXX_COMPILER=$(which g++) && /usr/bin/cmake -B b && cmake --build b";
    let sums = "find . -type f ! -name '*.log' ! -name '.ninja_*' | sort | xargs cksum";
    project.sh("cp $CHECKOUT/examples/hello/{*.[ch]*,CMakeLists.txt} .").ok();
    assert!(
        same_output(&project, &format!("rm -rf b; ({build}) >/dev/null && {sums}")).contains("./b/hello\n")
    );
}

#[test]
#[ignore = "needs tests/run"]
fn only_a_python_packages_build_is_given_max_jobs() {
    let project = project!();
    project.write("setup.py", "import os; print(os.environ.get('MAX_JOBS'))").sh("cp setup.py other.py").ok();
    let given =
        |command: &str| project.sh(&format!("RAMJOB_JOBS=3 ramjob run -- {command}")).ok().stdout.clone();
    assert_eq!([given("python3 setup.py"), given("python3 other.py")], ["3\n", "None\n"]);
    project.sh("RAMJOB_JOBS=3 ramjob env").says("MAX_JOBS=3");
    project.sh("MAX_JOBS=2 ramjob run -- env").ok().never_says("CMAKE_BUILD_PARALLEL_LEVEL");
}

#[test]
#[ignore = "needs tests/run"]
fn another_preloaded_library_keeps_working() {
    let project = project!();
    project
        .write("a.c", "int a;")
        .write("Makefile", "all:\n\tgcc -c a.c; mknod device c 1 3; stat -c %F device\n");
    project.sh("ramjob run --report-json r.json -- fakeroot make").ok().says("character special file");
    assert_eq!(routes(&project), ["a.c shim"]);
    project.sh("test -f device").ok();
}

#[test]
fn a_job_that_outlives_the_run_compiles_in_silence() {
    let project = project!();
    project.write("a.c", "int a;");
    project.script("later", "until [ -e over ]; do sleep 0.02; done; sh -c 'gcc -c a.c'; touch done");
    project.sh("ramjob run -- sh -c './later > log 2>&1 &'; touch over").ok();
    wait_until("the job has ended", || project.path("done").exists());
    assert_eq!((project.read("log"), project.path("a.o").exists()), (String::new(), true));
}

#[test]
#[ignore = "needs tests/run"]
fn another_user_builds_as_without_ramjob() {
    let project = project!();
    project
        .write("a.c", "int a;")
        .write("Makefile", "a.o:\n\t@gcc -c a.c\n")
        .sh("chmod 755 ..; chown 65534 .")
        .ok();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups env TMPDIR=. make -B -j";
    assert_eq!(same_output(&project, as_nobody), "status 0\n");
}

#[test]
#[ignore = "needs tests/run"]
fn where_the_hook_cannot_load_compilers_are_adopted_and_ramjob_says_why() {
    let mut project = project!();
    project.with_standin().like_sources(
        "g++",
        1,
        "until grep -qs adopted $RAMJOB_STATE_DIR/logs/*; do sleep 0.02; done",
    );
    let noexec = format!(
        "for dir in /tmp/ramjob-{} $RAMJOB_STATE_DIR; do mkdir -p -m 700 $dir; mount -t tmpfs -o noexec,mode=700 none $dir; done",
        nix::unistd::getuid()
    );
    project
        .script("both", &format!("set -e; {noexec}; ramjob doctor; ramjob run --report-json r.json -- make"));
    assert_eq!(project.sh("unshare --mount ./both").ok().count("it is mounted noexec"), 2);
    assert_eq!(routes(&project), ["f0.cpp adopted"]);

    project.write("static.c", "#include <stdlib.h>\nint main(void) { return !!system(\"make -B\"); }");
    project
        .sh("gcc -static static.c -o static; ramjob run -- ./static")
        .ok()
        .says("./static cannot load the exec hook");
    project
        .sh("rm ../state/logs/*; RAMJOB_HOOK=0 ramjob run -- make -B")
        .ok()
        .says("RAMJOB_HOOK turns the exec hook off");
}

#[test]
fn a_wrapper_script_runs_once_for_each_compile() {
    let project = project!();
    project.script("gcc", r#"echo called >> calls; exec /usr/bin/gcc "$@""#).write("a.c", "int a;");
    assert_eq!(same_output(&project, "rm -f calls; ./gcc -c a.c; cat calls"), "called\nstatus 0\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_crate_sees_the_builds_own_tmpdir() {
    let mut project = project!();
    project.with_cargo().write("a.rs", r#"fn main() { println!("{:?}", option_env!("TMPDIR")) }"#);
    assert_eq!(same_output(&project, "TMPDIR=/tmp rustc a.rs && ./a"), "Some(\"/tmp\")\nstatus 0\n");
}

#[test]
#[ignore = "needs tests/run"]
fn each_ccache_keeps_its_own_prefix_command() {
    let project = project!();
    project.script("../bin/define", r#"exec "$@" -Dbare=prefixed"#).write("a.c", "int bare;");
    let compile = |cache: &str| format!("CCACHE_DIR=$PWD/{cache} ccache gcc -c a.c && nm -j a.o");
    let prepare = "rm -rf c?; for c in c1 c3; do CCACHE_DIR=$PWD/$c ccache -o prefix_command=define -o run_second_cpp=true; done";
    let said =
        same_output(&project, &[prepare.into(), compile("c1"), compile("c2"), compile("c3")].join("; "));
    assert_eq!(said, "prefixed\nbare\nprefixed\nstatus 0\n");
}

#[test]
fn a_command_that_may_not_be_run_has_a_shells_status() {
    project!().write("a.c", "").sh("ramjob run -- ./a.c").exits(126).says("cannot run");
}
