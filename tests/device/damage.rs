//! Truncated files, false sizes and random damage make `check` report an error, and never panic or hang.
//!
//! One run of `check` reads a whole batch of files, since it reports each unreadable file and goes on.
//! `FUZZ_ROUNDS` makes the random tests longer, and `PROPTEST_RNG_SEED` makes them different.

use std::collections::BTreeSet;
use std::env;

use harness::project;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, TestRunner};
use serde_json::Value;

use crate::specimens::{each, fixture, names, number, patched, position, wheel, with_fixtures};

const FATBIN: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

/// Runs `check --json` on the `files`, each named by its index. Memory is limited, so that allocating a false size
/// crashes.
fn check_all(files: &[Vec<u8>]) -> Value {
    let project = project!();
    for (index, file) in files.iter().enumerate() {
        project.write(&index.to_string(), file);
    }
    let outcome = project.sh("ulimit -d 204800 -t 60; ramjob check --json *");
    assert!([0, 2].contains(&outcome.status), "exit {}: {:?}", outcome.status, outcome.stderr.lines().last());
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// The indices of the `files` that `check` reads without an error.
fn accepted(files: &[Vec<u8>]) -> Vec<usize> {
    let report = check_all(files);
    let refused = each(&report["unreadable"], "path").into_iter().map(|path| path.split('!').next().unwrap());
    let refused: BTreeSet<usize> = refused.map(|name| name.parse().unwrap()).collect();
    (0..files.len()).filter(|index| !refused.contains(index)).collect()
}

/// The fixtures, an archive and a wheel.
fn sound_files() -> Vec<(String, Vec<u8>)> {
    let project = with_fixtures();
    project.sh("ar rcs lib.a cuda-hopper.o hip-zstd.o").ok();
    let mut files: Vec<_> = names().into_iter().map(|name| (name.clone(), fixture(&name))).collect();
    files.push(("lib.a".into(), std::fs::read(project.path("lib.a")).unwrap()));
    files.push((
        "p.whl".into(),
        wheel(&[("a.so", &fixture("cuda-ptx.fatbin")), ("b.so", &fixture("hip-v3.bundle"))]),
    ));
    files
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Calls `test` on one seeded batch of `size` values for each round.
fn batches<S: Strategy>(strategy: S, size: usize, test: impl Fn(Vec<S::Value>)) {
    let mut runner = TestRunner::new(Config { failure_persistence: None, ..Config::default() });
    for _ in 0..setting("FUZZ_ROUNDS", 1) {
        test((0..size).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect());
    }
}

#[test]
fn no_truncated_file_is_accepted() {
    for (name, file) in sound_files() {
        let size = file.len();
        let lengths: Vec<_> =
            (0..size).filter(|length| length % 331 == 0 || *length < 40 || size - length < 10).collect();
        // With nothing after its signature, an archive is a sound, empty one.
        let is_an_archive = file.starts_with(b"!<arch>\n");
        let lengths: Vec<_> = lengths.into_iter().filter(|&length| !is_an_archive || length != 8).collect();
        let mut files: Vec<_> = lengths.iter().map(|&length| file[..length].to_vec()).collect();
        files.push(file);
        assert_eq!(accepted(&files), [lengths.len()], "{name}, cut to {lengths:?}");
    }
}

#[test]
fn an_archive_that_has_lost_whole_members_is_refused() {
    let (_, archive) = sound_files().into_iter().find(|(name, _)| name == "lib.a").unwrap();
    let cuts =
        [&b"cuda-hopper.o/"[..], b"hip-zstd.o/"].map(|name| archive[..position(&archive, name)].to_vec());
    assert_eq!(accepted(&cuts), [0; 0]);
}

#[test]
fn no_lying_size_is_accepted() {
    // Each field that has a size: its distance from a signature, and its width in bytes.
    type Sizes = &'static [(usize, usize)];
    let cases: [(&str, &[u8], Sizes); 8] = [
        ("cuda-zstd.o", FATBIN, &[(6, 2), (8, 8), (20, 4), (24, 8), (32, 4), (72, 8)]),
        ("cuda-lz4.fatbin", FATBIN, &[(6, 2), (8, 8), (20, 4), (24, 8), (32, 4), (72, 8)]),
        ("cuda-raw.o", FATBIN, &[(6, 2), (8, 8), (20, 4), (24, 8)]),
        ("hip-zstd.so", b"CCOB", &[(8, 4), (12, 4)]),
        ("hip-v3.bundle", b"CCOB", &[(8, 8), (16, 8)]),
        ("hip-raw.bundle", b"__CLANG", &[(24, 8), (48, 8), (99, 8)]),
        ("sycl-zstd.so", b"\x7fELF", &[(40, 8), (58, 2), (60, 2)]),
        ("cuda-rdc.so", b"\x7fELF", &[(40, 8), (58, 2), (60, 2)]),
    ];
    for (name, signature, sizes) in cases {
        let file = fixture(name);
        for &(distance, width) in sizes {
            let at = position(&file, signature) + distance;
            let (truth, most) = (number(&file, at, width), u64::MAX >> (64 - 8 * width));
            let lies = [0, 1, truth / 2, truth * 2, truth + 4096, most / 2, most / 2 + 1, most - 15, most];
            let lies: Vec<_> = lies.into_iter().filter(|&lie| lie != truth).collect();
            let files: Vec<_> = lies.iter().map(|&lie| patched(&file, at, width, lie)).collect();
            let believed: Vec<_> = accepted(&files).into_iter().map(|index| lies[index]).collect();
            assert_eq!(believed, [0; 0], "{name}: the size at {distance} is {truth}");
        }
    }
}

#[test]
fn a_damaged_windows_file_is_refused_with_what_is_wrong() {
    let (image, object, big) = (fixture("win-cuda.pyd"), fixture("win-cuda.obj"), fixture("win-big.obj"));
    let (header, section) = (position(&image, b"PE\0\0") + 4, position(&image, b".nv_fatb"));
    let (library, name) = (fixture("win-mixed.lib"), position(&object, b"/4\0"));
    let import = position(&library, b"\0\0\xFF\xFF\0\0\x64\x86");
    let project = project!();
    for (file, complaint) in [
        (image[..40].to_vec(), "the DOS header is cut off"),
        (patched(&image, 60, 4, 1 << 31), "the PE header is cut off or damaged"),
        (patched(&image, header + 16, 2, 120), "the PE header is damaged"),
        (patched(&image, header + 2, 2, 60_000), "the COFF section table is cut off"),
        (patched(&image, section + 16, 4, 1 << 31), "a COFF section is cut off"),
        (patched(&image, section + 8, 4, 1000), "section .nv_fatbin: a fatbin is cut off"),
        (patched(&object, 12, 4, u32::MAX.into()), "the COFF symbol table is cut off"),
        (patched(&object, name, 4, u32::from_le_bytes(*b"/999").into()), "section names are cut off"),
        (patched(&object, 8, 4, 0), "section names are cut off"),
        (patched(&big, 44, 4, u32::MAX.into()), "the COFF section table is cut off"),
        (patched(&library, import + 12, 4, 5000), "member other.dll: an import is cut off"),
    ] {
        project.write("f", file).sh("ulimit -d 204800; ramjob check f").exits(2).refuses(complaint);
    }
}

#[test]
fn a_huge_size_is_refused_even_where_the_file_is_that_long() {
    let elf = fixture("cuda-zstd.o");
    let table = number(&elf, 40, 8) as usize;
    let names = table + 64 * number(&elf, 62, 2) as usize;
    let zlib_bundle = [&b"CCOB\x03\0\0\0"[..], &1000u64.to_le_bytes(), &(1u64 << 30).to_le_bytes()].concat();
    let project = project!();
    for (file, complaint) in [
        (patched(&elf, names + 32, 8, 900 << 20), "over the limit of 64 MiB"),
        (patched(&patched(&elf, 60, 2, 0), table + 32, 8, 14 << 20), "over the limit of 64 MiB"),
        (format!("!<arch>\n{:48}{:<10}`\n", "//", 900 << 20).into_bytes(), "cut off or damaged"),
        (zlib_bundle, "like a zip bomb"),
    ] {
        let outcome = project.write("f", file).sh("truncate -s 1G f; ulimit -d 204800; ramjob check f");
        outcome.exits(2).refuses(complaint);
    }
}

#[test]
fn a_raw_cubin_that_is_marked_as_compressed_is_refused() {
    let file = fixture("cuda-raw.o");
    let entry = position(&file, FATBIN) + 16;
    let size = number(&file, entry + 8, 8);
    let sized = patched(&patched(&file, entry + 16, 4, size), entry + 56, 8, size);
    assert_eq!(
        accepted(&[0x2011, 0x8011, 0xA011].map(|flags| patched(&sized, entry + 40, 8, flags))),
        [0; 0]
    );
}

#[test]
fn random_damage_never_crashes_the_reader() {
    let sound = sound_files();
    let signatures: [&[u8]; 9] = [
        FATBIN, b"CCOB", b"__CL", b"\x7fELF", b"\x28\xB5\x2F\xFD", b"PK\x01\x02", b"PK\x05\x06", b"PE\0\0",
        b".tex",
    ];
    // Most bytes are payload, so damage is aimed just after the signatures, and at the section table.
    let targets = |file: &[u8]| -> Vec<usize> {
        let headers = file.windows(4).enumerate().filter(|(_, window)| signatures.contains(window));
        let sections = (1..40).step_by(3).filter_map(|count| file.len().checked_sub(count * 64));
        headers.flat_map(|(at, _)| [at; 3]).chain(sections).chain([0]).collect()
    };
    let targets: Vec<_> = sound.iter().map(|(_, file)| targets(file)).collect();
    let edge = select(vec![
        0,
        1,
        0x7F,
        0xFF00,
        0xFFFF,
        1 << 31,
        u64::from(u32::MAX),
        1 << 63,
        u64::MAX - 7,
        u64::MAX,
    ]);
    let value = proptest::prop_oneof![edge, 0..20_000u64, any::<u64>()];
    let edit = (any::<Index>(), 0..192usize, select(vec![1usize, 2, 4, 8]), value);
    batches((0..sound.len(), vec(edit, 1..4)), 4000, |batch| {
        let damage = |(which, edits): (usize, Vec<(Index, usize, usize, u64)>)| {
            edits.into_iter().fold(sound[which].1.clone(), |file, (target, distance, width, value)| {
                let at = (target.get(&targets[which]) + distance / width * width).min(file.len() - width);
                patched(&file, at, width, value)
            })
        };
        let files: Vec<_> = batch.into_iter().map(damage).collect();
        let survivors = accepted(&files).len();
        assert!((400..3600).contains(&survivors), "{survivors} were read: the damage is badly aimed");
    });
}

#[test]
fn joined_containers_add_up_whatever_their_order_and_padding() {
    for parts in [
        ["cuda-lz4.fatbin", "cuda-ptx.fatbin", "cuda-family.fatbin"],
        ["hip-raw.bundle", "hip-v3.bundle", "hip-v3.bundle"],
    ] {
        let parts = parts.map(fixture);
        let totals = |report: &Value, index: usize| {
            let mut files = report["files"].as_array().unwrap().iter();
            let file = files.find(|file| file["path"].as_str().unwrap().parse() == Ok(index)).unwrap();
            ["containers", "raw_images", "stored_bytes", "unpacked_bytes"]
                .map(|field| file[field].as_u64().unwrap())
        };
        let alone = check_all(&parts);
        batches(vec((0..parts.len(), 0..5000usize), 1..6), 60, |batch| {
            let join = |plan: &Vec<(usize, usize)>| -> Vec<u8> {
                plan.iter()
                    .map(|&(part, padding)| [&parts[part][..], &vec![0; padding]].concat())
                    .collect::<Vec<_>>()
                    .concat()
            };
            let joined = check_all(&batch.iter().map(join).collect::<Vec<_>>());
            for (index, plan) in batch.iter().enumerate() {
                let sum = |field| plan.iter().map(|&(part, _)| totals(&alone, part)[field]).sum::<u64>();
                assert_eq!(totals(&joined, index), std::array::from_fn(sum), "{plan:?}");
            }
        });
    }
}
