//! Logs that are cut short, torn, foreign or from a later release.

use jobserver_broker::model::Event;
use proptest::prelude::*;
use serde_json::json;

use crate::story::{Story, fixture};

const EVERY_REPORT: &str = "ramjob report log.jsonl; ramjob report log.jsonl --json --html p.html --trace t.json; \
     ramjob report log.jsonl . --html several.html";

/// Events that the fixture's release did not write.
const LATER_EVENTS: [&str; 6] = [
    r#"{"at":20000,"event":"command_ran","job":9,"output":"table.h","length":5000}"#,
    r#"{"at":20000,"event":"in_graph","job":9,"graph":1,"after":1}"#,
    r#"{"at":50000,"event":"in_graph","job":1,"graph":1,"after":9}"#,
    r#"{"at":50000,"event":"recorded","job":2,"peak":1048576,"tool":"cicc","arch":null}"#,
    r#"{"at":0,"event":"slots","jobs":8}"#,
    r#"{"at":0,"event":"shard","index":1,"count":2}"#,
];

#[test]
fn a_killed_builds_log_reports_what_is_whole() {
    let mut story = Story::new();
    story.start(1, "done.cu").start(2, "cut.cu").after(5).finish(1, 100).after(3).sample(&[(2, 900)]);
    let project = story.project();
    project.write("log.jsonl", story.log() + r#"{"at":9000,"event":"fini"#);
    let report = project.sh(EVERY_REPORT);
    report.ok().says("2 compiles (1 unfinished) in 8.0s").says("peak 900 MiB").says("the log stops at 8.0s");
    report.says(r#""state": "cut_short""#);
    assert!(project.read("p.html").contains("cut.cu"));
}

#[test]
fn a_restarted_broker_goes_on_after_a_torn_line_without_counting_its_orphans_twice() {
    let mut story = Story::new();
    story.start(1, "a.cu").start(2, "b.cu").after(5).then(Event::Began(Story::new().header));
    story.start(7, "a.cu").start(1, "b.cu").after(5).finish(7, 100).finish(1, 200).end();
    for torn in ["{\"at\":4000,\"event\":\"sam", "{\"at\":4000,\"event\":\"sam\n", "\0\0\0\0"] {
        let restart = r#"{"at":5000,"event":"began""#;
        let project = story.project();
        project.write("log.jsonl", story.log().replace(restart, &format!("{torn}{restart}")));
        project.sh("ramjob report log.jsonl --json > report.json").ok();
        let report = project.json("report.json");
        assert_eq!(json!([report["compiles"], report["unfinished"], report["widest"]]), json!([2, 0, 2]));
        assert_eq!(report["jobs"][1]["peak_bytes"], 200 << 20);
        assert_eq!(report["warnings"], json!(["skipped 1 damaged line of the log"]));
    }
}

#[test]
fn a_log_may_have_been_through_a_windows_editor_a_pipe_or_a_later_release() {
    let project = fixture();
    let expected = project.sh("ramjob report log.jsonl").stdout;
    let log = project.read("log.jsonl");
    let later = log.replace(r#""job":1,"#, r#""job":1,"new":[],"#) + "{\"at\":5,\"event\":\"new\",\"x\":1}\n";
    for variant in [format!("\u{feff}{}", log.replace('\n', "\r\n")), later, log.trim_end().to_owned()] {
        project.write("variant.jsonl", variant);
        assert_eq!(project.sh("ramjob report variant.jsonl").ok().stdout, expected);
    }
    assert_eq!(project.sh("cat log.jsonl | ramjob report /dev/stdin").ok().stdout, expected);
}

#[test]
fn what_is_no_log_is_refused_in_one_line() {
    let project = fixture();
    let log = project.read("log.jsonl");
    project.write("empty", "").write("ninja", "# ninja log v5\n").write("torn", &log[..40]);
    project.write("newer", "{\"at\":0,\"event\":\"began\",\"version\":2}\n");
    project.sh("ramjob report empty").refuses("is empty");
    project.sh("ramjob report newer").refuses("has version 2");
    for foreign in ["ninja", "torn", "/bin/sh", "/dev/zero"] {
        project.sh(&format!("ramjob report {foreign}")).refuses("is not a ramjob event log");
    }
}

#[test]
fn an_endless_line_is_skipped() {
    let project = fixture();
    let line = "x".repeat(3 << 20);
    project.write("log.jsonl", project.read("log.jsonl").replacen('\n', &format!("\n{line}\n"), 1));
    project.sh("ramjob report log.jsonl").ok().says("3 compiles").says("skipped 1 damaged line");
}

#[test]
fn a_report_never_overwrites_a_log_and_says_when_it_cannot_be_written() {
    let project = fixture();
    let log = project.read("log.jsonl");
    project.sh("ramjob report log.jsonl --html log.jsonl").refuses("--html would overwrite");
    assert_eq!(project.read("log.jsonl"), log);
    project.sh("ramjob report log.jsonl --trace /dev/full").refuses("(--trace)");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn events_in_any_order_with_any_numbers_get_a_report(
        picks in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize), 0..120),
    ) {
        let project = fixture();
        let log = project.read("log.jsonl");
        let lines: Vec<_> = log.lines().chain(LATER_EVENTS).collect();
        let mut shuffled = format!("{}\n", lines[0]);
        for (line, field) in picks {
            let mut entry: serde_json::Value = serde_json::from_str(lines[line.index(lines.len())]).unwrap();
            let mut numbers = entry.as_object_mut().unwrap().values_mut().filter(|value| value.is_u64());
            if let Some(number) = numbers.nth(field / 2) {
                *number = json!([0, u64::MAX][field % 2]);
            }
            shuffled += &format!("{entry}\n");
        }
        project.write("log.jsonl", shuffled).sh(EVERY_REPORT).ok();
        prop_assert!(!project.read("p.html").contains("NaN"));
    }
}
