//! `--against`, the gate's rules for growth and peaks, and the summary's line on files that have grown.

use harness::{Project, project};
use jobserver_broker::model::{
    BuildId, Bypass, Bytes, Cost, Event, Killer, Millis, Outcome, Route, TaskId, Unit, UnitKind,
};
use serde_json::{Value, json};

use crate::story::{AWKWARD, Story, unit};

const AGAINST: &str = "ramjob report now.jsonl --against before.jsonl";

/// One task of a made-up build.
#[derive(Clone)]
struct Compile {
    unit: Unit,
    /// The kernel's figure, and the highest sample.
    counted_mib: Option<u64>,
    sampled_mib: u64,
    seconds: u64,
    threads: u32,
    is_lean: bool,
    outcome: Outcome,
}

fn file(source: &str, mib: u64) -> Compile {
    let (unit, outcome) = (unit(source), Outcome::Succeeded);
    Compile {
        unit,
        counted_mib: Some(mib),
        sampled_mib: mib,
        seconds: 10,
        threads: 1,
        is_lean: false,
        outcome,
    }
}

impl Compile {
    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }
}

fn story(compiles: &[Compile]) -> Story {
    let mut story = Story::new();
    story.machine(0, 8000);
    for (job, compile) in (1..).zip(compiles) {
        story.queue_as(job, compile.unit.clone(), Route::Shim).grant(job, compile.threads);
        if let Some(mib) = compile.counted_mib {
            let cost = Cost { largest: Bytes::mib(mib), cpu: Millis(compile.seconds * 1000) };
            story.then(Event::Counted { job: TaskId(job), cost, is_lean: compile.is_lean, earlier: None });
        }
        story.finish_as(job, compile.outcome, compile.sampled_mib);
    }
    story
}

fn two_builds(before: &[Compile], now: &[Compile]) -> Project {
    let project = project!();
    project.write("before.jsonl", story(before).end().log()).write("now.jsonl", story(now).end().log());
    project
}

fn gate(before: &[Compile], now: &[Compile]) -> harness::Outcome {
    two_builds(before, now).sh(&format!("{AGAINST} --gate --gate-growth 25%"))
}

fn comparison(project: &Project) -> Value {
    let report: Value = serde_json::from_str(&project.sh(&format!("{AGAINST} --json")).ok().stdout).unwrap();
    report["comparison"].clone()
}

