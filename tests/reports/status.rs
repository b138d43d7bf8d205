//! `ramjob status`, on a log that the test keeps locked, as a running build's broker does.

use std::fs::{self, File};
use std::io::Write;

use harness::{Project, project, wait_until};
use jobserver_broker::model::{Binding, Bytes, Event, Millis, Outcome, Route, TaskId};

use crate::story::{Story, unit};

fn live(project: &Project, story: &Story) -> File {
    fs::create_dir_all(project.outside("state/logs")).unwrap();
    let mut log = File::create(project.outside("state/logs/0000000000001-000000000abc.jsonl")).unwrap();
    log.lock().unwrap();
    log.write_all(story.log().as_bytes()).unwrap();
    log
}

fn midway() -> Story {
    let mut story = Story::new();
    story.then(Event::Expected { jobs: 10 }).start(1, "src/api.cu").start(2, "src/bwd.cu").after(60);
    story.finish(1, 500).start(3, "src/fwd.cu").phase(2, "ptxas").phase(3, "cicc").after(20);
    let (length, peak) = (Some(Millis(180_000)), Some(Bytes::gib(6)));
    story.then(Event::Queued {
        job: TaskId(4),
        unit: unit("src/split.cu"),
        route: Route::Shim,
        length,
        peak,
    });
    story.then(Event::Paused { job: TaskId(3) }).then(Event::Bound { by: Binding::Memory });
    story.after(20).sample(&[(2, 9216), (3, 4096)]);
    story
}

#[test]
fn the_live_view_is_the_one_in_the_manual() {
    let project = project!();
    let _log = live(&project, &midway());
    let status = project.sh("ramjob status");
    // At 120 s a file, 20 + 100 + 180 + 6 x 120 seconds are left, at a mean width of 1.8.
    status.ok().says("about 9m26s left");
    let manual = include_str!("../../docs/reports.md");
    assert!(manual.contains(&format!("```text\n{}```", status.stdout)), "{status}");
    project.sh("ramjob report").ok().says(": running").never_says("the log stops");
}

#[test]
fn without_a_list_of_tasks_no_total_or_time_is_made_up() {
    let project = project!();
    let _log = live(&project, Story::new().start(1, "a.cu").after(9).finish(1, 1).start(2, "b.cu"));
    project.sh("ramjob status").ok().says(": 1 done").never_says("left");
}

#[test]
fn a_suspended_compile_is_not_done() {
    let project = project!();
    let _log = live(&project, Story::new().start(1, "a.cu").finish_as(1, Outcome::Abandoned, 1));
    project.sh("ramjob status").ok().says(": 0 done");
}

#[test]
fn a_killed_build_is_not_shown_as_running() {
    let project = project!();
    live(&project, &midway()).unlock().unwrap();
    project.sh("ramjob status").ok().says("No build is running");
}

#[test]
fn watching_follows_a_log_through_a_half_written_line_to_its_end() {
    let project = project!();
    let mut story = midway();
    let mut log = live(&project, &story);
    let written = story.log().len();
    let whole = story.finish(2, 9216).log();
    let (first, second) = whole[written..].split_at(20);
    log.write_all(first.as_bytes()).unwrap();

    let _watch = project.write("seen", "").start("exec ramjob status --watch > seen");
    let sees = |text| wait_until(text, || project.read("seen").contains(text));
    sees("1/10 done");
    log.write_all(second.as_bytes()).unwrap();
    sees("2/10 done");
    log.unlock().unwrap();
    sees("No build is running");
}

#[test]
fn watching_ends_with_its_reader() {
    project!().sh("set -o pipefail; ramjob status --watch | head -1").ok();
}
