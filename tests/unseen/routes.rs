//! However a build comes to call its compiler, the compile goes through a shim.

use harness::{Project, project};

use crate::routes;

const PRESETS: &str = r#"{"version": 6,
 "configurePresets": [{"name": "p", "generator": "Ninja Multi-Config", "binaryDir": "b"}],
 "buildPresets": [{"name": "p", "configurePreset": "p", "configuration": "Release"}],
 "workflowPresets": [{"name": "p", "steps": [{"type": "configure", "name": "p"}, {"type": "build", "name": "p"}]}]}"#;

#[track_caller]
fn assert_reached(project: &Project, command: &str, source: &str) {
    project.sh(&format!("rm -f *.o; ramjob run --report-json r.json -- {command}")).ok();
    assert_eq!(routes(project), [format!("{source} shim")], "{command}");
}

#[test]
#[ignore = "needs tests/run"]
fn shells_interpreters_and_wrappers() {
    let project = project!();
    project.sources("/usr/bin/gcc", [("a.c", "int a;")]).write("no-first-line", "/usr/bin/gcc -c a.c");
    project.sh("chmod +x no-first-line").ok();
    for command in [
        "bash -c 'exec /usr/bin/gcc -c a.c'",
        "sh -c ./no-first-line",
        "env ./no-first-line",
        "env -i /bin/sh -c 'PATH=/usr/bin /usr/bin/make'",
        "sh -c 'echo a.c | xargs nice timeout 200 gcc -c'",
        "perl -e '$0 = \"x\" x 9999; system(\"true; gcc -c a.c\")'",
        "python3 -c 'import subprocess as s; s.check_call([\"gcc\", \"-c\", \"a.c\"], env={\"PATH\": \"/usr/bin\"})'",
        "find . -name a.c -exec gcc -c {} +",
        // Debian has no samurai, so this only shows that its name is known.
        "sh -c 'cp /usr/bin/ninja samu && ./samu'",
    ] {
        assert_reached(&project, command, "a.c");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn presets_and_workflows_in_a_tree_of_several_configurations() {
    let mut project = project!();
    project.newer("cmake").newer("ninja").write("a.c", "int a;").write("CMakePresets.json", PRESETS);
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(p C)\nadd_library(a a.c)");
    assert_reached(&project, "cmake --workflow --preset p", "a.c");
    assert_reached(&project, "cmake --build --preset p --clean-first", "a.c");
    project.sh("rm -r b ../state/logs; PATH=$(ramjob shims):$PATH cmake --workflow --preset p").ok();
    project.sh("ramjob report --json > r.json; ! grep -r ramjob-shims b").ok();
    assert_eq!(routes(&project), ["a.c shim"]);
}

#[test]
#[ignore = "needs tests/run"]
fn clippy() {
    let mut project = project!();
    let cargo = std::path::Path::new(env!("CARGO"));
    project.with_cargo().write("src/lib.rs", "pub fn f() -> u8 { return 1; }");
    ["cargo-clippy", "clippy-driver"]
        .iter()
        .for_each(|name| _ = project.link(name, cargo.with_file_name(name)));
    project.write("Cargo.toml", "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'");
    assert_reached(&project, "cargo clippy --offline", "p/lib.rs [clippy]");
    project.sh("cargo clippy --offline").ok().says("needless_return").never_says("Checking");
}

#[test]
#[ignore = "needs tests/run"]
fn ccache_chooses_the_compiler_by_its_own_settings() {
    let project = project!();
    project.write("a.c", "int a = WHICH;").script("chosen/gcc", r#"exec /usr/bin/gcc -DWHICH=1 "$@""#);
    for (number, command) in ["ccache gcc", "/usr/lib/ccache/gcc"].iter().enumerate() {
        assert_reached(&project, &format!("env CCACHE_PATH=$PWD/chosen {command} -O{number} -c a.c"), "a.c");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_tree_that_an_earlier_release_configured() {
    let project = project!();
    // Its launcher is a script in the tree, which finds ramjob by a variable or in a directory of shims.
    let launcher = "ramjob=${_RAMJOB_LAUNCHER:-/gone/ramjob}\n[ -x \"$ramjob\" ] && exec \"$ramjob\" \"$@\"\nexec \"$@\"";
    project
        .script(".cmake/ramjob/ramjob", launcher)
        .sources(".cmake/ramjob/ramjob /usr/bin/gcc", [("a.c", "int a;")]);
    assert_reached(&project, "ninja", "a.c");
    // Or it has stored a shim, which is a plain link to a binary that may have moved since.
    let old = "../state/ramjob-shims/0123456789abcdef";
    project
        .sh(&format!("mkdir -p {old}/{{bin,real}}; cd {old}; ln -s /gone ramjob; ln -s ../ramjob bin/gcc"))
        .ok();
    project.sh(&format!("ln -s /usr/bin/gcc {old}/real")).ok();
    project.sources(&format!("{old}/bin/gcc"), [("a.c", "")]);
    assert_reached(&project, "ninja", "a.c");
}

#[test]
fn a_launcher_that_begins_with_env_or_is_empty() {
    let project = project!();
    project.write("a.c", "int a;");
    for launcher in ["env X=1", "env --unset=X", "''"] {
        assert_reached(&project, &format!("ramjob {launcher} /usr/bin/cc -c a.c"), "a.c");
    }
}