/// `SOURCE CHANGE` for each file, sorted.
fn changes(project: &Project) -> Vec<String> {
    let line = |file: &Value| format!("{} {}", file["source"], file["change"]).replace('"', "");
    let mut lines: Vec<_> = comparison(project)["files"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn every_format_shows_what_grew_shrank_came_and_went() {
    let slow = file("d.cu", 100).with(|file| file.seconds = 30);
    let project = two_builds(
        &[file("a.cu", 100), file("b.cu", 400), file("c.cu", 100), file("d.cu", 100), file("old.cu", 50)],
        &[file("a.cu", 800), file("b.cu", 200), file("c.cu", 104), slow, file("new.cu", 60)],
    );
    assert_eq!(
        changes(&project),
        ["a.cu grew", "b.cu shrank", "c.cu unchanged", "d.cu slower", "new.cu new", "old.cu absent"]
    );
    assert_eq!(comparison(&project)["smallest_machine"]["now"]["peak_bytes"], 800 << 20);
    let github = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary.md";
    project.sh(&format!("{AGAINST} > text && {github} {AGAINST} --html page.html")).ok();
    for shown in ["text", "page.html", "summary.md"].map(|name| project.read(name)) {
        for part in [
            "100 MiB to 800 MiB (+700%)",
            "400 MiB to 200 MiB (-50%)",
            "10.0s to 30.0s (+200%)",
            "1 grew, 1 slower, 1 shrank, 1 new, 1 absent",
            "the smallest machine that fits goes from 400 MiB to 800 MiB, for a.cu",
            "processor time goes from 40.0s to 1m00s (+50%)",
        ] {
            assert!(shown.contains(part), "{part}: {shown}");
        }
    }
}

#[test]
fn growth_fails_the_gate_only_above_the_percentage_and_above_noise() {
    let before = [file("a.cu", 400), file("tiny.cu", 20)];
    gate(&before, &[file("a.cu", 500), file("tiny.cu", 35)]).ok().says("gate passed");
    gate(&before, &[file("a.cu", 501)]).exits(3).says("a.cu from 400 MiB to 501 MiB (+25%)");
}

#[test]
fn samples_do_not_decide_where_the_kernel_has_counted() {
    let lucky = file("a.cu", 400).with(|file| file.sampled_mib = 210);
    let threaded = file("a.cu", 400).with(|file| (file.sampled_mib, file.threads) = (1500, 4));
    let project = two_builds(&[lucky], &[threaded]);
    project.sh(&format!("{AGAINST} --gate-growth 0% --gate-peak 400M")).ok().says("no change");
}

#[test]
fn sampled_peaks_are_compared_with_a_wider_margin_and_not_across_thread_counts() {
    let sampled = |mib| file("a.cu", mib).with(|file| file.counted_mib = None);
    // Only the kernel's figure includes the compiler's program, which for clang is about this large.
    gate(&[sampled(40)], &[file("a.cu", 140)]).ok().says("sampled peaks").says("no change");
    gate(&[file("a.cu", 140)], &[sampled(40)]).ok().says("no change");
    gate(&[sampled(40)], &[sampled(140)]).exits(3);
    gate(&[sampled(400)], &[file("a.cu", 600)]).exits(3);
    gate(&[sampled(400)], &[sampled(1500).with(|file| file.threads = 4)]).ok().says("number of threads");
}

#[test]
fn another_compiler_is_named_and_only_warns() {
    let newer = file("a.cu", 900).with(|file| file.unit.compiler = "nvcc 13.1.0".into());
    let output = gate(&[file("a.cu", 400)], &[newer]);
    output.ok().says("gate warning").says("with another compiler (nvcc 13.1.0, was nvcc 13.0.88)");
}

#[test]
fn other_flags_and_architectures_are_named_and_count() {
    let flags = file("a.cu", 900).with(|file| file.unit.flags = "1f".into());
    gate(&[file("a.cu", 400)], &[flags]).exits(3).says("with other flags");
    let archs = file("a.cu", 900).with(|file| file.unit.archs = vec!["sm_90".into()]);
    gate(&[file("a.cu", 400)], &[archs]).exits(3).says("with other architectures (sm_90, was none)");
}

#[test]
fn a_killed_or_lean_run_is_only_a_lower_bound() {
    let killed = |mib| file("a.cu", mib).with(|file| file.outcome = Outcome::OutOfMemory);
    let lean = |mib| file("a.cu", mib).with(|file| file.is_lean = true);
    for bound in [killed(300), lean(300)] {
        gate(std::slice::from_ref(&bound), &[file("a.cu", 900)]).ok();
        gate(&[file("a.cu", 900)], std::slice::from_ref(&bound)).never_says("shrank");
        gate(&[file("a.cu", 100)], &[bound]).exits(3);
    }
    gate(&[file("a.cu", 100)], &[killed(300)]).says("100 MiB to over 300 MiB");
    gate(&[lean(100)], &[lean(300)]).exits(3);
}

#[test]
fn a_file_that_has_outgrown_the_machine_fails_the_gates_although_it_fits_lean() {
    let counted = |mib, is_lean| {
        let cost = Cost { largest: Bytes::mib(mib), cpu: Millis(1000) };
        Event::Counted { job: TaskId(1), cost, is_lean, earlier: None }
    };
    let mut now = story(&[]);
    now.start(1, "a.cu").then(counted(900, false));
    now.then(Event::Retried { job: TaskId(1), killer: Killer::Kernel, reached: Bytes::mib(900) });
    now.grant(1, 1).then(counted(390, true)).finish(1, 390).end();
    let project = two_builds(&[file("a.cu", 400)], &[]);
    project.write("now.jsonl", now.log());
    project.sh(&format!("{AGAINST} --gate-growth 25%")).exits(3).says("from 400 MiB to over 900 MiB");
    project.sh("ramjob report now.jsonl --gate-peak 800M").exits(3).says("a.cu over 900 MiB");
}

#[test]
fn a_file_that_was_not_compiled_is_not_taken_for_gone() {
    let project = two_builds(&[file("a.cu", 100), file("hit.cu", 500), file("old.cu", 900)], &[]);
    let hit = bypassed("hit.cu", Bypass::CacheHit);
    project.write("now.jsonl", story(&[file("a.cu", 100)]).then(hit).end().log());
    assert_eq!(changes(&project), ["a.cu unchanged", "hit.cu uncompared", "old.cu absent"]);
    project
        .sh(AGAINST)
        .says("stays at 900 MiB, for old.cu; without the absent files it is 500 MiB, for hit.cu");
}

#[test]
fn a_slower_machine_makes_no_file_slower() {
    let build = |times: [u64; 4]| -> Vec<_> {
        let timed = |(name, seconds)| file(name, 100).with(|file| file.seconds = seconds);
        ["a.cu", "b.cu", "c.cu", "d.cu"].into_iter().zip(times).map(timed).collect()
    };
    let project = two_builds(&build([10; 4]), &build([19, 20, 20, 60]));
    assert_eq!(changes(&project), ["a.cu unchanged", "b.cu unchanged", "c.cu unchanged", "d.cu slower"]);
    project.sh(&format!("{AGAINST} --gate-growth 0%")).ok().says("moved by +100%");
}

#[test]
fn each_run_of_a_source_is_paired_with_its_like() {
    let variant = |flags: &str, mib| file("a.cu", mib).with(|file| file.unit.flags = flags.into());
    let before = [variant("1", 100), variant("2", 900)];
    gate(&before, &[variant("2", 900), variant("1", 100), variant("3", 2000)]).ok().says("1 new");
    gate(&before, &[variant("2", 900), variant("1", 800)]).exits(3).says("from 100 MiB to 800 MiB");
    gate(&before, &[variant("4", 900), variant("3", 100)]).ok().says("no change");
    gate(&[variant("1", 400)], &[variant("2", 450), variant("3", 900)]).ok().says("1 new");
    let twins = |one, other| [variant("1", one), variant("1", other)];
    gate(&[variant("1", 900)], &twins(900, 100)).ok().says("no change").never_says("not be judged");
    gate(&[variant("1", 400)], &twins(100, 900)).exits(3).says("from 400 MiB to 900 MiB");
    gate(&[variant("1", 100)], &twins(900, 100)).ok().says("1 new").says("1 file that could not be judged");
    gate(&twins(900, 100), &[variant("1", 100)]).ok().says("no change");

    let packaged = |name, mib| file("a.cu", mib).with(|file| file.unit = unit("a.cu").in_package(Some(name)));
    gate(&[packaged("p", 100), packaged("q", 900)], &[packaged("p", 800)]).exits(3).never_says("absent");
}

#[test]
fn members_that_move_between_unity_files_only_warn() {
    for name in ["lib.dir/Unity/unity_N_cxx.cxx", "lib.p/lib-unityN.cpp"] {
        let build = |peaks: [u64; 2]| [0, 1].map(|at| file(&name.replace('N', &at.to_string()), peaks[at]));
        gate(&build([900, 100]), &build([100, 950])).ok().says("gate warning").says("another unity file");
        gate(&build([900, 100]), &build([900, 950])).exits(3);
        gate(&build([900, 100]), &build([800, 950])).exits(3);
    }
    let targets = |one, other| [file("a/unity_0_c.c", one), file("b/unity_0_c.c", other)];
    gate(&targets(900, 100), &targets(100, 900)).exits(3);
}

#[test]
fn the_gates_do_not_vouch_for_a_failed_build_or_a_killed_file() {
    let project = project!();
    let killed = file("a.cu", 100).with(|file| file.outcome = Outcome::OutOfMemory);
    project.write("now.jsonl", story(&[killed]).then(Event::Ended { status: Some(2) }).log());
    project.sh("ramjob report now.jsonl --gate").ok().says("gate warning: demo failed with status 2");
    project
        .sh("ramjob report now.jsonl --gate-peak 1G")
        .ok()
        .says("not be judged: 1 killed for lack of memory");
    project.sh("ramjob report now.jsonl --gate-peak 50M").exits(3).never_says("not be judged");
}

#[test]
fn the_peak_gate_names_each_file_and_needs_no_baseline() {
    let test = file("test", 9000).with(|file| (file.unit.kind, file.counted_mib) = (UnitKind::Command, None));
    let project = two_builds(&[], &[file("a.cu", 8192), file("b.cu", 8500), test]);
    let output = project.sh("ramjob report now.jsonl --json --gate --gate-peak 8G");
    output.exits(3).says("has 2 files above 8.0 GiB (gate_peak): test 8.8 GiB; b.cu 8.3 GiB");
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap()["gate"]["files"],
        json!(["b.cu", "test"])
    );
    project.sh("RAMJOB_GATE_PEAK=8G ramjob report now.jsonl").ok();
    project.sh("RAMJOB_GATE_PEAK=8G ramjob report now.jsonl --gate").exits(3);
}

#[test]
fn a_gate_with_nothing_to_compare_says_so() {
    gate(&[file("a.cu", 100)], &[file("b.cu", 900)]).ok().says("gate_growth was not checked");
}

fn bypassed(source: &str, why: Bypass) -> Event {
    Event::Bypassed { source: source.into(), why }
}

#[test]
fn the_gates_do_not_vouch_for_cache_hits() {
    let project = two_builds(&[file("a.cu", 100), file("b.cu", 100)], &[]);
    let hit = || bypassed("a.cu", Bypass::CacheHit);
    for gate in ["--gate-growth 25%", "--gate-peak 1G"].map(|flag| format!("{AGAINST} {flag}")) {
        project.write("now.jsonl", story(&[]).then(hit()).end().log());
        let output = project.sh(&gate);
        output.ok().says("gate warning: demo has 1 file that could not be judged: 1 served by ccache");
        output.never_says("has no file");
        project.write("now.jsonl", story(&[file("b.cu", 100)]).then(hit()).end().log());
        project.sh(&gate).ok().says("gate passed").says("1 served by ccache");
        let mut served = story(&[link()]);
        served.queue_as(2, unit("a.cu"), Route::Unwatched).grant(2, 1).finish(2, 3);
        project.write("now.jsonl", served.end().log());
        project.sh(&gate).ok().says("gate warning").says("1 with no memory seen, as when served by sccache");
    }
}

#[test]
fn a_gate_counts_every_file_that_it_could_not_judge() {
    let project = two_builds(&[file("a.cu", 100), file("hit.cu", 100)], &[]);
    let failed = file("bad.cu", 100).with(|file| file.outcome = Outcome::Failed);
    let mut now = story(&[file("a.cu", 100), file("new.cu", 900), failed]);
    now.header.build = BuildId(2);
    project.write("now.jsonl", now.then(bypassed("hit.cu", Bypass::CacheHit)).end().log());
    for (flags, unjudged) in [("--gate", 0), ("--gate-peak 1G", 2), ("--gate-growth 25%", 3)] {
        project.sh(&format!("{AGAINST} {flags} --json >r.json")).ok();
        assert_eq!(project.json("r.json")["gate"]["unjudged"], unjudged, "{flags}");
    }
    let several = project.sh(&format!("{AGAINST} before.jsonl --label all --gate-growth 25%"));
    several.ok().says("1 failed or unfinished; 1 with no earlier figure for gate_growth");
    several.says("gate passed: all: 2 builds passed; 3 files could not be judged");
}

#[test]
fn a_new_configuration_is_not_taken_for_the_one_that_was_not_compiled() {
    let project = two_builds(&[file("a.cu", 100)], &[]);
    let flags = file("a.cu", 900).with(|file| file.unit.flags = "2".into());
    let archs = file("a.cu", 900).with(|file| file.unit.archs = vec!["sm_90".into()]);
    for (variant, why) in [(flags, Bypass::CacheHit), (archs, Bypass::OtherShard)] {
        project.write("now.jsonl", story(&[variant]).then(bypassed("a.cu", why)).end().log());
        project.sh(&format!("{AGAINST} --gate-growth 25%")).ok();
        assert_eq!(changes(&project), ["a.cu uncompared"]);
    }
}

#[test]
fn the_smallest_machine_names_a_command_that_needs_more() {
    let python = file("python3", 300).with(|file| file.unit = Unit::command("python3".into(), String::new()));
    let project = two_builds(&[file("a.cu", 100)], &[file("a.cu", 100), python]);
    project
        .sh(AGAINST)
        .says("stays at 100 MiB, for a.cu; with the other commands it is 300 MiB, for python3");
    assert_eq!(comparison(&project)["smallest_machine"]["heavier_command"]["source"], "python3");
}

fn link() -> Compile {
    file("demo.so", 50).with(|file| file.unit.kind = UnitKind::Link)
}

/// Writes the logs of two shards into `dir`. Each compiles its own `files`, and leaves the rest to the other.
fn write_shards(project: &Project, dir: &str, files: [&[Compile]; 2]) {
    for (index, own, others) in [(1, files[0], files[1]), (2, files[1], files[0])] {
        let mut shard = story(own);
        shard.then(Event::Shard { index, count: 2 });
        others.iter().for_each(|other| _ = shard.then(bypassed(&other.unit.source, Bypass::OtherShard)));
        project.write(&format!("{dir}/shard-{index}-of-2/log.jsonl"), shard.end().log());
    }
}

#[test]
fn all_shards_are_compared_as_one_build_in_every_format() {
    let project = two_builds(&[file("a.cu", 100), file("b.cu", 400), file("old.cu", 50), link()], &[]);
    write_shards(&project, "out", [&[file("a.cu", 800)], &[file("b.cu", 400), file("new.cu", 60)]]);
    // A pipe can be read only once, however many builds there are.
    let report = "ramjob report out --against <(cat before.jsonl)";
    let github = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary.md";
    project.sh(&format!("{report} >text; {report} --json >r.json; {github} {report} --html page.html")).ok();
    for shown in ["text", "page.html", "summary.md"].map(|name| project.read(name)) {
        let of_all = shown.split("<iframe").next().unwrap();
        for part in [
            "2 files in both builds; 1 grew, 1 new, 1 absent",
            "100 MiB to 800 MiB (+700%)",
            "goes from 400 MiB to 800 MiB, for a.cu",
            // This is the link, which no shard runs.
            "1 file measured in only one build",
        ] {
            assert!(of_all.contains(part), "{part}: {shown}");
        }
    }
    assert_eq!(project.json("r.json")["comparison"]["files"][0]["change"], "grew");

    let mut assembly = story(&[link()]);
    assembly.then(Event::Assembly).then(bypassed("a.cu", Bypass::CacheHit));
    project.write("out/log.jsonl", assembly.end().log());
    let gated = project.sh(&format!("{github} {report} --gate-growth 25%"));
    gated
        .exits(3)
        .says("3 files in both builds")
        .says("it failed for shard 1/2; 1 file could not be judged\n")
        .never_says("gate warning");
    let summary = project.read("summary.md");
    assert!(summary.contains("<td>shard 2/2</td>") && !summary.contains("gate passed"), "{summary}");
}

#[test]
fn the_baseline_may_be_shards_too_and_the_heavier_of_two_runs_counts() {
    let project = two_builds(&[], &[file("a.cu", 100), file("b.cu", 400), link()]);
    write_shards(&project, "main", [&[file("a.cu", 100)], &[file("b.cu", 400)]]);
    let whole = project.sh("ramjob report now.jsonl --against main");
    whole.ok().says("Compared with main").says("2 files in both builds; no change");
    project.write("again.jsonl", story(&[file("a.cu", 300)]).after(1).end().log());
    project
        .sh("ramjob report now.jsonl again.jsonl --against main")
        .ok()
        .says("2 files in both builds; 1 grew");
}

#[test]
fn a_label_names_none_of_the_builds_that_are_compared() {
    let project = project!();
    for (number, mib) in [(1, 100), (2, 300), (3, 300)] {
        let mut build = story(&[file("a.cu", mib)]);
        build.header.build = BuildId(number);
        project.write(&format!("../state/logs/{number:013}-{number:012x}.jsonl"), build.end().log());
    }
    let report = project.sh("ramjob report 000000000003 000000000002 --against demo");
    report.ok().says("Compared with build 000000000001").says("1 grew");
}

#[test]
fn a_baseline_is_read_however_it_was_saved() {
    let project = two_builds(&[], &[file("a.cu", 900)]);
    let row = r#"{"source":"a.cu","kind":"compile","compiler":"nvcc 13.0.88","flags":"","source_size":1,"phases":[{"tool":"cicc","ms":9,"mib":[100]}]}"#;
    for text in [format!("{{\"ramjob_profile\":1}}\n{row}\n"), story(&[file("a.cu", 100)]).end().log()] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [format!("\n{}", text.trim_end()).into_bytes(), windows.into_bytes(), utf16] {
            project
                .write("before.jsonl", saved)
                .sh(AGAINST)
                .ok()
                .says("100 MiB to 900 MiB")
                .never_says("damaged");
        }
        project.sh("ramjob report now.jsonl --against <(cat before.jsonl)").ok().says("100 MiB to 900 MiB");
    }
    project
        .write("before.jsonl", story(&[file("a.cu", 100)]).log())
        .sh(AGAINST)
        .ok()
        .says("cut short or damaged");
}

