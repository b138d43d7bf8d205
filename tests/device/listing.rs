//! What `check` lists for each kind of file, and whether the file passes `--compressed`.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};

use crate::specimens::{each, fixture, names, patched, position, report, wheel, with_fixtures};

/// For each fixture: its name, whether it passes `--compressed`, and the rows of its listing.
const EXPECTED: &[(&str, bool, &str)] = &[
    (
        "concat.fatbin",
        true,
        "sm_80 cubin zstd, compute_80 ptx zstd, compute_90 ptx zstd, sm_100a cubin zstd, sm_100f cubin zstd",
    ),
    ("cuda-family.fatbin", true, "lto_90 lto-ir zstd, sm_100f cubin zstd, sm_103f cubin zstd"),
    ("cuda-hopper.o", true, "sm_90a cubin zstd"),
    (
        "cuda-lz4-stub.so",
        true,
        "sm_75 cubin lz4 empty, sm_80 cubin zstd, compute_90 ptx zstd, 2 sm_90a cubin zstd",
    ),
    ("cuda-lz4.fatbin", true, "sm_80 cubin lz4, compute_90 ptx lz4, sm_90a cubin lz4"),
    ("cuda-ptx.fatbin", true, "compute_90 ptx zstd"),
    (
        "cuda-raw-stub.so",
        false,
        "sm_75 cubin raw empty, sm_80 cubin zstd, compute_90 ptx zstd, 2 sm_90a cubin zstd",
    ),
    ("cuda-raw.o", false, "sm_80 cubin raw, compute_90 ptx raw, sm_90a cubin raw"),
    ("cuda-rdc.o", true, "sm_80 cubin zstd, sm_90 cubin zstd"),
    ("cuda-rdc.so", true, "sm_80 cubin zstd, sm_80 cubin zstd link_input, sm_90 cubin zstd link_input"),
    ("cuda-reloc-ptx.o", false, "sm_80 cubin raw, compute_80 ptx zstd"),
    ("cuda-zstd.o", true, "sm_80 cubin zstd, compute_90 ptx zstd, sm_90a cubin zstd"),
    ("cuda.cubin", false, "sm_90a cubin raw"),
    (
        "hip-mixed.so",
        false,
        "gfx1100 code-object raw, gfx1100 code-object zstd, gfx90a:xnack+ code-object raw",
    ),
    ("hip-raw.bundle", false, "gfx1100 code-object raw, gfx90a:xnack+ code-object raw"),
    ("hip-rdc.o", true, "gfx1100 bitcode raw-by-design, gfx90a:xnack+ bitcode raw-by-design"),
    ("hip-v3.bundle", true, "gfx90a code-object zstd"),
    ("hip-zstd.o", true, "gfx1100 code-object zstd, gfx90a:xnack+ code-object zstd"),
    ("hip-zstd.so", true, "2 gfx1100 code-object zstd, gfx90a:xnack+ code-object zstd"),
    ("hip.hsaco", false, "gfx90a code-object raw"),
    ("sycl-linked.o", true, "spir64 sycl-image raw-by-design, spir64 sycl-image zstd"),
    ("sycl-lld.so", true, "spir64 sycl-image raw-by-design, spir64 sycl-image zstd"),
    ("sycl-raw.so", false, "spir64 sycl-image raw, spir64 sycl-image raw-by-design"),
    ("sycl-zstd.so", true, "spir64 sycl-image raw-by-design, spir64 sycl-image zstd"),
    ("sycl.o", true, "spir64 bitcode raw-by-design"),
    ("win-big.obj", true, "lto_90 lto-ir zstd, sm_100f cubin zstd, sm_103f cubin zstd"),
    ("win-cuda.obj", true, "sm_80 cubin lz4, compute_90 ptx lz4, sm_90a cubin lz4"),
    (
        "win-cuda.pyd",
        true,
        "sm_80 cubin lz4, compute_90 ptx lz4, compute_90 ptx zstd, lto_90 lto-ir zstd, sm_90a cubin lz4, \
        sm_100f cubin zstd link_input, sm_103f cubin zstd link_input",
    ),
    ("win-hip.dll", true, "gfx1100 code-object zstd, gfx90a:xnack+ code-object zstd"),
    ("win-hip.obj", true, "gfx1100 code-object zstd, gfx90a:xnack+ code-object zstd"),
    ("win-mixed.lib", true, "compute_90 ptx zstd, gfx1100 code-object zstd, gfx90a:xnack+ code-object zstd"),
];

