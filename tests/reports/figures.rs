//! What the text and JSON reports make of a log.

use std::fs;

use harness::project;
use jobserver_broker::model::{Binding, BuildId, Bytes, Ceiling, Event, Limit, Outcome, Route, Unit};
use serde_json::json;

use crate::story::{Story, fixture, unit};

const GIB: u64 = 1 << 30;

#[test]
fn the_json_of_a_version_1_log_has_every_figure() {
    let project = fixture();
    project.sh("ramjob report log.jsonl --json > report.json").ok();
    let mut report = project.json("report.json");
    let [jobs, heaviest, advice, slowest, path] = ["jobs", "heaviest", "advice", "slowest", "critical_path"]
        .map(|name| report.as_object_mut().unwrap().remove(name).unwrap());
    for absent in ["gate", "comparison", "shard"] {
        assert_eq!(report.as_object_mut().unwrap().remove(absent), Some(json!(null)), "{absent}");
    }
    let expected = json!({
        "version": 1, "build": "000000000abc", "label": "demo", "unix_time": 1_772_373_900,
        "state": "ended", "exit_status": 0, "seconds": 100.0,
        "cores": 4, "ceiling": { "jobs": 2, "origin": "MAX_JOBS" },
        "compiles": 3, "links": 1, "commands": 0, "failed": 0, "unfinished": 0, "adopted": 1, "unwatched": 0,
        "cache_hits": 1, "other_shards": 1,
        // 105 seconds of running, within 80 seconds.
        "widest": 2, "mean_width": 1.31,
        "peak_bytes": 14 * GIB, "budget_bytes": 15 * GIB,
        "limit": { "bytes": 16 * GIB, "origin": "cgroup memory.max" },
        "pauses": 1, "retries": 1, "kernel_kills": 0, "kernel_victims": [],
        "limited_seconds": { "memory": 20.0, "cores": 0.0, "ceiling": 20.0, "dependencies": 60.0 },
        "machine": { "swap_peak_bytes": 300 << 20, "available_low_bytes": GIB, "pressure_peak_percent": 12.5 },
        "grown": [], "is_assembly": false, "packages": [], "gpus": [],
        "warnings": ["the architecture list has shrunk"],
        "bypassed": [
            { "source": "src/cached.cu", "why": "cache_hit" },
            { "source": "src/elsewhere.cu", "why": "other_shard" },
        ],
    });
    assert_eq!(report, expected);

    let sources: Vec<_> = jobs.as_array().unwrap().iter().map(|job| &job["source"]).collect();
    assert_eq!(sources, ["src/bwd.cu", "src/fwd.cu", "src/api.cpp", "demo.so"]);
    let retried = json!({
        "source": "src/fwd.cu", "package": null, "kind": "compile", "compiler": "nvcc 13.0.88", "archs": ["sm_80"],
        "route": "shim", "state": "succeeded", "queued_seconds": 10.0, "started_seconds": 10.0,
        "seconds": 30.0, "paused_seconds": 5.0, "peak_bytes": 6 * GIB, "threads": 1, "pauses": 1, "retries": 1,
        "most_used_bytes": 6 * GIB, "gpu": null,
    });
    assert_eq!(jobs[1], retried);
    assert_eq!(heaviest[0], json!({ "source": "src/bwd.cu", "peak_bytes": 9 * GIB }));
    assert_eq!(slowest[0], json!({ "source": "src/bwd.cu", "seconds": 40.0 }));
    assert_eq!(json!([path["seconds"], path["inferred"]]), json!([49.0, true]));
    assert_eq!(advice.as_array().unwrap().len(), 1, "{advice}");
}

#[test]
fn the_text_report_is_the_one_in_the_manual() {
    let report = fixture().sh("ramjob report log.jsonl");
    let manual = include_str!("../../docs/reports.md");
    assert!(manual.contains(&format!("```text\n{}```", report.ok().stdout)), "{report}");
}

#[test]
fn a_task_that_ends_before_any_sample_still_sets_the_peak() {
    let report = Story::new().start(1, "a.cu").finish(1, 700).end().report("");
    report.ok().says("1 compile in 0.0s, up to 1 at once (mean 1.0)").says("peak 700 MiB; ");
}

#[test]
fn a_peak_at_the_very_end_of_a_step_is_not_put_down_to_the_next() {
    let mut story = Story::new();
    story.start(1, "a.cu").phase(1, "cicc").after(2).sample(&[(1, 800)]).after(1).phase(1, "ptxas");
    story.after(1).sample(&[(1, 900)]).after(2).sample(&[(1, 100)]).finish(1, 900).end();
    story.report("").says("cicc for sm_80  a.cu");
}

#[test]
fn a_suspended_task_that_comes_back_is_one_compile() {
    let mut story = Story::new();
    story.start(1, "a.cu").after(5).finish_as(1, Outcome::Abandoned, 100);
    let report = story.after(60).start(2, "a.cu").after(7).finish(2, 200).end().json();
    assert_eq!((&report["compiles"], &report["unfinished"]), (&json!(1), &json!(0)));
    assert_eq!(report["jobs"][0]["seconds"], 7.0);
}

