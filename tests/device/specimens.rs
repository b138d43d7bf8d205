//! The committed fixtures, and functions that damage them, zip them and run `check` on them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Cursor, Write};
use std::path::PathBuf;

use harness::{Project, project, tools};
use serde_json::Value;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fn folder() -> PathBuf {
    tools::checkout().join("tests/device/fixtures")
}

pub fn names() -> Vec<String> {
    let names =
        fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name != "make").collect();
    names.sort();
    names
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(folder().join(name)).unwrap()
}

/// A project that contains a copy of every fixture.
pub fn with_fixtures() -> Project {
    let project = project!();
    for name in names() {
        project.write(&name, fixture(&name));
    }
    project
}

/// A project with the kernels' sources, the fixtures, and nvcc, clang++ and icpx in PATH.
pub fn with_compilers() -> Project {
    let mut project = with_fixtures();
    let llvm = tools::installed("hip/usr/lib/llvm-19");
    let libraries = format!("{0}/lib:{0}/../x86_64-linux-gnu", llvm.display());
    let clang = format!("LD_LIBRARY_PATH='{libraries}' exec '{}/bin/clang++' \"$@\"", llvm.display());
    let icpx = format!("exec '{}' --gcc-toolchain=/usr \"$@\"", tools::installed("sycl/bin/icpx").display());
    project.script("../bin/clang++", &clang).script("../bin/icpx", &icpx);
    project.with_cuda().sh("cp \"$CHECKOUT\"/tests/device/sources/* .").ok();
    project
}

/// The distinct ways in which the device code of `file` is stored, in alphabetical order.
#[track_caller]
pub fn compressions(project: &Project, file: &str) -> String {
    let found = report(project, file, 0);
    let distinct: BTreeSet<_> = each(&found["files"][0]["code"], "compression").into_iter().collect();
    Vec::from_iter(distinct).join(" ")
}

pub fn zipped(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        zip.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn wheel(members: &[(&str, &[u8])]) -> Vec<u8> {
    zipped(CompressionMethod::Deflated, members)
}

/// The JSON of `ramjob check ARGUMENTS`, which must exit with `status`.
#[track_caller]
pub fn report(project: &Project, arguments: &str, status: i32) -> Value {
    let outcome = project.sh(&format!("ramjob check --json {arguments}"));
    serde_json::from_str(&outcome.exits(status).stdout).unwrap()
}

/// The text in `field` of each item of `list`.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

pub fn position(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|window| window == wanted).unwrap()
}

/// A copy of `bytes` with a little-endian number of `width` bytes written at `offset`.
pub fn patched(bytes: &[u8], offset: usize, width: usize, number: u64) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset..offset + width].copy_from_slice(&number.to_le_bytes()[..width]);
    bytes
}

pub fn number(bytes: &[u8], offset: usize, width: usize) -> u64 {
    bytes[offset..offset + width].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