/// A file's code in the words of [`EXPECTED`].
fn described(file: &Value) -> String {
    let row = |row: &Value| {
        let words = ["images", "arch", "kind", "compression", "role"].map(|field| row[field].to_string());
        let words =
            words.iter().map(|word| word.trim_matches('"')).filter(|word| !["1", "code"].contains(word));
        words.collect::<Vec<_>>().join(" ")
    };
    file["code"].as_array().unwrap().iter().map(row).collect::<Vec<_>>().join(", ")
}

#[test]
fn every_fixture_is_listed_and_judged() {
    let project = with_fixtures();
    assert_eq!(names(), EXPECTED.iter().map(|(name, ..)| *name).collect::<Vec<_>>());
    for &(name, compressed, code) in EXPECTED {
        let found = report(&project, &format!("--compressed {name}"), i32::from(!compressed));
        assert_eq!(described(&found["files"][0]), code, "{name}");
        assert_eq!(found["ok"], compressed, "{name}");
    }
}

#[test]
fn the_text_is_a_table_and_failures_go_to_stderr() {
    let outcome = with_fixtures().sh("ramjob check --compressed --arch '8.0 8.6' cuda-raw-stub.so /bin/true");
    let listing = "\
cuda-raw-stub.so: 5 images, 4.3 KiB stored, 12.3 KiB unpacked
  arch        kind   compression  images   stored  unpacked
  sm_75       cubin  raw               1  1.5 KiB   1.5 KiB  (no functions)
  sm_80       cubin  zstd              1    816 B   3.2 KiB
  compute_90  ptx    zstd              1    264 B     482 B
  sm_90a      cubin  zstd              2  1.8 KiB   7.2 KiB
  partial coverage of 2 containers: sm_80 in 1, compute_90 in 1
  sm_80 is in 1 of 2 containers, 50% of the code
  sm_86 is in 0 of 2 containers, 0% of the code
/bin/true: no device code
";
    let failures = "\
ramjob: cuda-raw-stub.so lacks sm_86; it has sm_80, compute_90, sm_90a
ramjob: cuda-raw-stub.so contains raw device code: 1 image, 1.5 KiB, for sm_75
";
    assert_eq!((&*outcome.exits(1).stdout, &*outcome.stderr), (listing, failures));
}

#[test]
fn the_json_keeps_its_fields() {
    let expected = json!({
        "version": 1,
        "ok": false,
        "failures": ["cuda-hopper.o lacks sm_80; it has sm_90a"],
        "unreadable": [{"path": "/dev/null", "error": "it is not a regular file"}],
        "without_device_code": ["/bin/true"],
        "files": [{
            "path": "cuda-hopper.o", "archs": ["sm_90a"], "missing": ["sm_80"], "containers": 1, "partial": [],
            "package": null, "vendored": false, "runs_on": [],
            "built_for": [{"arch": "sm_80", "containers": 0, "percent": 0}],
            "parts": [{"archs": "sm_90a", "kernels": "5b30135560a24b1c"}], "link_inputs": [],
            "raw_images": 0, "stored_bytes": 920, "unpacked_bytes": 3704,
            "code": [{
                "arch": "sm_90a", "kind": "cubin", "compression": "zstd", "role": "code",
                "images": 1, "stored_bytes": 920, "unpacked_bytes": 3704,
            }],
        }],
    });
    assert_eq!(report(&with_fixtures(), "--arch 80 cuda-hopper.o /dev/null /bin/true", 2), expected);
}

