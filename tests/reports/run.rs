//! The summary, the JSON report and the gate at the end of real builds.

use harness::{Project, project, wait_until};
use serde_json::json;

fn three_files() -> Project {
    let project = project!();
    project
        .write("a.c", "int a;\n")
        .write("b.c", "int b;\n")
        .write("src/main.c", "int main(void) { return 0; }\n");
    project.write(
        "build.ninja",
        "rule cc\n  command = cc -c $in -o $out\nrule link\n  command = cc $in -o $out\n\
         build a.o: cc a.c\nbuild b.o: cc b.c\nbuild main.o: cc src/main.c\nbuild app: link a.o b.o main.o\n",
    );
    project
}

#[test]
#[ignore = "needs tests/run"]
fn the_summary_and_the_json_agree_with_the_report_of_the_saved_log() {
    let project = three_files();
    let run = project.sh("ramjob run --jobs 2 --label demo --report-json out/run.json -- ninja");
    let summary: Vec<_> = run.ok().stderr.lines().collect();
    assert_eq!(summary.len(), 3, "{run}");
    assert!(summary[0].starts_with("ramjob: 3 compiles and 1 link in "), "{run}");
    assert!(summary[1].starts_with("ramjob: peak ") && summary[2].starts_with("ramjob: heaviest: "), "{run}");
    assert!(!run.stdout.contains("ramjob"), "{run}");

    let report = project.json("out/run.json");
    let mut sources: Vec<_> =
        report["jobs"].as_array().unwrap().iter().map(|job| job["source"].as_str()).collect();
    sources.sort();
    assert_eq!(sources, ["a.c", "app", "b.c", "src/main.c"].map(Some));
    assert_eq!(json!([report["label"], report["state"], report["exit_status"]]), json!(["demo", "ended", 0]));
    project.sh("ramjob report --json > saved.json").ok();
    assert_eq!(project.json("saved.json"), report);
}

#[test]
#[ignore = "needs tests/run"]
fn the_gate_fails_a_second_build_that_has_nothing_to_do() {
    let project = three_files();
    project.sh("ramjob run --gate -- ninja").ok().says("ramjob: gate ").never_says("no readings");
    project.sh("ramjob run -- ninja").ok().says("nothing was compiled").never_says("gate");
    let gated =
        project.sh("GITHUB_ACTIONS=true ramjob run --gate --label wheel --report-json r.json -- ninja");
    gated.exits(3).says("::error title=ramjob gate failed::wheel compiled nothing");
    assert_eq!(project.json("r.json")["gate"]["verdict"], "fail");
}

#[test]
fn a_failed_command_keeps_its_own_status_under_the_gate() {
    project!().sh("ramjob run --gate -- sh -c 'exit 7'").exits(7).says("gate failed");
}

#[test]
fn the_summary_says_when_a_ceiling_held_the_build_back() {
    let project = project!();
    project.write("a.c", "#include \"hold\"\n").write("b.c", "int b;\n").sh("mkfifo hold").ok();
    project.script("build", "cc -c a.c & until [ -e go ]; do sleep 0.1; done; cc -c b.c; wait");
    // A ceiling counts only below the cores, and `jobs` in a file sets those without overriding it.
    let build = project.write("ramjob.toml", "jobs = 2\n").start("MAX_JOBS=1 ramjob run -- ./build");
    let shows = |text| wait_until(text, || project.sh("ramjob status").count(text) > 0);
    shows("1 running");
    project.write("go", "");
    shows("held by the ceiling");
    project.sh(": > hold").ok();
    build.finish().ok().says("A ceiling of 1 (MAX_JOBS) held the build back for ");
}

#[test]
#[ignore = "needs tests/run"]
fn the_summary_names_a_real_compile_that_cannot_fit() {
    let project = project!();
    // Each macro doubles the size of the table.
    let macros: String = (1..28).map(|n| format!("#define M{n} M{0} M{0}\n", n - 1)).collect();
    project.write("huge.c", format!("#define M0 1,\n{macros}int table[] = {{ M27 }};\n"));
    let run = project.capped(200, "ramjob run -- cc -c huge.c");
    assert!(run.fails().oom_kills() > 0, "{run}");
    run.says("ramjob: error: Out of memory: huge.c needed over ")
        .says(" in cc1, and the limit is 200 MiB (cgroup ");
}

#[test]
#[ignore = "waits a minute for the line"]
fn slow_without_a_terminal_a_plain_line_comes_each_minute() {
    let project = project!();
    project.write("a.c", "#include \"hold\"\n");
    let run = project.sh("mkfifo hold; (sleep 63; : > hold) & ramjob run -- cc -c a.c");
    assert_eq!(run.ok().never_says("\x1b").count("ramjob: 0 done, 1 running; "), 1, "{run}");
}
