//! A release's files, and the manual's commands that install from them.

use std::fs;
use std::process::Command;

use harness::{Project, tools};

use crate::{BINARY, REPOSITORY, SYSTEMS, VERSION, manual_block, runner, write_stand_in_wheels, write_wheel};

/// A machine that can reach a release, whose x86-64 binary for Linux is the one under test.
fn released() -> Project {
    let mut project = runner();
    write_stand_in_wheels(&project);
    // Packing takes a third of the time without the symbols.
    project.sh(&format!("strip -o stripped '{BINARY}'")).ok();
    write_wheel(&project, "dist", SYSTEMS[0].2, project.path("stripped"));
    project.env("RELEASE", format!("{REPOSITORY}/releases/download/v{VERSION}")).sh("collect").ok();
    project
}

/// Runs the block of docs/install.md that contains `text`.
fn follow_the_manual(project: &Project, text: &str) -> harness::Outcome {
    project.write("manual", manual_block("install.md", "bash", text)).sh("online bash -e manual")
}

/// Only a working exec hook brings a compiler to its shim under `ramjob run`.
#[track_caller]
fn builds_the_example(project: &Project, ramjob: &str) {
    project.sh(&format!("{ramjob} run --report-json report.json -- make -sB")).ok().says("3 compiles");
    assert_eq!(project.json("report.json")["jobs"][0]["route"], "shim");
}

#[test]
#[ignore = "needs tests/run"]
fn the_action_uv_and_the_manuals_download_install_a_working_binary() {
    let mut project = released();
    project.sh("online job job cache true repository=$REPO").ok().says("origin: release");
    builds_the_example(&project, "job/ramjob/install/bin/ramjob");

    follow_the_manual(&project, "sha256sum").ok();
    builds_the_example(&project, "~/.local/bin/ramjob");

    project.sh("rm ~/.local/bin/ramjob").ok();
    project.link("uv", tools::installed("python/bin/uv")).env("UV_PYTHON", "/usr/bin/python3");
    follow_the_manual(&project, "uv tool install").ok().never_says("aarch64");
    builds_the_example(&project, "~/.local/bin/ramjob");
}

#[test]
#[ignore = "needs tests/run"]
fn the_manuals_download_installs_nothing_that_is_damaged() {
    let mut project = runner();
    write_stand_in_wheels(&project);
    project.env("RELEASE", format!("{REPOSITORY}/releases/download/v{VERSION}"));
    project.sh("collect; echo >>dist/ramjob-x86_64-unknown-linux-gnu.tar.gz").ok();
    // A terminal goes on after a command that has failed.
    project.write("manual", manual_block("install.md", "bash", "sha256sum"));
    project.sh("online bash manual").fails().says("FAILED");
    assert!(!project.outside("home/.local/bin/ramjob").exists());
}

/// The first run builds cargo-binstall, which takes minutes.
#[test]
#[ignore = "needs tests/run"]
fn slow_cargo_binstall_finds_the_binary_from_the_crate_or_a_checkout() {
    let mut install = Command::new(tools::checkout().join("tests/tools/install"));
    assert!(install.arg("packaging").env("TEST_TOOLS_BINSTALL", "1").status().unwrap().success());
    let mut project = released();
    let mut crates = Command::new(tools::checkout().join(".github/release/crates"));
    crates.arg(project.path("dist")).args([REPOSITORY, "--no-verify", "--offline"]);
    assert!(crates.status().unwrap().success());

    let binstall = tools::installed("binstall/bin/cargo-binstall").display().to_string();
    let flags = "--no-confirm --allow-insecure-http --strategies crate-meta-data --disable-telemetry \
                 --no-discover-github-token --index sparse+http://127.0.0.1:8000/index/";
    project.with_cargo().script("../bin/cargo-binstall", &format!("exec '{binstall}' \"$@\" {flags}"));
    project.sh("online cargo binstall ramjob").ok();
    builds_the_example(&project, "~/.cargo/bin/ramjob");

    for target in ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "aarch64-unknown-linux-gnu"] {
        project.sh(&format!("online cargo binstall ramjob --targets {target} --root {target}")).ok();
    }
    project.sh("cat */bin/ramjob.exe").says("win_amd64");
    project.sh("cat */bin/ramjob").says("macosx_11_0_arm64").says("manylinux2014_aarch64");

    project.write("manual", manual_block("install.md", "bash", "--manifest-path"));
    project
        .sh("rm -r ~/.cargo; online bash -ec \"cd '$CHECKOUT'; . $PWD/manual\"")
        .ok()
        .never_says("/index/");
    builds_the_example(&project, "~/.cargo/bin/ramjob");
}

#[test]
#[ignore = "needs tests/run"]
fn a_release_has_a_checksum_of_each_file_and_its_tag_must_be_its_version() {
    let project = runner();
    project.sh("mkdir dist; collect").fails().says("one wheel for each system");
    write_stand_in_wheels(&project);
    project.sh("GITHUB_REF_TYPE=tag GITHUB_REF_NAME=v9 collect").fails().says(&format!("must be v{VERSION}"));
    project.sh(&format!("GITHUB_REF_TYPE=tag GITHUB_REF_NAME=v{VERSION} collect")).ok();
    // Five wheels, five archives, wheels.html and sources.txt.
    assert_eq!(project.sh("cd dist; sha256sum --check --strict SHA256SUMS").ok().count(": OK"), 12);
    project.sh("tar -tf dist/*windows*.tar.gz").says("ramjob-x86_64-pc-windows-msvc/ramjob.exe");
}

#[test]
#[ignore = "needs tests/run"]
fn a_linux_build_must_have_both_embedded_programs_and_need_no_newer_glibc() {
    let project = runner();
    let check = |change: &str| {
        let build = "out=build/ramjob-platform-1/out; mkdir -p $out; echo GLIBC_2.17 GLIBC_2.3.4 >ramjob
            echo x | tee $out/{exec-hook.so,nvml-reader}";
        project.sh(&format!("{build}; {change}; \"$CHECKOUT/.github/release/check-linux\" ."))
    };
    check("true").ok();
    check(": >$out/exec-hook.so").fails().says("no exec-hook.so");
    check("rm $out/nvml-reader").fails().says("no nvml-reader");
    check("echo GLIBC_2.34 >>ramjob").fails().says("needs glibc 2.34");
}

#[test]
#[ignore = "needs tests/run"]
fn each_crate_carries_its_licence_and_readme_and_no_test_data() {
    for name in ["ramjob", "jobserver-broker", "ramjob-platform"] {
        let mut cargo = Command::new(env!("CARGO"));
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