#[test]
fn compressed_and_raw_forms_unpack_to_the_same_sizes() {
    let project = with_fixtures();
    for pair in ["hip-raw.bundle hip-zstd.o", "sycl-raw.so sycl-zstd.so", "cuda-lz4.fatbin cuda-zstd.o"] {
        let files = &report(&project, pair, 0)["files"];
        assert_eq!(files[0]["unpacked_bytes"], files[1]["unpacked_bytes"], "{pair}");
        assert!(files[0]["stored_bytes"].as_u64() > files[1]["stored_bytes"].as_u64(), "{pair}");
    }
}

#[test]
fn an_archive_is_one_library_whether_thick_or_thin() {
    let project = with_fixtures();
    project
        .write("notes.txt", "odd length")
        .sh("cp cuda-hopper.o a-name-longer-than-an-archive-header-holds.o")
        .ok();
    let members = "notes.txt a-name-*.o cuda-zstd.o";
    project.sh(&format!("mkdir lib; ar rcs thick.a {members}; ar rcsT lib/thin.a {members}")).ok();
    for file in report(&project, "--compressed --arch '8.0;9.0a' thick.a lib", 0)["files"].as_array().unwrap()
    {
        assert_eq!(described(file), "sm_80 cubin zstd, compute_90 ptx zstd, 2 sm_90a cubin zstd");
        assert_eq!(file["partial"][0], json!({"arch": "sm_80", "containers": 1}));
    }
    project
        .sh("rm cuda-zstd.o; ramjob check lib/thin.a")
        .exits(2)
        .refuses("member ../cuda-zstd.o: No such file");
}

#[test]
fn an_object_with_more_sections_than_its_header_can_count_is_read() {
    let project = with_fixtures();
    let sections: String = (0..66_000).map(|number| format!(".section .s{number}\n")).collect();
    project.write("many.s", sections + ".section .nv_fatbin,\"a\"\n.incbin \"cuda-ptx.fatbin\"\n");
    project.sh("as many.s -o many.o; as --32 many.s -o many32.o").ok();
    assert_eq!(each(&report(&project, "--arch compute_90 many.o many32.o", 0)["files"], "path").len(), 2);
}

#[test]
fn a_windows_wheel_or_directory_is_read_and_its_look_alikes_passed_over() {
    let (pyd, object) = (fixture("win-cuda.pyd"), fixture("win-cuda.obj"));
    let for_dos = patched(&[&b"MZ"[..], &[0; 98]].concat(), 24, 2, 28);
    // What `/GL` makes starts as a `/bigobj` object does, but names another class.
    let intermediate = patched(&fixture("win-big.obj"), 12, 4, 0x0CB3_FE38);
    let members: [(&str, &[u8]); 9] = [
        ("p/K.OBJ", &object),
        ("p/_C.cp312-win_amd64.pyd", &pyd),
        ("p/addon.node", &pyd),
        ("q.libs/k-1a2b.dll", &fixture("win-hip.dll")),
        ("p/countries.txt", b"MZ Mozambique"),
        ("p/dos.exe", &for_dos),
        ("p/ltcg.obj", &intermediate),
        ("p/teapot.obj", b"v 0.0 1.0 0.0"),
        ("p/weights.bin", &object[..100]),
    ];
    let project = with_fixtures();
    project.write("p-1-cp312-cp312-win_amd64.whl", wheel(&members));
    members.iter().for_each(|(name, content)| _ = project.write(&format!("d/{name}"), content));
    for place in ["*.whl", "d"] {
        let files = &report(&project, &format!("--compressed --arch '8.0 9.0a' {place}"), 0)["files"];
        let paths = each(files, "path");
        assert_eq!(paths.len(), 4, "{paths:?}");
        assert!(paths.iter().zip(members).all(|(path, (name, _))| path.ends_with(name)), "{paths:?}");
        assert_eq!([&files[1]["vendored"], &files[3]["vendored"]], [false, true]);
    }
    project.sh("touch d/p/empty.pyd; ramjob check d").exits(2).refuses("empty.pyd: it is empty or cut off");
}

