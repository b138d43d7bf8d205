use std::fs;
use std::io::{self, BufRead, BufReader};

use proptest::prelude::*;

use super::*;
use crate::model::Millis;

const FIXTURE: &str = include_str!("fixtures/version-1.jsonl");

fn scan(input: impl BufRead) -> Result<Profile, String> {
    let mut profile = Profile::default();
    FORMAT.scan(input, |line| profile.take(&line)).map_err(|problem| problem.to_string())?;
    Ok(profile)
}

fn fixture() -> Profile {
    scan(FIXTURE.as_bytes()).unwrap()
}

fn api_record(kib: u32, cut_short: bool) -> Record {
    let mut record = fixture().about("csrc/api.cpp").next().unwrap().clone();
    record.recording.phases[0].kib = vec![kib];
    record.recording.cut_short = cut_short;
    record
}

#[test]
fn version_1_is_read_and_written_back_unchanged() {
    let profile = fixture();
    let bwd: Vec<_> = profile.about("csrc/bwd.cu").map(|record| &record.recording).collect();
    assert_eq!((bwd[0].peak(), bwd[0].length()), (Bytes::mib(6156), Millis(126_000)));
    assert!(bwd[1].cut_short);
    assert_eq!(profile.about("bwd.cu").count(), 0);
    assert_eq!(profile.to_string(), FIXTURE);
}

#[test]
fn the_order_of_measuring_does_not_show() {
    let records: Vec<_> = fixture().records().cloned().collect();
    assert_eq!(records.into_iter().rev().collect::<Profile>().to_string(), FIXTURE);
}

#[test]
fn a_file_that_went_through_an_editor_is_read() {
    let edited = format!("\u{feff}{}\r\n\r\n", FIXTURE.replace('\n', " \r\n"));
    assert_eq!(scan(edited.as_bytes()), Ok(fixture()));
}

#[test]
fn memory_is_rounded_up_and_machine_paths_are_dropped() {
    let mut record = api_record(1025, false);
    record.unit.source = "/home/someone/loose.c".into();
    let profile = Profile::from_iter([record]);
    assert_eq!(profile.about("/elsewhere/loose.c").count(), 1);
    let text = profile.to_string();
    assert!(text.contains(r#"{"source":"loose.c""#) && text.contains(r#""mib":[2]"#), "{text}");
}

#[test]
fn newer_measurements_win_unless_they_are_a_lesser_lower_bound() {
    let peak_after = |mib: u32, cut_short| {
        let mut profile = fixture();
        profile.merge(Profile::from_iter([api_record(mib * 1024, cut_short)]));
        assert_eq!(profile.records().count(), 4);
        profile.about("csrc/api.cpp").next().unwrap().recording.peak()
    };
    assert_eq!(peak_after(500, false), Bytes::mib(500));
    assert_eq!(peak_after(500, true), Bytes::mib(1367));
    assert_eq!(peak_after(2000, true), Bytes::mib(2000));
}

#[test]
fn a_finer_curve_is_thinned_and_keeps_its_peak() {
    let fine = FIXTURE.replace("156,", &format!("{}9000,", "156,".repeat(200)));
    let phase = scan(fine.as_bytes()).unwrap().records().next().unwrap().recording.phases[0].clone();
    assert_eq!((phase.kib.len(), phase.peak()), (64, Bytes::mib(9000)));
}

#[test]
fn each_fault_is_named() {
    let header = "{\"ramjob_profile\":1}\n";
    for (text, expected) in [
        (String::new(), "it is empty"),
        ("all: hello\n".into(), "some other kind of file"),
        ("{\"ramjob_profile\":2}\n".into(), "version 2"),
        ("{\"ramjob_profile\":1.0}\n".into(), "line 1: its version is not a whole number"),
        ("{\"ramjob_profile\":1,}\n".into(), "line 1: trailing comma"),
        (FIXTURE[..FIXTURE.len() - 9].into(), "line 5: it is cut off"),
        (format!("{header}<<<<<<< HEAD\n"), "line 2: expected value"),
        (format!("{header}{{\"x\":{}", "[".repeat(100_000)), "limit of 8 levels"),
        (format!("{header}{}", "\n".repeat(250_000)), "limit of 250000 lines"),
        (FIXTURE.replace("23000", "18446744073709551615"), "30 days"),
        (FIXTURE.replace("1367", "4194304"), "4 TiB"),
    ] {
        let error = scan(text.as_bytes()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(scan(BufReader::new(io::repeat(b'x'))).unwrap_err().contains("limit of 1 MiB"));
}

#[test]
fn a_huge_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(Bytes::gib(1).0).unwrap();
    assert!(Profile::read(file.path()).unwrap_err().to_string().contains("limit of 256 MiB"));
}

#[test]
fn writing_replaces_this_version_and_spares_a_newer_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile.jsonl");
    Profile::default().write(&path).unwrap();
    fixture().write(&path).unwrap();
    assert_eq!(Profile::read(&path).unwrap(), fixture());

    fs::write(&path, "{\"ramjob_profile\":2}\n").unwrap();
    assert!(fixture().write(&path).unwrap_err().to_string().contains("upgrade ramjob"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "{\"ramjob_profile\":2}\n");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_profile_is_refused_in_one_line_or_survives_a_round_trip(
        edits in prop::collection::vec(
            (0..FIXTURE.len(), 0..4usize, prop_oneof![any::<u8>(), prop::sample::select(&b"0199\"\\{}[],-e\n"[..])]),
            1..4,
        ),
    ) {
        let mut bytes = FIXTURE.as_bytes().to_vec();
        for (at, width, byte) in edits {
            bytes.splice(at.min(bytes.len())..(at + width).min(bytes.len()), [byte]);
        }
        match scan(&bytes[..]) {
            Ok(profile) => prop_assert_eq!(scan(profile.to_string().as_bytes()), Ok(profile)),
            Err(error) => prop_assert!(!error.contains(char::is_control), "{}", error),
        }
    }
}
