//! `check` on wheels, and on zip files that are damaged or hostile.

use harness::project;
use zip::CompressionMethod::Stored;

use crate::specimens::{each, fixture, number, patched, position, report, wheel, zipped};

const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";

#[test]
fn each_library_in_a_wheel_is_judged_and_named() {
    let (all, hopper) = (fixture("cuda-lz4-stub.so"), fixture("cuda-hopper.o"));
    let members = [
        ("p/__init__.py", &b""[..]),
        ("p/_C.so", &all),
        ("p/hopper/_H.so", &hopper),
        ("p/w.npz", b"PK\x03\x04"),
    ];
    let project = project!();
    project.write("dist/p.whl", wheel(&members)).write("stored.whl", zipped(Stored, &members));
    project.write("artifact.zip", wheel(&[("p.whl", &wheel(&members))]));
    for (path, name) in
        [("dist", "dist/p.whl"), ("stored.whl", "stored.whl"), ("artifact.zip", "artifact.zip!p.whl")]
    {
        let check = format!("ramjob check --compressed --arch '8.0;9.0a' {path}");
        project.sh(&check).exits(1).refuses(&format!("{name}!p/hopper/_H.so lacks sm_80"));
        for pattern in ["_H.so", "p/hopper/*", "*/hopper/*"] {
            project.sh(&format!("{check} --exclude '{pattern}'")).ok().says(&format!("{name}!p/_C.so"));
        }
    }
}

#[test]
fn a_large_member_goes_through_a_temporary_file_that_does_not_stay() {
    let mut library = fixture("hip-zstd.so");
    library.resize(17 << 20, 0);
    let project = project!();
    project.write("p.whl", zipped(Stored, &[("big.so", &library)]));
    assert_eq!(each(&report(&project, "--arch gfx1100 p.whl", 0)["files"], "path"), ["p.whl!big.so"]);
    assert_eq!(project.outside("tmp").read_dir().unwrap().count(), 0);
    project.sh("TMPDIR=/absent ramjob check p.whl").exits(2).refuses("set TMPDIR");
}

#[test]
#[ignore = "needs tests/run"]
fn a_zip_bomb_is_refused_without_being_unpacked() {
    let project = project!();
    project.write("good.so", fixture("cuda-zstd.o")).write(
        "make.py",
        "import zipfile
with zipfile.ZipFile('bomb.whl', 'w', zipfile.ZIP_DEFLATED) as wheel:
    wheel.write('good.so')
    wheel.writestr('zeros.so', b'\\x7fELF' + bytes(70 << 20))
with zipfile.ZipFile('many.whl', 'w', zipfile.ZIP_DEFLATED) as wheel:
    for number in range(70):
        wheel.writestr(f'{number}.so', bytes(1 << 20))
",
    );
    project.sh("python3 make.py").ok();
    for name in ["bomb.whl", "many.whl"] {
        let outcome = project.sh(&format!("TMPDIR=/absent ramjob check --compressed {name}"));
        assert_eq!(outcome.exits(2).refuses("like a zip bomb").stdout, "");
    }
}

#[test]
fn members_that_share_their_data_are_refused() {
    let zip = zipped(Stored, &[("a.so", &fixture("cuda-zstd.o")), ("b.so", b"")]);
    let first = position(&zip, DIRECTORY_ENTRY);
    let second = first + 4 + position(&zip[first + 4..], DIRECTORY_ENTRY);
    let mut zip = patched(&zip, second + 42, 4, 0);
    zip.copy_within(first + 16..first + 28, second + 16);
    project!().write("p.whl", zip).sh("ramjob check p.whl").exits(2).refuses("members overlap");
}

#[test]
fn nesting_has_a_limit() {
    let nested = (0..4).fold(fixture("cuda-zstd.o"), |inner, _| wheel(&[("in.zip", &inner)]));
    project!().write("p.zip", nested).sh("ramjob check p.zip").exits(2).refuses("nested over 3 deep");
}

#[test]
fn a_member_must_match_its_size_and_checksum() {
    let zip = wheel(&[("a.so", &fixture("cuda-zstd.o"))]);
    let entry = position(&zip, DIRECTORY_ENTRY);
    let (checksum, packed, size) = (entry + 16, entry + 20, entry + 24);
    let project = project!();
    for (field, change) in
        [(checksum, 1), (packed, -50), (size, -1), (size, 1), (size, -8000), (size, 1 << 31)]
    {
        project.write("p.whl", patched(&zip, field, 4, number(&zip, field, 4).wrapping_add_signed(change)));
        project.sh("ramjob check --compressed p.whl").exits(2).refuses("cannot read p.whl");
    }
}

#[test]
fn a_cut_off_file_among_sound_ones_is_no_pass() {
    let good = fixture("cuda-zstd.o");
    let project = project!();
    for length in [0, 3, 100, good.len() - 1] {
        project.write("p.whl", wheel(&[("good.so", &good), ("cut.so", &good[..length])]));
        project.sh("ramjob check --compressed p.whl").exits(2).refuses("cannot read p.whl!cut.so");
    }
    project.write("d/good.so", &good).write("d/failed-download.whl", "<html>Not found</html>");
    project.sh("ramjob check --compressed d").exits(2).refuses("failed-download.whl: it is not a zip file");
}