#[test]
fn a_coff_sections_name_is_found_by_an_offset_in_base_64() {
    let object = fixture("win-cuda.obj");
    let far = patched(&object, position(&object, b"/4\0"), 8, u64::from_le_bytes(*b"//AAAAAE"));
    report(with_fixtures().write("far.obj", far), "--arch 8.0 far.obj", 0);
}

#[test]
fn bundles_of_older_compilers_are_read() {
    let raw = fixture("hip-raw.bundle");
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&raw).unwrap();
    // Version 1 of the header, which clang 18 writes, does not give the bundle's length.
    let header = |method: u8, size: &[u8]| [b"CCOB", &[1, 0, method, 0][..], size, &[0; 8]].concat();
    let zlib = [header(0, &(raw.len() as u32).to_le_bytes()), encoder.finish().unwrap()].concat();
    let v3 = fixture("hip-v3.bundle");
    let project = with_fixtures();
    project.write("old", [&zlib[..], &[0; 100], &header(1, &v3[16..20]), &v3[32..], &zlib].concat());
    assert_eq!(
        described(&report(&project, "--compressed old", 0)["files"][0]),
        "2 gfx1100 code-object zlib, gfx90a code-object zstd, 2 gfx90a:xnack+ code-object zlib"
    );
}

#[test]
fn a_directory_is_searched_once_and_its_oddities_passed_over() {
    let project = with_fixtures();
    project
        .sh("mkdir -p d/deep; cd d; cp ../cuda-zstd.o 'deep/a b.o'; cp ../hip-zstd.so lib.so.1; ln -s lib.so.1 lib.so
             cp ../sycl.o $'odd\\xff\\n::name.o'; ln -s . loop; ln -s gone broken; mkfifo pipe; touch __init__.py
             echo 'INPUT(-lc)' > script.so; cp /bin/true .")
        .ok();
    let found = report(&project, "--compressed d", 0);
    assert_eq!(each(&found["files"], "path"), ["d/deep/a b.o", "d/lib.so.1", "d/odd\u{fffd}\n::name.o"]);
    project.sh("ramjob check d").ok().says("\\n::name.o").never_says("\n::");
    project.sh("ramjob check d/pipe").exits(2).refuses("not a regular file");
}

#[test]
fn finding_no_device_code_fails_either_check() {
    let project = with_fixtures();
    project.sh("mkdir empty; ramjob check empty /bin/true").ok().says("/bin/true: no device code");
    for check in ["--compressed", "--arch sm_80"] {
        let outcome = project.sh(&format!("ramjob check {check} empty /bin/true"));
        outcome.exits(1).refuses("no device code was found in empty, /bin/true");
        project
            .sh(&format!("ramjob check {check} --exclude '*.o' cuda-zstd.o"))
            .exits(1)
            .refuses("--exclude");
        project.sh(&format!("ramjob check {check} cuda-zstd.o /bin/true")).ok();
    }
}

#[test]
fn an_unreadable_file_outranks_a_failed_check_and_hides_no_other() {
    let project = with_fixtures();
    project.write("notes.txt", "text");
    let outcome = project.sh("ramjob check --compressed absent.so notes.txt cuda-raw.o");
    outcome.exits(2).says("cannot read absent.so: No such file").says("notes.txt: it is not an ELF file");
    outcome.says("cuda-raw.o contains raw device code");
}

#[test]
fn the_verdict_survives_a_reader_that_stops_early() {
    let script = "ramjob check --compressed $(yes cuda-raw.o | head -n 1000) | true; exit ${PIPESTATUS[0]}";
    with_fixtures().sh(script).exits(1).never_says("Broken pipe");
}
