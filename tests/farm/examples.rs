//! The examples, against their services' own checkers, and with their steps run as they are written.

use std::fs;

use harness::{Project, project, tools};

/// A package with one kernel, which fails to build if `BREAK` names it, and is built for the `ARCHS`.
const SETUP: &str = "import os, subprocess, sys, setuptools
if 'bdist_wheel' in sys.argv:
    subprocess.check_call('ninja')
    if os.environ.get('BREAK') == '@': subprocess.check_call(['g++', '-c', 'bad.cpp'])
setuptools.setup(name='@', version='1', packages=['@'], package_data={'@': ['*.so']})";
const MANIFEST: &str = "rule c
  command = nvcc -Xcompiler=-fPIC $$ARCHS -c $in -o $out
rule link
  command = g++ -shared $in -o $out
build a.o: c a.cu
build b.o: c b.cpp
build @/_C.so: link a.o b.o
";
const WITH_ORIGIN: &str =
    "git init -q --bare origin.git; git init -q repo; git -C repo remote add origin $PWD/origin.git";

/// A runner without ramjob, whose `play` runs a workflow on the repository `repo`.
fn runner() -> Project {
    let mut project = project!();
    fs::remove_file(project.outside("bin/ramjob")).unwrap();
    let python = tools::installed("python/bin/python").display().to_string();
    project.script("../bin/python3", &format!("exec '{python}' \"$@\""));
    project.script(
        "../bin/play",
        "exec python3 \"$CHECKOUT/tests/packaging/workflow.py\" \"$1\" repo \"$2\" cache",
    );
    // The action's own test builds it; here the binary under test saves a release build.
    let install = format!(
        "[ $1 = install ] || exec echo cargo 1.99.0; for root; do :; done; mkdir -p $root/bin; ln {0} $root/bin || cp {0} $root/bin",
        env!("CARGO_BIN_EXE_ramjob")
    );
    project.script("../bin/cargo", &install);
    project.link("pip", tools::installed("python/bin/pip"));
    project.with_cuda().env("CONDA_PREFIX", tools::installed("cuda")).env("PIP_NO_INDEX", "1");
    project.env("ARCHS", "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    project
}

fn write_package(project: &Project, folder: &str, name: &str) {
    for (file, text) in [
        ("setup.py", SETUP),
        ("build.ninja", MANIFEST),
        ("a.cu", "__global__ void a(int* x) { *x = 1; }"),
        ("b.cpp", "int b;"),
        ("bad.cpp", "#include <absent>"),
        ("@/__init__.py", ""),
    ] {
        project.write(&format!("{folder}/{file}").replace('@', name), text.replace('@', name));
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_farm_builds_checks_and_reports_each_wheel_and_keeps_what_a_failed_one_measured() {
    let mut project = runner();
    project.env("PIP_FIND_LINKS", project.path("sdists"));
    for name in ["good", "broken"] {
        write_package(&project, &format!("{name}-1"), name);
    }
    project.sh("mkdir sdists; for p in good-1 broken-1; do tar czf sdists/$p.tar.gz $p; done; cp -r $CHECKOUT/examples/farm repo").ok();
    project.write("repo/wheels.txt", "good 1 2.11\nbroken 1 2.11 # its build fails\n");
    project.sh("printf '[package.broken]\\nsharding = 1' >> repo/ramjob.toml").ok();
    let released = r#"{"version": 1, "files": [{"path": "dist/good-0.9-py3-none-any.whl!good/_C.so", "archs": ["sm_80", "sm_90"]}]}"#;
    project.write("repo/released/good-torch2.11.json", released);

    project.sh(WITH_ORIGIN).ok();

    let run = project.sh("BREAK=broken play repo/farm.yml run");
    run.exits(1).says("reused 2 of 2 sharded files (100%) from 2 shards").says("gate passed");
    project
        .sh("ls run/artifacts/report-{good-torch2.11-1,good-torch2.11-2,broken-torch2.11-1}/report.html")
        .ok();
    assert_eq!(run.count("ramjob: gate "), 4, "each shard and the good wheel is gated: {run}");
    assert_eq!(run.says("FAILED: shard broken").says("FAILED: wheel broken").count("FAILED: "), 2, "{run}");
    let listing = project.json("run/artifacts/wheel-good-torch2.11/good-torch2.11.json");
    assert_eq!((&listing["ok"], &listing["files"][0]["raw_images"]), (&true.into(), &0.into()));
    project.sh("ls run/artifacts/{wheel-good*/dist/good-1-*.whl,report-good*/report.html}").ok();
    project.link("ramjob", env!("CARGO_BIN_EXE_ramjob"));
    let kept = project
        .sh("cd repo; ./profile fetch; cp profile.jsonl first; echo '{\"ramjob_profile\":1}' >none
         ./profile keep none >&2; ./profile fetch; cmp first profile.jsonl; cat profile.jsonl");
    kept.ok().says(r#""package":"good""#).says(r#""package":"broken""#);
    assert_eq!(project.sh("git -C origin.git rev-list --count ramjob-profile").stdout, "2\n");
    assert_eq!(kept.stdout.matches("a.cu").count(), 2, "{kept}");
}

#[test]
#[ignore = "needs tests/run"]
fn the_single_wheels_workflow_keeps_its_profile_through_a_failed_run_and_an_emptied_cache() {
    let project = runner();
    write_package(&project, "repo", "one");
    project
        .sh(&format!("{WITH_ORIGIN}; install -D $CHECKOUT/examples/farm/profile repo/.github/profile"))
        .ok();
    let workflow = "$CHECKOUT/examples/github/wheel.yml";
    project.sh(&format!("BREAK=one play {workflow} first")).exits(1);
    project
        .sh(&format!(
            "rm -r cache; cd repo; mv b.cpp c.cpp; sed -i s/b.cpp/c.cpp/ build.ninja; cd ..; play {workflow} second"
        ))
        .ok();
    project.sh("git -C origin.git show ramjob-profile:profile.jsonl").says("b.cpp").says("c.cpp");
    project.sh("ls second/artifacts/wheel/{ramjob.html,dist/one-1-*.whl}").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn actionlint_accepts_every_workflow() {
    let mut project = project!();
    project.newer("actionlint").newer("shellcheck");
    let copy = "mkdir -p .git .github/workflows ramjob; cp $CHECKOUT/action.yml ramjob; cp $CHECKOUT/examples/*/*.yml .github/workflows";
    // actionlint checks the inputs of an action only if it is a local one.
    let local = "sed -i 's|OWNER/ramjob@.*|./ramjob|' .github/workflows/*";
    project.sh(&format!("{copy}; {local}; actionlint -verbose")).ok().says("0 errors in 3 files");
}

#[test]
#[ignore = "needs tests/run"]
fn kubernetes_schema_accepts_the_jobs() {
    let mut project = project!();
    project.link("validate", tools::installed("examples/bin/kubernetes-validate"));
    project.sh("cp $CHECKOUT/examples/shards/kubernetes.yaml .; validate --strict kubernetes.yaml").ok();
    project
        .sh("sed -i s/completionMode/completion/ kubernetes.yaml; validate --strict kubernetes.yaml")
        .fails();
}

#[test]
#[ignore = "needs tests/run"]
fn cibuildwheel_accepts_the_manuals_settings() {
    let page = fs::read_to_string(tools::checkout().join("docs/python.md")).unwrap();
    let settings = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut project = project!();
    project
        .link("cibuildwheel", tools::installed("examples/bin/cibuildwheel"))
        .write("pyproject.toml", settings);
    let list = "cibuildwheel --platform linux --print-build-identifiers";
    project.sh(list).ok().says("manylinux");
    project.sh(&format!("sed -i s/before-all/before/ pyproject.toml; {list}")).fails();
}

#[test]
fn each_example_profile_opens_and_is_its_packages() {
    let each = "for file in $CHECKOUT/examples/profiles/*; do ramjob profile show --package $(basename $file .jsonl) $file; done";
    assert_eq!(project!().sh(each).ok().count("units of"), 10);
}
