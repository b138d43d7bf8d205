//! A project for each build system, built plainly and under each way in. Every build is in the same
//! directory, so that the results can be compared byte for byte.

use harness::{Project, project};

use crate::WAYS;
use crate::snapshot::Snapshot;

/// Files that record times. They must exist, with any content.
const BOOKKEEPING: [&str; 10] = [
    ".ninja_log", ".ninja_deps", "CMakeConfigureLog.yaml", "CMakeOutput.log", "config.log", "meson-log.txt",
    ".dat", ".json", ".buildinfo", ".changes",
];
/// What holds only tools' own fingerprints.
const IGNORED: [&str; 2] = ["/.fingerprint/", "/incremental/"];

/// Under `--gpu` every program loads the hook, and none of these builds may be able to tell.
const WITH_GPU: &str = "ramjob run --gpu --";

fn hello(project: &Project) {
    project
        .sh("mkdir origin; cp $CHECKOUT/examples/hello/{*.[ch]*,Makefile,build.ninja,CMakeLists.txt} origin")
        .ok();
}

/// Runs `build` in a copy of `origin`, plainly and in each way, and as `launched` if that is given.
#[track_caller]
fn compare(project: &Project, build: &str, launched: Option<&str>) {
    project.script("../bin/build", &format!("cd tree && {build}"));
    let snapshot = || Snapshot::of(&project.path("tree"));
    let afresh =
        |command: &str| project.sh(&format!("rm -rf tree ../state/logs; cp -a origin tree; {command}"));
    let is_product =
        |name: &&str| [".o", ".a", ".so", "hello", ".rlib"].iter().any(|end| name.ends_with(end));
    let rebuilt_by = |command: &str| {
        let before = snapshot();
        project.sh(command);
        snapshot().written_since(&before).into_iter().filter(is_product).map(String::from).collect::<Vec<_>>()
    };

    let (plain, expected) = (afresh("build"), snapshot());
    assert!(expected.0.keys().any(|name| name.ends_with(".o")), "nothing was built: {plain}");
    // Some tools link again every time.
    let always = rebuilt_by("build");
    for way in WAYS.into_iter().chain([WITH_GPU]) {
        assert_eq!(rebuilt_by(&format!("{way} build")), always, "a plain tree under {way}");
    }
    let commands = WAYS.into_iter().chain([WITH_GPU]).map(|way| format!("{way} build"));
    for command in commands.chain(launched.map(|launched| format!("cd tree && {launched}"))) {
        let (run, made) = (afresh(&command), snapshot());
        run.exits(plain.status);
        let mut differences = made.differences(&expected);
        differences.retain(|name| {
            let is_in_both = made.0.contains_key(*name) && expected.0.contains_key(*name);
            let is_bookkeeping = is_in_both && BOOKKEEPING.iter().any(|end| name.ends_with(end));
            !is_bookkeeping && IGNORED.iter().all(|part| !name.contains(part))
        });
        assert_eq!(differences, [""; 0], "{run}");
        project.sh("grep -l '\"route\":\"shim' ../state/logs/*").ok();
        assert_eq!(rebuilt_by("rm -r ../state/*; build"), always, "with ramjob gone, after {command}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn make_keeps_the_order_of_a_serial_make() {
    for project in crate::generations() {
        hello(&project);
        let rules = "
%.o: %.cpp
\techo $@ >> order; $(CXX) -c $< -o $@; echo $@ done >> order
all: config.h hello
config.h:
\techo '#define N 1' > $@; echo $@ >> order
install:
\tcp -p hello installed; echo $@ >> order
";
        project.write("origin/Makefile", project.read("origin/Makefile") + rules);
        compare(&project, "make all install", Some("make all install CXX='ramjob g++'"));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn ninja_with_and_without_a_failure() {
    for project in crate::generations() {
        hello(&project);
        compare(&project, "ninja", None);
        project.write("origin/answer.cpp", "nonsense");
        compare(&project, "ninja -k0", None);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cmake_with_each_generator() {
    for (project, generator) in crate::generations().iter().zip(["Unix Makefiles", "Ninja"]) {
        hello(project);
        compare(project, &format!("cmake -B b -G '{generator}' && cmake --build b"), None);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cmake_called_by_its_path() {
    for (project, generator) in crate::generations().iter().zip(["Ninja", "Unix Makefiles"]) {
        hello(project);
        let cmake = project.sh("realpath $(which cmake)").stdout;
        let build = format!("{0} -B b -G '{generator}' && {0} --build b", cmake.trim());
        project.script("../bin/build", &format!("cd tree && {build}"));
        project.sh("cp -a origin tree; build").ok();
        let expected = Snapshot::of(&project.path("tree"));
        project
            .sh("rm -r tree; cp -a origin tree; ramjob run -- build")
            .ok()
            .says("3 compiles")
            .never_says("adopted");

        let made = Snapshot::of(&project.path("tree"));
        let differences = made.differences(&expected);
        assert!(
            differences
                .iter()
                .all(|name| name.contains("log") || name.contains("Log") || name.ends_with("_deps")),
            "{differences:?}"
        );
        project.sh("rm -r ../state/*; build").ok().never_says("Building").never_says("Linking");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn meson() {
    let mut project = project!();
    hello(&project);
    project.link("meson", harness::tools::installed("new-meson/bin/meson"));
    project.write(
        "origin/meson.build",
        "project('p', 'cpp')\nexecutable('hello', 'main.cpp', 'answer.cpp', 'greeting.cpp')",
    );
    project.env("CCACHE_RECACHE", "1");
    compare(&project, "{ [ -d b ] || meson setup b; } && meson compile -C b", None);
}

#[test]
#[ignore = "needs tests/run"]
fn autotools() {
    let project = project!();
    hello(&project);
    project.write("origin/configure.ac", "AC_INIT([hello], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CXX\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT");
    project.write(
        "origin/Makefile.am",
        "bin_PROGRAMS = hello\nhello_SOURCES = main.cpp answer.cpp greeting.cpp",
    );
    project.sh("cd origin; rm Makefile; autoreconf -i").ok();
    compare(
        &project,
        "{ [ -e Makefile ] || ./configure; } && make && make install DESTDIR=$PWD/root INSTALL='install -p'",
        None,
    );
}

#[test]
#[ignore = "needs tests/run"]
fn cargo_with_a_build_script() {
    let mut project = project!();
    hello(project.with_cargo());
    project
        .write("origin/Cargo.toml", "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'")
        .write("origin/src/lib.rs", "");
    let script = r#"fn main() {
        println!("cargo::rerun-if-changed=Makefile");
        let flags = std::env::var("CARGO_MAKEFLAGS").unwrap();
        assert!(std::process::Command::new("make").env("MAKEFLAGS", flags).status().unwrap().success());
        std::fs::write("jobs", std::env::var("NUM_JOBS").unwrap()).unwrap();
    }"#;
    project.env("CARGO_INCREMENTAL", "0").write("origin/build.rs", script);
    compare(&project, "cargo build --offline -j1", None);
}

#[test]
#[ignore = "slow; order.rs has a parallel make below a serial one"]
fn slow_dpkg_buildpackage() {
    let project = project!();
    hello(&project);
    let control = "Source: hello\nMaintainer: ramjob <ramjob@example.org>\nBuild-Depends: debhelper-compat (= 13)\n\nPackage: hello\nArchitecture: any\nDescription: hello";
    let changelog = "hello (1) unstable; urgency=low\n\n  * First.\n\n -- ramjob <ramjob@example.org>  Thu, 01 Jan 2026 00:00:00 +0000\n";
    project
        .write("origin/debian/control", control)
        .write("origin/debian/changelog", changelog)
        .write("origin/debian/install", "hello usr/bin");
    // debhelper's own make runs in parallel, below a serial one, with MAKEFLAGS cleared.
    let rules = "#!/usr/bin/make -f\nbuild build-arch:\n\tdh_auto_build\nbinary binary-arch: build\n\tdh_install && dh_gencontrol && dh_builddeb --destdir=.\n";
    project.write("origin/debian/rules", rules).sh("chmod +x origin/debian/rules").ok();
    compare(
        &project,
        "dpkg-buildpackage -b -nc -us -uc --jobs=2 --buildinfo-option=-u. --changes-option=-u. --buildinfo-file=h.buildinfo --changes-file=h.changes",
        None,
    );
}

#[test]
#[ignore = "needs tests/run"]
fn setup_py() {
    let mut project = project!();
    hello(project.with_torch());
    project.write("origin/setup.py", "from setuptools import *\nsetup(name='hello', ext_modules=[Extension('hello', ['answer.cpp', 'greeting.cpp'])])");
    compare(&project, "python setup.py build_ext", Some("CC='ramjob gcc' python setup.py build_ext"));
}

#[test]
#[ignore = "needs tests/run"]
fn fortran_with_modules() {
    let project = project!();
    project
        .write("origin/m.f90", "module m\ninteger :: answer = 42\nend module")
        .write("origin/p.f90", "use m\nprint *, answer\nend")
        .write(
            "origin/Makefile",
            "FC = gfortran\nhello: m.o p.o\n\t$(FC) $^ -o $@\n%.o: %.f90\n\t$(FC) -c $<",
        );
    compare(&project, "make", Some("make FC='ramjob gfortran'"));
}

#[test]
#[ignore = "needs tests/run"]
fn a_link_with_lto_partitions() {
    let project = project!();
    hello(&project);
    compare(&project, "make -j2 CXX='g++ -flto=2 -flto-partition=1to1 -frandom-seed=$@'", None);
}

/// The budget is so small that the generators and the tests are tasks, and have to take turns.
#[test]
#[ignore = "needs tests/run"]
fn generators_tests_and_a_compiler_that_is_called_by_its_path() {
    let mut project = project!();
    hello(project.with_standin().env("RAMJOB_BUDGET", "100M"));
    project.sh("rm ../bin/g++").ok();
    let rules = "
rule generate
  command = hog 60 100 50 && echo $out >> $out
rule by_path
  command = /usr/bin/g++ -c $in -o $out
build a.txt: generate
build b.txt: generate
build copy.o: by_path answer.cpp
";
    project.write("origin/build.ninja", project.read("origin/build.ninja") + rules);
    let test = |name| format!("add_test({name} sh -c \"hog 60 100 50; echo ran >> {name}.txt\")\n");
    project.write("origin/CTestTestfile.cmake", test("t1") + &test("t2"));
    compare(&project, "ninja && ctest -j2 && rm -r Testing", None);
}