#[test]
fn a_name_is_the_same_however_its_accents_are_stored() {
    gate(&[file("gro\u{308}sse.cu", 100)], &[file("gr\u{f6}sse.cu", 900)]).exits(3);
}

#[test]
fn a_mistake_is_refused_before_the_build_starts() {
    let project = project!();
    project.write("empty", "").write("report.json", "{}").write("newer", "{\"ramjob_profile\":9}");
    for (flags, message) in [
        ("--against missing", "--against: \"missing\" is neither a file nor a recent build"),
        ("--against empty", "is empty"),
        ("--against report.json", "neither a profile nor an event log"),
        ("--against /dev/zero", "neither a profile nor an event log"),
        ("--against newer", "upgrade ramjob"),
        ("--gate-growth 0.25", "--gate-growth: \"0.25\" is not a percentage"),
        ("--gate-growth -5%", "is not a percentage"),
        ("--gate-peak big", "--gate-peak: \"big\" is not a size"),
    ] {
        project.sh(&format!("ramjob run {flags} -- touch ran")).exits(2).refuses(message);
    }
    assert!(!project.path("ran").exists());
}

#[test]
fn awkward_names_stay_text() {
    for name in AWKWARD {
        let grown = file(name, 900).with(|file| file.unit.archs = vec![name.into()]);
        let project = two_builds(&[file(name, 100), file(&format!("{name}.old"), 2000)], &[grown]);
        std::fs::copy(project.path("before.jsonl"), project.path(&format!("b{}", name.replace('/', ""))))
            .unwrap();
        let report = "ramjob report now.jsonl --against b[!e]* --gate-growth 25% --gate-peak 1M";
        let github = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=summary.md";
        let output = project.sh(&format!("{report} --html page.html || {github} {report}"));
        output.exits(3).never_says("\x1b").never_says("##[").never_says("\r");
        assert_eq!(format!("{}{}", output.stdout, output.stderr).matches("\n::").count(), 1, "{output}");

        let (page, summary) = (project.read("page.html"), project.read("summary.md"));
        assert!(!page.contains("<script>doc") && !page.contains("<img"));
        assert!(!summary.contains("<script") && !summary.contains("<img"), "{summary}");
        assert!(summary.lines().all(|line| line.is_empty() || line.starts_with("<h3>")), "{summary}");
    }
}

