//! Every command gives the same figure, state and name for the same thing.

use harness::{Project, project};
use jobserver_broker::model::{Bypass, Bytes, Event, TaskId};
use serde_json::{Value, json};

use crate::story::Story;

/// Checks that every view of the last build gives one peak for `source`, and returns its task from the JSON.
#[track_caller]
fn task_with_one_peak(project: &Project, build: &str, source: &str) -> Value {
    let summary = project.sh(&format!("ramjob run --report-json run.json {build}"));
    let report = project.json("run.json");
    let task = report["jobs"].as_array().unwrap().iter().find(|task| task["source"] == source).unwrap();
    let peak = Bytes(task["peak_bytes"].as_u64().unwrap()).to_string();
    summary.ok().says(&format!("{source} {peak}"));
    for view in ["report", "profile show", "profile export >p; ramjob profile show p"] {
        let shown = project.sh(&format!("ramjob {view}"));
        let has_both = |line: &str| line.trim_start().starts_with(&peak) && line.contains(source);
        assert!(shown.ok().stdout.lines().any(has_both), "{peak} in {shown}");
    }
    task.clone()
}

#[test]
fn a_compile_has_one_peak() {
    let project = project!();
    project.write("a.cpp", "#include <string>\nstd::string a;\n");
    task_with_one_peak(&project, "-- g++ -c a.cpp", "a.cpp");
}

#[test]
fn a_commands_peak_has_all_of_its_workers() {
    let mut project = project!();
    project.with_standin().script(
        "pool",
        "for worker in 1 2 3; do hog 60 10 600000 & workers=\"$workers $!\"; done
         until ramjob status | grep -Eq 'running +(1[6-9]|2[0-9])[0-9] MiB'; do sleep 0.1; done
         kill $workers",
    );
    let task = task_with_one_peak(&project, "-- ramjob exec -- ./pool", "pool");
    assert!(task["peak_bytes"].as_u64().unwrap() > 150 << 20, "{task}");
}

#[test]
fn the_peak_of_a_compile_with_threads_is_that_of_its_largest_step() {
    let mut story = Story::new();
    story.queue(1, "a.cu").grant(1, 2).phase(1, "cicc").after(1).sample(&[(1, 900)]);
    story.then(Event::Recorded { job: TaskId(1), peak: Bytes::mib(500), tool: "ptxas".into(), arch: None });
    let report = story.finish(1, 900).end().json();
    let task = &report["jobs"][0];
    assert_eq!(
        json!([task["peak_bytes"], task["most_used_bytes"], report["peak_bytes"]]),
        json!([500 << 20, 900 << 20, 900 << 20])
    );
    story.report("").says("ptxas    a.cu");
}

#[test]
fn a_page_gives_one_budget() {
    let mut story = Story::new();
    story.start(1, "a.cu").then(Event::Sample {
        budget: Bytes::gib(14),
        held: Bytes::ZERO,
        jobs: Vec::new(),
    });
    let project = story.after(1).sample(&[(1, 100)]).finish(1, 100).end().project();
    project.sh("ramjob report log.jsonl --html p.html").ok();
    let page = project.read("p.html");
    assert!(
        page.contains("a 15.0 GiB budget")
            && page.contains("budget of 15.0 GiB")
            && !page.contains("14.0 GiB")
    );
}

#[test]
fn each_of_several_very_short_builds_has_its_budget_and_not_its_limit() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "");
    let runs = project.sh("for run in 1 2 3; do ramjob run --budget 1G -- g++ -c a.cpp -o a.o; done");
    assert_eq!(runs.ok().count("of a 973 MiB budget"), 3, "{runs}");
}

#[test]
fn a_compile_behind_the_launcher_has_ended_when_the_launcher_has() {
    let project = project!();
    project.write("a.c", "int a;\n");
    project.script(
        "session",
        "ramjob cc -c a.c; ramjob report --json >r.json; ramjob status; ramjob profile show",
    );
    project.sh("./session").ok().says("No build is running").says("a.c");
    let report = project.json("r.json");
    assert_eq!(json!([report["state"], report["jobs"][0]["state"]]), json!(["ended", "succeeded"]));
}

#[test]
#[ignore = "needs tests/run"]
fn a_make_with_the_launcher_still_runs_between_its_compiles() {
    let project = project!();
    project.write("a.c", "int a;\n").write("Makefile", "all:\n\tramjob cc -c a.c\n\tramjob report\n");
    project.sh("make; ramjob report --list").ok().says(": running").says("ended");
}

#[test]
fn a_build_that_took_its_objects_from_elsewhere_is_not_said_to_have_compiled_nothing() {
    let hit = Event::Bypassed { source: "a.cu".into(), why: Bypass::CacheHit };
    Story::new().then(hit.clone()).end().report("").says("1 cache hit in 0.0s").never_says("nothing");
    Story::new().then(Event::Assembly).then(hit).end().report("").says("1 reused object in 0.0s");
}

#[test]
#[ignore = "needs tests/run"]
fn a_crates_lint_and_its_tests_have_names_of_their_own_and_keep_their_history() {
    let mut project = project!();
    let clippy = std::path::Path::new(env!("CARGO")).with_file_name("clippy-driver");
    project.with_cargo().link("clippy-driver", clippy).write("lib.rs", "");
    let rustc = "rustc --crate-name parser lib.rs --crate-type lib --emit=metadata";
    project.script("build", &format!("{rustc}\n{rustc} --test\nclippy-driver {rustc} --test"));
    project.sh(&format!("ramjob run -- {rustc}; ramjob run --report-json r.json -- ./build")).ok();
    let report = project.json("r.json");
    let names: Vec<_> = report["jobs"].as_array().unwrap().iter().map(|task| &task["source"]).collect();
    assert_eq!(names, ["parser/lib.rs", "parser/lib.rs [test]", "parser/lib.rs [clippy, test]"]);
    // Only the first run's task was queued without a peak from history.
    project.sh("cat ../state/logs/* | grep queued | grep -c '\"peak\":null'").ok().says("1\n");
}
