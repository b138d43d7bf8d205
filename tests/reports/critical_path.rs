//! The critical path and the slowest files.

use harness::project;
use jobserver_broker::model::{Binding, Event, Millis, Route, TaskId, Unit, UnitKind};
use serde_json::{Value, json};

use crate::story::{Story, unit};

fn sources(report: &Value) -> Vec<&str> {
    let entries = report["critical_path"]["jobs"].as_array().unwrap();
    entries.iter().map(|entry| entry["source"].as_str().unwrap()).collect()
}

impl Story {
    fn link(&mut self, job: u64, output: &str) -> &mut Self {
        self.queue_as(job, Unit { kind: UnitKind::Link, ..unit(output) }, Route::Shim).grant(job, 1)
    }

    fn in_graph(&mut self, job: u64, graph: u64, after: Option<u64>) -> &mut Self {
        self.then(Event::InGraph { job: TaskId(job), graph, after: after.map(TaskId) })
    }

    fn bound(&mut self, by: Binding) -> &mut Self {
        self.then(Event::Bound { by })
    }
}

#[test]
fn waits_are_kept_apart_from_the_path_and_the_two_add_up_to_the_build() {
    let mut story = Story::new();
    story.after(3).then(Event::CommandRan { job: TaskId(1), output: "table.h".into(), length: Millis(2000) });
    story.in_graph(1, 1, None).queue(2, "slow.cu").queue(3, "held.cu").bound(Binding::Cores);
    story.after(4).grant(2, 1).bound(Binding::Memory).after(10).then(Event::Paused { job: TaskId(2) });
    story.after(5).then(Event::Resumed { job: TaskId(2) }).after(10).in_graph(2, 1, Some(1)).finish(2, 9);
    // This file ends last, but only because it was held.
    story.after(1).grant(3, 1).bound(Binding::Dependencies).after(6).in_graph(3, 1, None).finish(3, 9);
    story.link(4, "app").after(2).in_graph(4, 1, Some(2)).finish(4, 9).end();

    let report = story.json();
    let path = &report["critical_path"];
    assert_eq!(sources(&report), ["table.h", "slow.cu", "app"]);
    assert_eq!(json!([report["seconds"], path["seconds"], path["inferred"]]), json!([41.0, 24.0, false]));
    assert_eq!(path["waited_seconds"], json!({ "memory": 6.0, "cores": 4.0, "ceiling": 0.0, "other": 7.0 }));
    assert_eq!(report["slowest"][1], json!({ "source": "held.cu", "seconds": 6.0 }));
    story
        .report("")
        .says("24.0s of 41.0s, from ninja's graph")
        .says("20.0s  memory 5.0s, cores 4.0s  slow.cu");
}

#[test]
fn a_generator_that_was_adopted_keeps_its_place_in_the_graph() {
    let mut story = Story::new();
    story.start(1, "a.cu").after(5).in_graph(1, 1, None).finish(1, 9).after(1);
    story.queue_as(3, Unit::command("python3 gen.py".into(), String::new()), Route::Adopted).grant(3, 1);
    story.after(9).finish(3, 900).then(Event::CommandRan {
        job: TaskId(2),
        output: "table.h".into(),
        length: Millis(10_000),
    });
    assert_eq!(sources(&story.in_graph(2, 1, None).end().json()), ["table.h"]);
}

#[test]
fn what_a_second_ninja_follows_is_marked_as_inferred() {
    let mut story = Story::new();
    story.start(1, "a.cu").after(5).in_graph(1, 1, None).finish(1, 9);
    story.after(1).start(2, "b.cu").after(5).in_graph(2, 2, None).finish(2, 9).end();
    story
        .report("")
        .says("10.0s of 11.0s, from ninja's graph, except")
        .says("b.cu (inferred)")
        .never_says("a.cu (");
}

#[test]
fn waiting_for_a_job_slot_is_no_dependency() {
    for logged_slots in [None, Some(2)] {
        let mut story = Story::new();
        if let Some(jobs) = logged_slots {
            story.then(Event::Slots { jobs });
        }
        story.start(1, "gen.cu").after(3).finish(1, 9).start(2, "a.cu").start(3, "b.cu");
        story.after(2).finish(2, 9).start(4, "slow.cu").after(1).finish(3, 9).start(5, "c.cu");
        story.after(5).finish(5, 9).start(6, "d.cu").after(1).finish(4, 9).start(7, "e.cu");
        story.after(1).finish(6, 9).after(1).finish(7, 9).link(8, "app").after(1).finish(8, 9).end();
        assert_eq!(sources(&story.json()), ["gen.cu", "slow.cu", "app"]);
        story.report("").says("11.0s of 15.0s, inferred from").never_says("ninja");
    }
}

#[test]
fn a_serial_build_is_all_path_and_the_text_shows_its_longest_commands() {
    let mut story = Story::new();
    for job in 1..=12 {
        story.start(job, &format!("f{job}.cu")).after(job).finish(job, 9);
    }
    assert_eq!(sources(&story.end().json()).len(), 12);
    story.report("").says("1m18s of 1m18s").says("and 2 shorter commands, in 3.0s");
}

#[test]
fn a_crate_follows_the_part_of_another_that_came_before_it() {
    let rust = |source| Unit { compiler: "rustc 1.95.0".into(), ..unit(source) };
    let mut story = Story::new();
    story.then(Event::Slots { jobs: 8 }).queue_as(1, rust("base/lib.rs"), Route::Shim).grant(1, 1);
    story.after(4).queue_as(2, rust("top/lib.rs"), Route::Shim).grant(2, 1);
    let report = story.after(3).finish(1, 9).after(2).finish(2, 9).end().json();
    assert_eq!(sources(&report), ["base/lib.rs", "top/lib.rs"]);
    assert_eq!(report["critical_path"]["seconds"], 9.0);
}

#[test]
#[ignore = "needs tests/run"]
fn under_ninja_the_path_has_the_generator_and_none_of_the_files_that_only_took_a_core() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 6, "sleep 0.1").write("user.cpp", "");
    let rules = "rule generate\n  command = sleep 1.5 && touch $out\nbuild gen/table.h: generate f0.cpp.o\n\
                 build headers: phony gen/table.h\nbuild user.o: compile user.cpp || headers\n";
    project.write("build.ninja", project.read("build.ninja") + rules);
    project.sh("ramjob run --jobs 1 --report-json report.json -- ninja").ok();
    let report = project.json("report.json");
    assert_eq!(sources(&report), ["f0.cpp", "table.h", "user.cpp"], "{report}");
    assert_eq!(report["critical_path"]["inferred"], false);
}

#[test]
#[ignore = "needs tests/run"]
fn under_make_the_path_is_inferred() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 3, "sleep 0.4").write("f3.cpp", "");
    let rules = "f1.cpp.o: f0.cpp.o\nf2.cpp.o: f1.cpp.o\nf0.cpp.o: f3.o\nf3.o:\n\tg++ -c f3.cpp -o $@\n";
    project.write("Makefile", project.read("Makefile") + rules);
    project.sh("ramjob run --jobs 2 --report-json report.json -- make -j8").ok();
    let report = project.json("report.json");
    assert_eq!(sources(&report), ["f3.cpp", "f0.cpp", "f1.cpp", "f2.cpp"], "{report}");
    assert_eq!(report["critical_path"]["inferred"], true);
}