/// Compiles `a.cpp`, which is gone again before any sample is sure to have seen it.
fn build(project: &Project, mib: u32, flags: &str, compile_flags: &str) -> harness::Outcome {
    project.write("a.cpp", format!("hog {mib} 0 0"));
    project.sh(&format!("ramjob run {flags} -- g++ -c a.cpp {compile_flags}"))
}

#[test]
fn the_summary_names_a_file_that_has_grown_once() {
    let mut project = project!();
    project.with_standin();
    build(&project, 20, "", "-o a.o").ok().never_says("grown");
    build(&project, 80, "", "-o a.o").ok().says("grown since the last build: a.cpp from ").says("ramjob why");
    project.sh("ramjob report").says("Grown since their last build");
    project.sh("ramjob report --gate-growth 25%").exits(3).says("a.cpp from ");
    build(&project, 80, "", "-o a.o").ok().never_says("grown");
    build(&project, 140, "", "-o a.o -O2").ok().says("with other flags").never_says("ramjob why");
    // Another project's file of the same name is not an earlier build of this one.
    project
        .sh("mkdir ../other; cd ../other; echo hog 140 0 0 > a.cpp; ramjob run -- g++ -c a.cpp")
        .ok()
        .never_says("grown");
}

#[test]
fn of_two_compiles_with_one_name_the_heavier_is_kept_whichever_is_last() {
    for order in ["x y", "y x"] {
        let mut project = project!();
        project.with_standin().write("x/a.cpp", "hog 60 0 100").write("y/a.cpp", "hog 5 0 100");
        project.script("both", &format!("for dir in {order}; do (cd $dir && g++ -c a.cpp); done"));
        project.sh("ramjob run -- ./both && ramjob profile export --last -o main.jsonl").ok();
        project.sh("ramjob plan --memory 40M").exits(1);
        let gated = "ramjob run --against main.jsonl --gate-growth 25% -- ./both";
        project.sh(gated).ok().says("no change");
        project.write("x/a.cpp", "hog 140 0 100").sh(gated).exits(3);
    }
}

