//! A package is part of a unit's identity.

use harness::{Project, project, tools};
use serde_json::Value;

/// `heavy` and `light` each have a `csrc/bind.cpp`, for the stand-in.
fn two_packages() -> Project {
    let mut project = project!();
    project.with_standin();
    for (name, mib) in [("heavy", 120), ("light", 5)] {
        project.write(&format!("{name}/pyproject.toml"), format!("[project]\nname = '{name}'"));
        project.write(&format!("{name}/csrc/bind.cpp"), format!("cicc {mib:3} 100 200"));
    }
    project
}

/// The peak, in MiB, that history or the profile led the last build to expect of its first task.
fn expected_mib(project: &Project) -> Option<u64> {
    let line = project.sh("grep -h -m1 '\"queued\"' $(ls -t ../state/logs/* | head -1)").stdout;
    serde_json::from_str::<Value>(&line).unwrap()["peak"].as_u64().map(|bytes| bytes >> 20)
}

#[test]
fn sources_of_one_name_in_two_packages_keep_their_own_measurements() {
    let project = two_packages();
    let build = |name: &str| {
        project.sh(&format!("cd {name}; ramjob run -- g++ -c csrc/bind.cpp")).ok();
        expected_mib(&project)
    };
    assert_eq!([build("heavy"), build("light")], [None, None]);
    assert!(build("heavy").unwrap() >= 120 && build("light").unwrap() < 20);

    project.sh("ramjob profile show").ok().says("all 1 units of heavy").says("all 1 units of light");
    let exported = project.sh("ramjob profile export --package Heavy");
    assert_eq!(exported.ok().says(r#""package":"heavy""#).count("bind.cpp"), 1);
    project.sh("ramjob profile show --package hevy").exits(2).refuses("there is heavy, light");
    project.sh("ramjob profile export -o all.jsonl").ok();
    let plan = |name: &str| {
        project.sh(&format!("ramjob plan --profile all.jsonl --package {name} --memory 100M --cores 1"))
    };
    assert_eq!([plan("heavy").status, plan("light").status], [1, 0]);
}

#[test]
fn a_name_that_is_given_stands_for_the_metadata() {
    let project = two_packages();
    project
        .sh("cd light; ramjob run --package My_Fork -- g++ -c csrc/bind.cpp; ramjob profile show")
        .ok()
        .says("of my-fork");
}

#[test]
fn measurements_that_name_no_package_warm_any_until_it_has_its_own() {
    let project = two_packages();
    project.sh("cd heavy; ramjob run -- g++ -c csrc/bind.cpp").ok();
    project
        .sh("ramjob profile export | sed 's/\"package\":\"heavy\",//' > old.jsonl; rm -r ../state/history")
        .ok();
    project.sh("cd light; ramjob run --profile ../old.jsonl -- g++ -c csrc/bind.cpp").ok();
    assert!(expected_mib(&project).unwrap() >= 120);

    project.sh("rm -r ../state/history; ramjob profile import old.jsonl").ok();
    for is_heavy in [true, false] {
        project.sh("cd light; ramjob run -- g++ -c csrc/bind.cpp").ok();
        assert_eq!(expected_mib(&project).unwrap() >= 120, is_heavy);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn pip_builds_each_package_under_its_own_table_and_each_is_reported() {
    let mut project = project!();
    project.with_standin().link("pip", tools::installed("python/bin/pip")).env("PIP_NO_INDEX", "1");
    for name in ["narrow", "wide"] {
        // A vendored project's files are the package's. In `wide`, each compile waits to have met the other.
        let meet = if name == "wide" {
            "touch here$$; until [ $(ls here* | wc -l) = 2 ]; do sleep 0.02; done"
        } else {
            "hog 1 0 300"
        };
        let setup = format!(
            "import setuptools, subprocess, sys\nif 'bdist_wheel' in sys.argv: subprocess.check_call('ninja')\nsetuptools.setup(name='{name}', packages=[])"
        );
        project
            .write(&format!("{name}/setup.py"), setup)
            .write(&format!("{name}/vendor/pyproject.toml"), "[project]\nname = 'other'");
        project.write(&format!("{name}/a.cpp"), meet).write(&format!("{name}/vendor/b.cpp"), meet);
        project.write(
            &format!("{name}/build.ninja"),
            "rule c\n  command = g++ -c $in -o $out\nbuild a.o: c a.cpp\nbuild b.o: c vendor/b.cpp\n",
        );
    }
    project.write("ramjob.toml", "jobs = 2\n[package.narrow]\nmax_jobs = 1");
    let pip = "pip wheel -q --no-build-isolation --no-deps";
    for order in ["./narrow ./wide", "./wide ./narrow"] {
        let run =
            project.sh(&format!("rm -f */*.o */here*; ramjob run --report-json r.json -- {pip} {order}"));
        run.ok().says("narrow: 2 compiles in").says("wide: 2 compiles in").never_says("other:");
        let report = project.json("r.json");
        let times = |package: &str| -> Vec<(f64, f64)> {
            let jobs = report["jobs"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|job| job["package"] == package && job["kind"] == "compile");
            jobs.map(|job| (job["started_seconds"].as_f64().unwrap(), job["seconds"].as_f64().unwrap()))
                .collect()
        };
        let overlap = |times: Vec<(f64, f64)>| {
            (times[0].0 + times[0].1).min(times[1].0 + times[1].1) - times[0].0.max(times[1].0)
        };
        assert!(overlap(times("narrow")) < 0.002 && overlap(times("wide")) > 0.0, "{report}");
        assert_eq!(report["packages"].as_array().unwrap().len(), 2);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_cmake_tree_is_named_for_its_project_links_included() {
    let project = project!();
    project.sh("ramjob run -- sh -c 'cmake -S $CHECKOUT/examples/hello -B b && cmake --build b' >&2").ok();
    let exported = project.sh("ramjob profile export");
    assert_eq!(
        exported.says(r#""kind":"link""#).count(r#""package":"hello","source""#),
        exported.count(r#""source""#)
    );
}
