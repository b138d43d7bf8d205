//! The GitHub Action, a release's files and the workflows. The script `release` does the same with release builds.

mod action;
mod installers;
mod installing;
mod workflows;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use harness::{Project, project, tools};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const BINARY: &str = env!("CARGO_BIN_EXE_ramjob");
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where serve.py has the repository.
const REPOSITORY: &str = "http://127.0.0.1:8000/acme/ramjob";

/// A copy of examples/hello on a machine without ramjob. `job` runs runner.py, `collect` makes a release of the
/// wheels in `dist`, and `online COMMAND` serves that release to a command that can reach nothing else.
fn runner() -> Project {
    let mut project = project!();
    fs::remove_file(project.outside("bin/ramjob")).unwrap();
    project
        .env("REPO", REPOSITORY)
        .sh("cp \"$CHECKOUT\"/examples/hello/{*.[ch]*,Makefile,build.ninja} .")
        .ok();
    let python = tools::installed("python/bin/python").display().to_string();
    project.script("../bin/python3", &format!("exec '{python}' \"$@\""));
    project.script("../bin/job", "exec python3 \"$CHECKOUT/tests/packaging/runner.py\" \"$@\"");
    project.script("../bin/collect", "exec \"$CHECKOUT/.github/release/collect\" dist \"$REPO\"");
    project.script(
        "../bin/online",
        "exec unshare --net python3 \"$CHECKOUT/tests/packaging/serve.py\" dist \"$@\"",
    );
    project
}

/// Packs `program` as maturin does, which saves a release build. `platform` is the wheel's tag.
fn write_wheel(project: &Project, folder: &str, platform: &str, program: impl AsRef<Path>) {
    fs::create_dir_all(project.path(folder)).unwrap();
    let wheel = project.path(folder).join(format!("ramjob-{VERSION}-py3-none-{platform}.whl"));
    let mut zip = ZipWriter::new(File::create(wheel).unwrap());
    let script = if platform.starts_with("win") { "data/scripts/ramjob.exe" } else { "data/scripts/ramjob" };
    let record = format!("ramjob-{VERSION}.{script},,\n");
    let members = [
        (script, fs::read(program).unwrap()),
        ("dist-info/METADATA", format!("Metadata-Version: 2.1\nName: ramjob\nVersion: {VERSION}\n").into()),
        (
            "dist-info/WHEEL",
            format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{platform}\n").into(),
        ),
        ("dist-info/RECORD", record.into()),
    ];
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(0o755);
    for (name, content) in members {
        zip.start_file(format!("ramjob-{VERSION}.{name}"), options).unwrap();
        zip.write_all(&content).unwrap();
    }
    zip.finish().unwrap();
}

/// The five wheels of a release, in `dist`. Each has a script that prints its platform, which is quick to pack.
fn write_stand_in_wheels(project: &Project) {
    for (_, _, platform) in SYSTEMS {
        project.write("stand-in", format!("#!/bin/sh\necho released for {platform}\n"));
        write_wheel(project, "dist", platform, project.path("stand-in"));
    }
}

/// GitHub's names of each system and processor, with the platform of its wheel.
const SYSTEMS: [(&str, &str, &str); 5] = [
    ("Linux", "X64", "manylinux_2_17_x86_64.manylinux2014_x86_64"),
    ("Linux", "ARM64", "manylinux_2_17_aarch64.manylinux2014_aarch64"),
    ("macOS", "X64", "macosx_10_12_x86_64"),
    ("macOS", "ARM64", "macosx_11_0_arm64"),
    ("Windows", "X64", "win_amd64"),
];

/// The first block in `language` on a page of the manual that contains `text`.
fn manual_block(page: &str, language: &str, text: &str) -> String {
    let page = fs::read_to_string(tools::checkout().join("docs").join(page)).unwrap();
    let fence = format!("```{language}\n");
    let mut blocks = page.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(text)).unwrap().to_owned()
}
