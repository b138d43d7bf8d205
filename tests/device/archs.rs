//! `check --arch`: the spellings of a list, and what satisfies each item.

use serde_json::json;

use crate::specimens::{fixture, number, position, report, with_fixtures};

#[test]
fn every_spelling_asks_for_the_same_code() {
    let project = with_fixtures();
    let spellings = [
        ("8.0;8.6;9.0a+PTX", "sm_80 sm_86 sm_90a compute_90a"),
        ("8.0 8.6+ptx  10.0f\t12.0", "sm_80 sm_86 compute_86 sm_100f sm_120"),
        ("80-real;90-virtual;90a-real;100", "sm_80 compute_90 sm_90a sm_100"),
        ("sm_80,sm_90a, compute_90;lto_90;SM86;", "sm_80 sm_90a compute_90 lto_90 sm_86"),
        ("\u{feff}\"8.0\"\r\n80\r\nsm_80+PTX\r\n", "sm_80 compute_80"),
        ("gfx90a;gfx942:sramecc+:xnack-,gfx10-3-generic", "gfx90a gfx942:sramecc+:xnack- gfx10-3-generic"),
    ];
    for (list, missing) in spellings {
        let found = report(&project, &format!("--arch '{list}' sycl.o"), 1);
        assert_eq!(found["files"][0]["missing"], json!(missing.split(' ').collect::<Vec<_>>()), "{list}");
    }
    assert_eq!(
        report(&project, "--arch 80 --arch 86 sycl.o", 1)["files"][0]["missing"],
        json!(["sm_80", "sm_86"])
    );
}

#[test]
fn what_is_no_list_is_refused_by_name() {
    let project = with_fixtures();
    for word in
        ["native", "all-major", "Ampere", "8", "8.10", "+80", "8.0+", "90b", "sm_", "80-real+PTX", "gfx9$"]
    {
        let outcome = project.sh(&format!("ramjob check --arch '8.0;{word}' cuda-zstd.o"));
        outcome.exits(2).refuses(&format!("{word:?} is not one architecture"));
    }
    // As when the variable that should have the list is unset.
    project.sh("ramjob check --arch \"$UNSET\" cuda-zstd.o").exits(2).refuses("--arch is empty");
}

#[test]
fn only_code_for_the_very_architecture_satisfies_it() {
    let project = with_fixtures();
    let cases = [
        ("cuda-zstd.o", "8.0 9.0a 90-virtual", "8.6 9.0 80-virtual 90a-virtual 8.0a gfx90a"),
        ("cuda-ptx.fatbin", "compute_90", "9.0 90 sm_90 90-real 9.0+PTX"),
        ("cuda-family.fatbin", "10.0f 10.0 10.3 lto_90", "10.0a 9.0 compute_90"),
        // The link's stub is for sm_75, but has no kernel.
        ("cuda-raw-stub.so", "8.0 9.0a", "7.5"),
        ("cuda-lz4-stub.so", "8.0 9.0a", "7.5"),
        ("cuda-rdc.o", "8.0 9.0", "7.5"),
        // The device link left out sm_90, though its input is still in the file.
        ("cuda-rdc.so", "8.0", "9.0"),
        ("hip-zstd.so", "gfx90a gfx90a:xnack+ gfx1100", "gfx90a:xnack- gfx90 gfx942 9.0a"),
        ("hip-v3.bundle", "gfx90a gfx90a:xnack-", "gfx1100"),
        ("sycl-zstd.so", "spir64", "spir64_gen"),
    ];
    for (file, present, absent) in cases {
        project.sh(&format!("ramjob check --arch '{present}' {file}")).ok();
        for arch in absent.split(' ') {
            project
                .sh(&format!("ramjob check --arch {arch} {file}"))
                .exits(1)
                .refuses(&format!("{file} lacks"));
        }
    }
}

#[test]
fn each_library_is_judged_by_itself() {
    let outcome = with_fixtures().sh("ramjob check --arch '8.0;9.0a' cuda-lz4-stub.so cuda-hopper.o");
    outcome
        .exits(1)
        .refuses("cuda-hopper.o lacks sm_80; it has sm_90a")
        .says("partial coverage of 2 containers");
}

#[test]
fn a_library_with_only_a_link_stub_neither_fails_nor_proves_a_list() {
    let linked = fixture("cuda-raw-stub.so");
    let start = position(&linked, &0xBA55_ED50_u32.to_le_bytes());
    let project = with_fixtures();
    project.write("stub", &linked[start..][..16 + number(&linked, start + 8, 8) as usize]);
    project.sh("ramjob check --arch 8.0 stub cuda-zstd.o").ok();
    project.sh("ramjob check --arch 7.5 stub").exits(1).refuses("no device code was found");
}
