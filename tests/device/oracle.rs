//! `check` agrees with cuobjdump, NVIDIA's own reader of fatbins.

use std::collections::BTreeMap;

use harness::{Project, project, tools};

use crate::specimens::{names, report, with_fixtures};

/// The count of images for each architecture and kind. A key is how cuobjdump ends an extracted file's name, such
/// as `sm_80.cubin`.
type Counts = BTreeMap<String, u64>;

fn by_cuobjdump(project: &Project, file: &str) -> Counts {
    let mut counts = Counts::new();
    let outcome = project.sh(&format!("cuobjdump -all -lelf -lptx '{file}'"));
    for line in outcome
        .ok()
        .stdout
        .lines()
        .filter(|line| line.starts_with("ELF file") || line.starts_with("PTX file"))
    {
        *counts.entry(line[line.rfind("sm_").unwrap()..].to_owned()).or_default() += 1;
    }
    counts
}

fn by_ramjob(project: &Project, file: &str) -> Counts {
    let mut counts = Counts::new();
    for row in report(project, &format!("'{file}'"), 0)["files"][0]["code"].as_array().unwrap() {
        // cuobjdump leaves out LTO IR, and the `f` of sm_100f.
        let (_, number) = row["arch"].as_str().unwrap().trim_end_matches('f').split_once('_').unwrap();
        if let kind @ ("cubin" | "ptx") = row["kind"].as_str().unwrap() {
            *counts.entry(format!("sm_{number}.{kind}")).or_default() += row["images"].as_u64().unwrap();
        }
    }
    counts
}

#[test]
#[ignore = "needs tests/run"]
fn cuobjdump_agrees_on_the_fixtures() {
    let mut project = with_fixtures();
    project.with_cuda().sh("ar rcs cuda-lib.a cuda-raw.o cuda-hopper.o cuda-rdc.o").ok();
    for name in names().into_iter().filter(|name| name.starts_with("cuda-")).chain(["cuda-lib.a".into()]) {
        assert_eq!(by_ramjob(&project, &name), by_cuobjdump(&project, &name), "{name}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn cuobjdump_extracts_cubins_of_the_sizes_listed() {
    let mut project = with_fixtures();
    let extracted =
        project.with_cuda().sh("cuobjdump -xelf all cuda-lz4-stub.so >&2; cat *.sm_*.cubin | wc -c");
    let found = report(&project, "cuda-lz4-stub.so", 0);
    let cubins = found["files"][0]["code"].as_array().unwrap().iter().filter(|row| row["kind"] == "cubin");
    let listed: u64 = cubins.map(|row| row["unpacked_bytes"].as_u64().unwrap()).sum();
    assert_eq!(extracted.ok().stdout.trim(), listed.to_string());
}

#[test]
#[ignore = "slow; cuobjdump also judges the fixtures"]
fn slow_cuobjdump_agrees_on_libtorch_cuda() {
    let python = tools::installed("python/lib").read_dir().unwrap().next().unwrap().unwrap().path();
    let library = python.join("site-packages/torch/lib/libtorch_cuda.so").display().to_string();
    let mut project = project!();
    let ours = by_ramjob(project.with_cuda(), &library);
    assert!(ours.values().sum::<u64>() > 1000, "{ours:?}");
    assert_eq!(ours, by_cuobjdump(&project, &library));
}
