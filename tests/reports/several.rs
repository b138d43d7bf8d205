//! Several builds as one report.

use harness::{Project, project};
use jobserver_broker::model::{BuildId, Event, Route, Unit};
use serde_json::json;

use crate::story::{AWKWARD, Story};

/// A shard that compiles one file, which takes `seconds` and 100 MiB for each of them. It has not ended.
fn shard(index: u32, count: u32, seconds: u64) -> Story {
    let mut story = Story::new();
    story.header.build = BuildId(seconds);
    story.then(Event::Shard { index, count }).machine(0, 9000);
    story.start(1, &format!("f{index}.cu")).after(seconds).sample(&[(1, 100 * seconds)]).finish(1, 100);
    story
}

/// Three shards, in the folders that CI makes of their artifacts.
fn three_shards() -> Project {
    let project = project!();
    for (index, seconds) in [(1, 20), (2, 60), (3, 10)] {
        let folder = format!("out/artifact-{}/shard-{index}-of-3", 9 - index);
        project.write(&format!("{folder}/log.jsonl"), shard(index, 3, seconds).end().log());
        project.write(&format!("{folder}/profile.jsonl"), "{\"ramjob_profile\":1}\n");
    }
    project
}

#[test]
fn the_shards_in_a_directory_are_one_report_in_every_format() {
    let project = three_shards();
    let text = project.sh("ramjob report out --gate");
    text.ok().says("3 builds of demo: succeeded").says("3 compiles in 1m30s of machine time");
    text.says("slowest shard: shard 2/3, in 1m00s against a mean of 30.0s")
        .says("Critical path of shard 2/3");
    text.says("gate passed: shard 3/3: demo touched no swap").says("gate passed: demo: 3 builds passed");
    assert_eq!(project.sh("ramjob report out/*/*/log.jsonl").ok().stdout, text.stdout);

    project.sh("ramjob report out --json --label wheel --html p.html --trace t.json >r.json").ok();
    let report = project.json("r.json");
    let fields = ["label", "seconds", "slowest_build", "compiles", "peak_bytes", "missing_shards"];
    assert_eq!(
        json!(fields.map(|name| &report[name])),
        json!(["wheel", 60.0, "shard 2/3", 3, 6000u64 << 20, []])
    );
    let second = &report["builds"][1];
    assert_eq!(
        json!([second["name"], second["shard"]["index"], second["gate"]["verdict"]]),
        json!(["shard 2/3", 2, "pass"])
    );
    assert_eq!(report["slowest"][1]["source"], "f1.cu");
    assert_eq!(project.read("p.html").matches("<iframe").count(), 3);
    let trace = project.json("t.json");
    let slice = trace["traceEvents"].as_array().unwrap().iter().find(|event| event["name"] == "f3.cu");
    assert_eq!(slice.unwrap()["pid"], 3);
}

#[test]
fn one_shards_gate_fails_them_all_but_only_under_the_flag() {
    let project = three_shards();
    let mut swapping = shard(3, 3, 10);
    swapping.start(2, "a.cu").start(3, "b.cu").machine(9000, 10).finish(2, 1).finish(3, 1).end();
    project.write("out/artifact-6/shard-3-of-3/log.jsonl", swapping.log());
    project.sh("ramjob report out").ok().says("gate failed: shard 3/3: demo swapped 8.8 GiB");
    project.sh("ramjob report out --gate").exits(3).says("gate failed: demo: it failed for shard 3/3\n");
    project.sh("ramjob report out --gate --gate-swap 10G").ok().says("there is a warning for shard 3/3");
}