#[test]
fn one_source_compiled_twice_is_two_compiles() {
    let report = Story::new().start(1, "a.cu").start(2, "a.cu").finish(1, 1).finish(2, 1).end().json();
    assert_eq!((&report["compiles"], &report["widest"]), (&json!(2), &json!(2)));
}

#[test]
fn unwatched_memory_is_not_passed_off_as_a_peak() {
    let mut story = Story::new();
    story.queue_as(1, unit("a.cu"), Route::Unwatched).grant(1, 1).after(9).finish(1, 3).end();
    let report = story.report("");
    report.ok().says("peak unknown").says("memory could not be watched for 1 task").never_says("Heaviest");
}

#[test]
fn a_file_that_cannot_fit_is_named_with_the_limit_of_that_moment() {
    let mut story = Story::new();
    story.start(1, "big.cu").phase(1, "cicc").phase(1, "ptxas").finish_as(1, Outcome::OutOfMemory, 16_000);
    story.then(Event::Limited(Limit {
        size: Bytes::gib(64),
        origin: "the machine's memory".to_owned().into(),
    }));
    story.end().report("").ok().says(
        "Out of memory: big.cu needed over 15.6 GiB in ptxas for sm_80, and the limit is 16.0 GiB \
         (cgroup memory.max). It does not fit even alone: raise that limit",
    );
}

#[test]
fn a_command_that_ran_out_of_memory_is_not_named_again_as_its_own_step() {
    let command = Unit::command("python3 gen.py".into(), String::new());
    let mut story = Story::new();
    story.queue_as(1, command, Route::Adopted).grant(1, 1).phase(1, "python3");
    story.finish_as(1, Outcome::OutOfMemory, 900).end();
    story.report("").says("python3 gen.py needed over 900 MiB, and the limit is").says("Raise the limit");
}

#[test]
fn more_memory_is_advised_only_after_less_parallelism() {
    let mut threaded = Story::new();
    threaded.queue(1, "a.cu").grant(1, 4).finish_as(1, Outcome::OutOfMemory, 16_000).end();
    threaded.report("").says("set nvcc_threads to 1").never_says("even alone");

    let mut crowded = Story::new();
    crowded.queue_as(1, unit("a.cu"), Route::Adopted).grant(1, 1).start(2, "b.cu").finish(2, 9000);
    crowded.finish_as(1, Outcome::OutOfMemory, 8000).end();
    crowded
        .report("")
        .says("lower --jobs, and if that is too slow, split the build")
        .never_says("even alone");
}

#[test]
fn swap_with_memory_to_spare_calls_for_no_advice() {
    let mut story = Story::new();
    story.start(1, "a.cu").start(2, "b.cu").machine(300, 10_000).finish(1, 1).finish(2, 1);
    assert_eq!(story.end().json()["advice"], json!([]));
}

#[test]
fn a_ceiling_holds_nothing_back_unless_there_are_more_files_than_it() {
    let mut story = Story::new();
    story.header.ceiling = Some(Ceiling { jobs: 1, origin: "-j".to_owned().into() });
    story.start(1, "a.cu").then(Event::Bound { by: Binding::Ceiling }).after(5).finish(1, 1);
    story.report("").ok().never_says("held the build back");
    story.start(2, "b.cu").report("").says("A ceiling of 1 (-j) held the build back for 5.0s");
}

#[test]
fn a_long_build_that_memory_bound_is_told_of_shards_and_a_short_one_of_nothing() {
    for (seconds, advice) in [
        (60, json!([])),
        (
            3600,
            json!([
                "Memory was the limit for 100% of the time; to finish sooner, split the build across machines with --shard M/N"
            ]),
        ),
    ] {
        let mut story = Story::new();
        story.start(1, "a.cu").then(Event::Bound { by: Binding::Memory }).after(seconds).finish(1, 9000);
        assert_eq!(story.end().json()["advice"], advice);
    }
}

#[test]
fn a_build_is_found_by_age_id_or_label() {
    let project = project!();
    project.sh("ramjob report").refuses("no build has left a log");
    fs::create_dir(project.outside("state/logs")).unwrap();
    for (number, label) in [(1, "first"), (2, "second")] {
        let mut story = Story::new();
        (story.header.build, story.header.label) = (BuildId(number), label.to_owned());
        fs::write(
            project.outside(&format!("state/logs/{number:013}-{number:012x}.jsonl")),
            story.end().log(),
        )
        .unwrap();
    }
    // Files of the user's are no builds, even if they are logs.
    project.sh("cd ../state/logs; cp *1.jsonl baseline.jsonl; echo mine >notes.jsonl").ok();
    project.sh("ramjob stats").ok().says("2 other calls");
    project.sh("ramjob report").ok().says("of second").says("nothing was compiled");
    project.sh("mkdir first; ramjob report first").ok().says("of first");
    project.sh("ramjob report 000000000001").ok().says("of first");
    project.sh("ramjob report third").refuses("\"third\" is neither");
    let list = project.sh("ramjob report --list");
    let labels: Vec<_> = list.ok().stdout.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!(labels, ["second", "first"]);
}
