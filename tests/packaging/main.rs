//! The GitHub Action and the crates' contents. The script `release` builds and installs every package.

use std::fs::{self, File};
use std::io::Write;

use harness::{Project, project, tools};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// A copy of examples/hello on a machine without ramjob. `job` runs runner.py.
fn runner() -> Project {
    let mut project = project!();
    fs::remove_file(project.outside("bin/ramjob")).unwrap();
    project.newer("shellcheck").sh("cp \"$CHECKOUT\"/examples/hello/{*.[ch]*,Makefile,build.ninja} .").ok();
    let python = tools::installed("python/bin/python").display().to_string();
    project.script("../bin/python3", &format!("exec '{python}' \"$@\""));
    project.script("../bin/job", "exec python3 \"$CHECKOUT/tests/packaging/runner.py\" \"$@\"");
    project
}

/// Packs the binary under test as maturin does, which saves a release build.
fn write_wheel(project: &Project, folder: &str) {
    fs::create_dir_all(project.path(folder)).unwrap();
    let mut zip =
        ZipWriter::new(File::create(project.path(folder).join("ramjob-0-py3-none-any.whl")).unwrap());
    let members: [(&str, &[u8]); 4] = [
        ("data/scripts/ramjob", &fs::read(env!("CARGO_BIN_EXE_ramjob")).unwrap()),
        ("dist-info/METADATA", b"Metadata-Version: 2.1\nName: ramjob\nVersion: 0\n"),
        ("dist-info/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"),
        ("dist-info/RECORD", b""),
    ];
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(0o755);
    for (name, content) in members {
        zip.start_file(format!("ramjob-0.{name}"), options).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap();
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_installs_ramjob_and_carries_the_profile_to_the_next_job() {
    let mut project = runner();
    let awkward = "$(touch ran) `touch ran`, \"x\"";
    write_wheel(&project, awkward);
    project
        .env("WHEEL", format!("{awkward}/ramjob-0-py3-none-any.whl"))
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
    write_wheel(&project, "dist");
    project.with_standin();
    let job = |name: &str, event: &str, mib: u32, build: &str| {
        project.sources("g++", [("a.cpp", format!("hog {mib} 0 0"))]);
        let event = format!("GITHUB_REF_TYPE=branch GITHUB_REF_NAME=7/merge {event}");
        let inputs = format!("wheel=dist/ramjob-0-py3-none-any.whl shims={}", !build.starts_with("ramjob"));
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
    write_wheel(&project, "dist");
    project.sh("mkdir usr; ln -s /usr/bin/* usr; rm usr/{ldd,python3*}").ok();
    let python = tools::installed("python/bin/python").display().to_string();
    for (system, lacks, python_name) in [("macOS", "sha256sum", "python3"), ("Windows", "shasum", "python")] {
        project.script(&format!("{system}/{python_name}"), &format!("exec '{python}' \"$@\""));
        let tools = format!("cp -P usr/* ../bin/shellcheck -n {system}; rm {system}/{lacks}");
        project.sh(&format!("{tools}; make -s clean")).ok();
        let job = |name: &str, build: &str| {
            let runner = format!("{python_name} \"$CHECKOUT/tests/packaging/runner.py\" {system}-{name}");
            let inputs = format!("wheel=dist/ramjob-0-py3-none-any.whl cache-key={system}");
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
    write_wheel(&project, "dist");
    let job = |name: &str, build: &str, shims: &str| {
        project.sh(&format!("job {name} cache '{build}' wheel=dist/ramjob-0-py3-none-any.whl shims={shims}"))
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
    project.sh("job d cache true").fails().says("install Rust first, or set the input 'wheel'");
}

#[test]
#[ignore = "needs tests/run"]
fn actionlint_accepts_the_workflows_and_the_one_in_the_manual() {
    let page = fs::read_to_string(tools::checkout().join("docs/ci.md")).unwrap();
    let workflow = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut project = project!();
    project.newer("actionlint").newer("shellcheck").write(".github/workflows/manual.yml", workflow);
    let copy = "mkdir -p .git ramjob; cp -r \"$CHECKOUT\"/{action.yml,.github} .; cp action.yml ramjob";
    project.sh(&format!("{copy}; actionlint")).ok();
    // This shows that actionlint has read action.yml.
    project
        .sh("sed -i s/phase:/fase:/ .github/workflows/*; actionlint")
        .fails()
        .says("\"fase\" is not defined");
}

#[test]
#[ignore = "needs tests/run"]
fn each_crate_carries_its_licence_and_readme_and_no_test_data() {
    for name in ["ramjob", "jobserver-broker", "ramjob-platform"] {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo
            .args(["package", "--list", "--allow-dirty", "--offline", "-p", name])
            .current_dir(tools::checkout());
        let listed = cargo.output().unwrap();
        let files: Vec<_> = str::from_utf8(&listed.stdout).unwrap().lines().collect();
        assert!(files.contains(&"LICENSE") && files.contains(&"README.md"), "{listed:?}");
        assert!(!files.iter().any(|file| file.starts_with("tests/device")), "{files:?}");
    }
    let licence = |path: &str| fs::read(tools::checkout().join(path)).unwrap();
    assert_eq!(licence("LICENSE"), licence("jobserver-broker/LICENSE"));
    assert_eq!(licence("LICENSE"), licence("jobserver-broker/platform/LICENSE"));
}