#[test]
fn a_shard_that_is_missing_damaged_or_unfinished_fails_the_gate() {
    let log = "out/artifact-7/shard-2-of-3/log.jsonl";
    for (damage, expected) in [
        (format!("rm {log}"), "there is no log of shard 2/3"),
        ("rm -r out/artifact-[67]".to_owned(), "1 build of demo: succeeded, with 2 shards missing"),
        (format!(": >{log}"), "is empty"),
        (format!("sed -i '$d' {log}"), "shard 2/3: did not succeed (cut short)"),
        (format!("sed -i 's/\"status\":0/\"status\":1/' {log}"), "did not succeed (failed with status 1)"),
    ] {
        let report = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary ramjob report out --gate";
        let project = three_shards();
        project
            .sh(&format!("{damage}; {report}"))
            .exits(3)
            .says(expected)
            .says("::error title=ramjob gate failed::demo: ");
        assert!(project.read("summary").contains("gate failed</h3><p>demo: "));
    }
}

#[test]
fn a_log_given_twice_counts_once_and_a_shard_that_ran_twice_is_named() {
    let project = three_shards();
    let twice = project.sh("ramjob report out out/artifact-8 --gate");
    twice.ok().says("3 compiles").says("counted once, although given again: shard 1/3");
    project.write("again.jsonl", shard(1, 3, 21).end().log());
    let rerun = project.sh("ramjob report out again.jsonl --gate");
    rerun.ok().says("gate warning: demo: the figures include more than one run of shard 1/3");
    rerun.says("shard 1/3 (000000000015)");
    project.write("other.jsonl", shard(1, 1, 5).end().log());
    project.sh("ramjob report out other.jsonl").ok().says("the shards disagree on their count: 1, 3");
}

#[test]
fn builds_that_are_no_shards_go_by_their_labels_which_stay_text() {
    let project = project!();
    for (seconds, name) in (1..).zip(AWKWARD) {
        let mut story = Story::new();
        story.header.label = name.to_owned();
        project
            .write(&format!("{seconds}.jsonl"), story.start(1, name).after(seconds).finish(1, 9).end().log());
    }
    let report = project.sh("ramjob report *.jsonl --gate; ramjob report *.jsonl --html p.html");
    report
        .ok()
        .says(r"slowest build: a\u{1b}[2Jb.cu")
        .never_says("\x1b")
        .never_says("\n::")
        .never_says("##[");
    let page = project.read("p.html");
    assert!(page.matches("<script").count() == 1 && !page.contains("<img"));
    project.sh("GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary ramjob report *.jsonl --gate").ok();
    let summary = project.read("summary");
    assert!(!summary.contains("<script") && !summary.contains("<img"), "{summary}");
    assert!(summary.lines().all(|line| line.is_empty() || line.starts_with("<h3>")), "{summary}");
}

#[test]
fn a_label_at_the_start_of_a_line_is_no_command_for_the_runner() {
    let project = three_shards();
    let mut story = Story::new();
    story.header.label = "::error::a".to_owned();
    let report = project.write("a.jsonl", story.end().log()).sh("ramjob report out a.jsonl");
    assert!(report.ok().stdout.contains(r"  \::error::a "), "{report}");
    assert!(!report.stdout.lines().any(|line| line.trim_start().starts_with("::")), "{report}");
}

#[test]
fn a_command_that_every_shard_runs_is_listed_once() {
    let project = project!();
    for index in 1..=3 {
        let mut story = shard(index, 3, index.into());
        story.queue_as(2, Unit::command("python3".into(), index.to_string()), Route::Adopted);
        project.write(&format!("{index}.jsonl"), story.grant(2, 1).after(9).finish(2, 900).end().log());
    }
    project.sh("ramjob report *.jsonl --json >r.json").ok();
    for list in ["heaviest", "slowest"] {
        let report = project.json("r.json");
        let sources: Vec<_> = report[list].as_array().unwrap().iter().map(|file| &file["source"]).collect();
        assert_eq!(json!(sources), json!(["python3", "f3.cu", "f2.cu", "f1.cu"]));
    }
}

#[test]
fn a_name_that_leads_to_no_log_is_refused() {
    let project = three_shards();
    project.sh("mkdir empty; ramjob report out empty").exits(2).refuses("there is no log in \"empty\"");
    project.sh("ramjob report out gone.jsonl").exits(2).refuses("\"gone.jsonl\" is neither");
}
