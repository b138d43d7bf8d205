//! `ramjob check` before a release: judging each wheel by itself, vendored libraries, baselines, and GPUs.

use harness::{Project, project};

use crate::specimens::{each, fixture, patched, report, wheel, with_fixtures};

/// A fixture with code for three architectures: sm_80, sm_90a and compute_90.
const THREE: &str = "cuda-zstd.o";
const HOPPER: &str = "cuda-hopper.o";

/// Writes a wheel. Each of `members` is a path in the wheel, and the name of the fixture to put there.
fn write_wheel(project: &Project, path: &str, members: &[(&str, &str)]) {
    let contents: Vec<_> = members.iter().map(|(_, name)| fixture(name)).collect();
    let members: Vec<_> =
        members.iter().zip(&contents).map(|((name, _), content)| (*name, &content[..])).collect();
    project.write(path, wheel(&members));
}

#[test]
#[ignore = "needs tests/run"]
fn a_wheel_without_kernels_fails_beside_one_that_has_them() {
    let project = project!();
    write_wheel(&project, "dist/gpu-1.whl", &[("gpu/_C.so", THREE)]);
    project.write("dist/cpu-1.whl", wheel(&[("cpu/__init__.py", b"")]));
    project.sh("cd dist; python3 -m zipfile -c ../artifact.zip *").ok();
    for arguments in ["--arch 8.0 dist", "--compressed dist/*", "--runs-on 8.0 artifact.zip"] {
        project
            .sh(&format!("ramjob check {arguments}"))
            .exits(1)
            .refuses("cpu-1.whl; if it needs none, --exclude it");
        project.sh(&format!("ramjob check {arguments} --exclude 'cpu-*'")).ok();
    }
    project.sh("ramjob check dist").ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_vendored_library_is_not_judged_and_is_no_proof_of_kernels() {
    let project = project!();
    write_wheel(
        &project,
        "p-1.whl",
        &[("p/_C.so", THREE), ("p.libs/libk-0a1b2c3d.so", HOPPER), ("p/lib/libcublas.so.13", "cuda-raw.o")],
    );
    let found = report(&project, "--arch 8.0 --compressed p-1.whl", 0);
    let vendored: Vec<_> =
        found["files"].as_array().unwrap().iter().map(|file| file["vendored"] == true).collect();
    assert_eq!((vendored, each(&found["files"], "package")), (vec![false, true, true], vec!["p-1.whl"; 3]));
    project.sh("ramjob check --arch 8.0 --own 'libk*' p-1.whl").exits(1).says("libk-0a1b2c3d.so lacks sm_80");

    write_wheel(&project, "q-1.whl", &[("q.libs/libk.so", THREE)]);
    project
        .sh("ramjob check --arch 8.0 q-1.whl")
        .exits(1)
        .says("(vendored)")
        .refuses("other than in the vendored libk.so");
    project.sh("python3 -m zipfile -e q-1.whl q; ramjob check --arch 8.0 q/q.libs/libk.so").ok();
}

#[test]
fn a_baseline_is_a_release_or_its_listing_and_each_library_is_compared_with_its_own() {
    let project = project!();
    write_wheel(
        &project,
        "old/p-1.0-cp311.whl",
        &[("p/_C.cpython-311.so", THREE), ("p/_H.cpython-311.so", HOPPER)],
    );
    write_wheel(
        &project,
        "same/p-1.1-cp312.whl",
        &[("p/_C.cpython-312.so", THREE), ("p/_H.cpython-312.so", HOPPER)],
    );
    write_wheel(
        &project,
        "swapped/p-1.1-cp312.whl",
        &[("p/_C.cpython-312.so", HOPPER), ("p/_H.cpython-312.so", THREE)],
    );
    write_wheel(&project, "joined/p-1.1-cp312.whl", &[("p/_all.so", "cuda-raw-stub.so")]);
    project.sh("ramjob check --json old > old.json; iconv -t UTF-16 old.json > windows.json").ok();
    for baseline in ["old", "old/*", "old.json", "windows.json"] {
        let check = |arguments: &str| project.sh(&format!("ramjob check --baseline {baseline} {arguments}"));
        check("same").ok();
        check("joined").ok();
        check("swapped").exits(1).refuses("_C.cpython-312.so lacks sm_80, compute_90, which old/p-1.0");
        check("swapped --dropped '8.0 compute_90'").ok();
    }
}

#[test]
fn each_wheel_of_a_farm_is_compared_with_its_predecessor() {
    let project = project!();
    for (release, version) in [("old", "1"), ("new", "2")] {
        for (name, library) in [("p-@+cu126", THREE), ("p-@+cu130", HOPPER), ("q-@", HOPPER)] {
            write_wheel(
                &project,
                &format!("{release}/{}.whl", name.replace('@', version)),
                &[("_C.so", library)],
            );
        }
    }
    project.sh("ramjob check --baseline old new").ok();
    project
        .sh("ramjob check --baseline old new/p*")
        .exits(1)
        .refuses("old/q-1.whl of the baseline has no successor");
    project.sh("ramjob check --baseline old --exclude 'q-*' new/p*").ok();
    project.sh("ramjob check --baseline old new/*cu130* new/q*").exits(1).refuses("lacks sm_80");
}

#[test]
fn a_baseline_that_proves_nothing_is_refused() {
    let project = with_fixtures();
    project
        .write("cpu.whl", wheel(&[]))
        .write("list.txt", "8.0")
        .write("newer.json", r#"{"version": 2, "files": []}"#);
    project.write("cut.so", &fixture(THREE)[..100]).sh("ramjob check --json cut.so > cut.json || true");
    for (baseline, why) in [
        ("cpu.whl", "contains no device code"),
        ("list.txt", "neither a built file nor"),
        ("newer.json", "upgrade ramjob"),
        ("cut.so", "cannot read cut.so"),
        ("cut.json", "is not whole"),
        ("absent", "--baseline absent"),
    ] {
        project.sh(&format!("ramjob check --baseline {baseline} {THREE}")).exits(2).refuses(why);
    }
}

#[test]
fn a_gpu_is_served_by_a_cubin_of_its_generation_or_by_ptx() {
    let project = with_fixtures();
    project.sh("ramjob check --runs-on '8.0, 8.9' --runs-on sm_90 --runs-on 12.0 cuda-zstd.o").ok();
    project
        .sh("ramjob check --runs-on '7.5 8.6 8.7' cuda-zstd.o")
        .exits(1)
        .refuses("does not run on 7.5, 8.7; it has sm_80");
    project.sh("ramjob check --runs-on 10.0 cuda-hopper.o").exits(1);
    project.sh("ramjob check --runs-on 8.6 cuda-lz4-stub.so").ok().says("8.6 runs 1 of 2 containers");
    // The link's stub for sm_75 has no kernel, and the device link has dropped sm_90.
    project.sh("ramjob check --runs-on 7.5 cuda-lz4-stub.so").exits(1);
    project.sh("ramjob check --runs-on 9.0 cuda-rdc.so").exits(1);
    project
        .sh("ramjob check --runs-on gfx1100 hip-zstd.so && ! ramjob check --runs-on gfx1101 hip-zstd.so")
        .ok();
    project.sh("ramjob check --runs-on hopper cuda-zstd.o").exits(2).refuses("\"hopper\" is not one GPU");
}

#[test]
fn every_kind_of_entry_that_cuobjdump_names_is_read() {
    let project = with_fixtures();
    let archs = |file: &str| report(&project, file, 0)["files"][0]["archs"].to_string();
    assert_eq!(archs("cuda-reloc-ptx.o"), r#"["sm_80","compute_80"]"#);
    assert_eq!(archs("concat.fatbin"), r#"["sm_80","compute_80","compute_90","sm_100a","sm_100f"]"#);
    // The kind of this fatbin's one entry is changed.
    for (kind, expected) in
        [(4, r#"["sm_90"]"#), (16, r#"["sm_90"]"#), (128, r#"["tileir_90"]"#), (32, "null")]
    {
        project.write("other.fatbin", patched(&fixture("cuda-ptx.fatbin"), 16, 2, kind));
        assert_eq!(archs("other.fatbin"), expected, "{kind}");
    }
}

#[test]
fn a_library_is_not_covered_by_a_sibling_with_a_like_name_or_the_same_kernels() {
    let project = project!();
    for (kept, other) in [
        ("p/attn/_C.so", "p/moe/_C.so"),
        ("p/libk_cuda121.so", "p/libk_cuda130.so"),
        ("p/k.cu13.so", "p/k.cu12.so"),
        ("p/k.so.1", "p/k.so.2"),
    ] {
        write_wheel(&project, "p-1+cu13.whl", &[(kept, THREE), (other, THREE)]);
        write_wheel(&project, "p-2+cu13.whl", &[(kept, THREE)]);
        write_wheel(&project, "p-3+cu13.whl", &[(kept, THREE), (other, HOPPER)]);
        let check = |version: u32| project.sh(&format!("ramjob check --baseline p-1* p-{version}*"));
        check(1).ok();
        check(2).exits(1).refuses(&format!("{other} is nowhere"));
        check(3).exits(1).refuses(&format!("{other} lacks sm_80"));
    }
}