#[test]
fn a_report_overwrites_no_profile() {
    let mut project = project!();
    project.with_standin();
    build(&project, 20, "", "").ok();
    let profile = project.sh("ramjob profile export | tee main.jsonl").stdout;
    project.sh("ramjob report --against main.jsonl --html main.jsonl").exits(2).refuses("is a profile");
    assert_eq!(project.read("main.jsonl"), profile);
    project.sh(": >empty.html; for again in 1 2; do ramjob report --html empty.html || exit; done").ok();
}

#[test]
fn a_run_is_compared_with_a_profile_or_an_earlier_build() {
    let mut project = project!();
    project.with_standin();
    build(&project, 20, "--label main", "").ok();
    project.sh("ramjob profile export -o main.jsonl && ramjob run --label main -- true").ok();
    build(&project, 20, "--against main.jsonl --gate-growth 0%", "")
        .ok()
        .says("1 file in both builds; no change");
    build(&project, 80, "--against main.jsonl --gate-growth 25%", "").exits(3).never_says("sampled");
    // A label means the last build before this one that compiled something.
    build(&project, 80, "--label main --against main --report-json r.json", "").ok().says("1 grew");
    assert_eq!(project.json("r.json")["comparison"]["files"][0]["change"], "grew");
    project.sh("ramjob report --against main").ok().says("1 grew");
}
