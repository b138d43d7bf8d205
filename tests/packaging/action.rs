//! What the action does once it has a binary: the shims, the measurements and the comparison.

use harness::tools;

use crate::{BINARY, VERSION, runner, write_wheel};

#[test]
#[ignore = "needs tests/run"]
fn the_action_installs_ramjob_and_carries_the_profile_to_the_next_job() {
    let mut project = runner();
    let awkward = "$(touch ran) `touch ran`, \"x\"";
    write_wheel(&project, awkward, "any", BINARY);
    project
        .env("WHEEL", format!("{awkward}/ramjob-{VERSION}-py3-none-any.whl"))
        .env("KEY", format!("{awkward}\nroot=/"));
    let job = |name: &str, build: &str, key: &str| {
        project.sh(&format!("job {name} cache '{build}' \"wheel=$WHEEL\" \"cache-key=$KEY{key}\""))
    };
    // Only the environment that the action sets puts this make under ramjob.
    job("first", "make -s", "").ok();
    job("second", "ramjob profile show", "").ok().says("main.cpp");
    job("other", "ramjob profile show", "-other").ok().never_says("main.cpp");
    project.sh("for profile in cache/ramjob-profile-*; do echo damaged > $profile; done").ok();
    job("third", "true", "").ok().says("::warning::ramjob: the cached profile cannot be read");
    assert!(!project.path("ran").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_compares_a_pull_request_with_its_base_branch() {
    let mut project = runner();
    write_wheel(&project, "dist", "any", BINARY);
    project.with_standin();
    let job = |name: &str, event: &str, mib: u32, build: &str| {
        project.sources("g++", [("a.cpp", format!("hog {mib} 0 0"))]);
        let event = format!("GITHUB_REF_TYPE=branch GITHUB_REF_NAME=7/merge {event}");
        let inputs = format!("wheel=$(echo dist/*.whl) shims={}", !build.starts_with("ramjob"));
        project.sh(&format!("{event} job {name} cache '{build}' {inputs}"))
    };
    let (make, gated) = ("make -sB", "ramjob run --gate-growth 25% -- make -sB");
    job("main", "GITHUB_REF_NAME=main", 20, make).ok().never_says("ompared");
    // Another branch's later build must not become the baseline, nor must the pull request's own.
    job("side", "GITHUB_REF_NAME=side", 100, make).ok();
    job("shims", "GITHUB_BASE_REF=main", 100, make).ok();
    job("run", "GITHUB_BASE_REF=main", 100, "ramjob run -- make -sB").ok();
    for name in ["shims", "run"] {
        let summary = project.read(&format!("{name}/summary.md"));
        assert_eq!(summary.matches("<code>a.cpp</code></td><td>grew").count(), 1, "{summary}");
    }
    job("gated", "GITHUB_BASE_REF=main", 100, gated).exits(3).says("since base-branch.jsonl");
    job("unknown", "GITHUB_BASE_REF=other", 100, make).ok().says("the base branch has no cached profile");
    project.sh("for profile in cache/ramjob-baseline-*; do echo damaged > $profile; done").ok();
    job("damaged", "GITHUB_BASE_REF=main", 100, make)
        .ok()
        .says("base branch's cached profile cannot be read");
}

/// The binary is still Linux's. What differs is the tools that the action's scripts can call.
#[test]
#[ignore = "needs tests/run"]
fn the_action_needs_no_tool_that_macos_or_windows_lacks() {
    let project = runner();
    write_wheel(&project, "dist", "any", BINARY);
    project.sh("mkdir usr; ln -s /usr/bin/* usr; rm usr/{ldd,python3*}").ok();
    let python = tools::installed("python/bin/python").display().to_string();
    for (system, lacks, python_name) in [("macOS", "sha256sum", "python3"), ("Windows", "shasum", "python")] {
        project.script(&format!("{system}/{python_name}"), &format!("exec '{python}' \"$@\""));
        let tools = format!("cp -P usr/* -n {system}; rm {system}/{lacks}");
        project.sh(&format!("{tools}; make -s clean")).ok();
        let job = |name: &str, build: &str| {
            let runner = format!("{python_name} \"$CHECKOUT/tests/packaging/runner.py\" {system}-{name}");
            let inputs = format!("wheel=$(echo dist/*.whl) cache-key={system}");
            project.sh(&format!("RUNNER_OS={system} PATH=$PWD/{system} {runner} cache '{build}' {inputs}"))
        };
        job("first", "make -s").ok().never_says("not found");
        job("second", "ramjob profile show").ok().says("main.cpp");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_can_leave_the_shims_out_of_path() {
    let project = runner();
    write_wheel(&project, "dist", "any", BINARY);
    let job = |name: &str, build: &str, shims: &str| {
        project.sh(&format!("job {name} cache '{build}' wheel=$(echo dist/*.whl) shims={shims}"))
    };
    job("first", "command -v make; ramjob run -- make -s", "false").ok().says("/usr/bin/make");
    job("second", "ramjob profile show", "false").ok().says("main.cpp");
    job("third", "true", "no").fails().says("'shims' must be 'true' or 'false'");
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_says_what_is_wrong() {
    let project = runner();
    project.sh("job b cache true phase=Save").fails().says("must be 'setup' or 'save'");
    project.sh("job c cache true phase=save").fails().says("needs an earlier step");
    project.sh("job e cache true compare=no").fails().says("'compare' must be 'true' or 'false'");
    project.sh("job f cache true from-source=yes").fails().says("'from-source' must be 'true' or 'false'");
    project.sh("job g cache true repository=acme/ramjob").fails().says("'repository' must be a URL");
    project
        .script("../bin/cargo", "echo cargo 1.75.0")
        .sh("job d cache true")
        .fails()
        .says("install Rust first");
}

#[test]
#[ignore = "needs tests/run"]
fn one_use_of_the_action_keeps_the_measurements_even_inside_a_composite_action() {
    let project = runner();
    write_wheel(&project, "dist", "any", BINARY);
    let job = |name: &str, build: &str, inputs: &str| {
        project.sh(&format!(
            "ONE_USE=1 job {name} cache '{build}' wheel=$(echo dist/*.whl) shims=false {inputs}"
        ))
    };
    let show = "ramjob profile show";
    // An earlier form of the workflow has left a profile, which must not come back over what is newer.
    project.sh("job first cache 'ramjob run -- g++ -c answer.cpp' wheel=$(echo dist/*.whl) shims=false").ok();
    job("second", "ramjob run -- make -sB", "").ok().says("imported");
    job("third", show, "").ok().says("main.cpp").never_says("imported");
    job("uncached", show, "cache=false").ok().never_says(".cpp");
    assert_eq!(project.sh("ls cache").count("ramjob-history-"), 3);
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_leaves_the_history_of_a_runner_that_has_its_own() {
    let project = runner();
    write_wheel(&project, "dist", "any", BINARY);
    let job = "ONE_USE=1 job $name cache \"$build\" wheel=$(echo dist/*.whl) shims=false";
    project.sh(&format!("name=hosted build='ramjob run -- make -s'; {job}")).ok();
    project.sh("mkdir -p own/state/history").ok();
    project.sh(&format!("name=own build='ls own/state/history'; {job}")).ok().never_says(".jsonl");
}
