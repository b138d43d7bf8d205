//! `ramjob plan`, on profiles whose answers can be worked out by hand, and on a real build's.

use harness::{Project, project};
use jobserver_broker::model::{Millis, Phase, Record, Recording, Unit, UnitKind};
use jobserver_broker::store::Profile;
use serde_json::Value;

/// A file that spends an equal part of `minutes` at each of these sizes.
fn file(source: &str, minutes: u64, gib: &[u32]) -> Record {
    let kib = gib.iter().map(|gib| gib << 20).collect();
    let phase = Phase { tool: "cicc".into(), arch: None, length: Millis(minutes * 60_000), kib };
    let unit = Unit { source: source.into(), compiler: "nvcc 13.0.88".into(), ..Unit::default() };
    Record {
        unit,
        source_size: 1,
        recording: Recording { phases: vec![phase], cut_short: false },
        cost: None,
        output: None,
    }
}

fn with_profile(records: impl IntoIterator<Item = Record>) -> Project {
    let project = project!();
    project.write("profile", Profile::from_iter(records).to_string());
    project
}

fn flat_files(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|n| file(&format!("k{n}.cu"), 10, &[3]))
}

fn plan(project: &Project, arguments: &str) -> Value {
    serde_json::from_str(&project.sh(&format!("ramjob plan --profile profile --json {arguments}")).stdout)
        .unwrap()
}

#[track_caller]
fn assert_minutes(seconds: &Value, minutes: f64) {
    assert!(
        (seconds.as_f64().unwrap() / 60.0 / minutes - 1.0).abs() < 0.03,
        "{seconds} s is not {minutes} min"
    );
}

#[test]
fn the_time_follows_whichever_of_cores_and_memory_binds() {
    let project = with_profile(flat_files(24));
    for (machine, minutes, jobs) in
        [("64G --cores 4", 60.0, 4), ("10G --cores 4", 80.0, 3), ("3G --cores 8", 240.0, 1)]
    {
        let plan = plan(&project, &format!("--memory {machine}"));
        assert_minutes(&plan["seconds"], minutes);
        assert_minutes(&plan["max_jobs_seconds"], minutes);
        assert_eq!(plan["max_jobs"], jobs);
    }
}

#[test]
fn spikes_are_interleaved_where_a_fixed_width_cannot() {
    let spike = [1, 2, 3, 4, 5, 6, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1];
    let project = with_profile((0..24).map(|n| file(&format!("k{n}.cu"), 10, &spike)));
    let plan = plan(&project, "--memory 11G --cores 4");
    assert_eq!(plan["max_jobs"], 1);
    assert!(plan["seconds"].as_f64().unwrap() < 0.4 * plan["max_jobs_seconds"].as_f64().unwrap(), "{plan}");
}

#[test]
fn links_follow_the_compiles() {
    let mut link = file("lib.so", 5, &[1]);
    link.unit.kind = UnitKind::Link;
    let project = with_profile(flat_files(3).chain([link]));
    assert_minutes(&plan(&project, "--memory 64G --cores 8")["seconds"], 15.0);
}

#[test]
fn commands_are_counted_apart_and_follow_the_links() {
    let (mut link, mut test) = (file("lib.so", 5, &[1]), file("", 2, &[1]));
    (link.unit.kind, test.unit) = (UnitKind::Link, Unit::command("pytest".into(), String::new()));
    let project = with_profile(flat_files(3).chain([link, test]));
    project.sh("ramjob plan --profile profile --memory 64G").ok().says("3 compiles, 1 link and 1 command");
    let plan = plan(&project, "--memory 64G --cores 8");
    assert_eq!([&plan["compiles"], &plan["links"], &plan["commands"]], [3, 1, 1]);
    assert_minutes(&plan["seconds"], 17.0);
}

#[test]
fn a_file_that_was_also_measured_lean_counts_once() {
    let (usual, mut lean) = (file("big.cpp", 10, &[8]), file("big.cpp", 20, &[5]));
    lean.unit = lean.unit.lean();
    let project = with_profile([usual, lean]);
    for (memory, minutes) in [("16G", 10.0), ("6G", 20.0)] {
        let plan = plan(&project, &format!("--memory {memory} --cores 1"));
        assert_eq!(plan["compiles"], 1);
        assert_minutes(&plan["seconds"], minutes);
    }
    project.sh("ramjob plan --profile profile --memory 6G").ok().says("may not fit without ramjob");
}

#[test]
#[ignore = "needs tests/run"]
fn with_no_flags_the_last_build_is_planned_on_this_machine() {
    let mut project = project!();
    project.sh("ramjob plan").exits(2).refuses("no build has been measured");
    project.with_standin().like_sources("g++", 6, "hog 20 0 50");
    project.sh("ramjob run -- make -j2").ok();
    project.sh("ramjob plan").ok().says("6 compiles and 0 links, from work");
    // Neither an incremental build, nor a call with nothing to do, nor a test run hides the rest.
    project.sh("rm f0.cpp.o; ramjob run -- make; ramjob run -- make; ramjob exec -- hog 20 0 50").ok();
    project.sh("ramjob plan").ok().says("6 compiles and 0 links").never_says("partial");
    project.sh("RAMJOB_BUDGET=1G RAMJOB_JOBS=3 ramjob plan").ok().says("1.0 GiB and 3 cores");
    project.sh("ramjob plan --memory 2M").exits(1).says("alone takes").says("`ramjob why FILE`");
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_is_gone_is_no_part_of_the_plan() {
    for (tool, stale) in [("make", "*.o"), ("ninja", "*.o"), ("ninja", "f0.cpp.o")] {
        let mut project = project!();
        project.with_standin().like_sources("g++", 3, "hog 5 0 50").sh(&format!("ramjob run -- {tool}")).ok();
        project.like_sources("g++", 2, "hog 5 0 50");
        project.sh(&format!("{tool}; rm f2.cpp {stale}; ramjob run -- {tool}")).ok();
        project.sh("ramjob plan").ok().says("2 compiles and 0 links").never_says("partial");
        project.sh("ramjob profile export --last").ok().says(r#""files":2"#);
    }
}

#[test]
fn the_plan_of_a_failed_build_says_so() {
    let project = project!();
    project.write("a.c", "#include <stdlib.h>\n").write("b.c", "oops\n");
    project.sh("ramjob run -- sh -c 'gcc -c a.c && gcc -c b.c'").fails();
    project.sh("ramjob plan").ok().says("The build failed");
}

#[test]
fn a_later_build_that_only_links_is_part_of_the_plan() {
    let project = project!();
    project.write("a.c", "int main(void) { return 0; }\n");
    project.sh("ramjob run -- gcc -c a.c && ramjob run -- gcc a.o -o app").ok();
    project.sh("ramjob plan").ok().says("1 compile and 1 link");
}

#[test]
fn a_very_large_build_is_planned_from_a_part_of_it() {
    let project = with_profile((0..5000).map(|n| file(&format!("{n}.cu"), 1 + n % 3, &[1])));
    assert_minutes(&plan(&project, "--memory 64G --cores 8")["seconds"], 1250.0);
}

#[test]
fn a_deadline_is_met_with_the_fewest_shards() {
    let project = with_profile(flat_files(24));
    let shards = |deadline| {
        plan(&project, &format!("--memory 7G --cores 4 --deadline '{deadline}'"))["shards"].clone()
    };
    assert_eq!(["6h", "1h 5m", "0.6h", "11 min"].map(shards), [1, 2, 4, 12]);
    assert_eq!(shards("9m"), Value::Null);

    let command = "ramjob plan --profile profile --memory 7G --cores 4 --deadline";
    project
        .sh(&format!("{command} 65m"))
        .ok()
        .says("2 shards meet it")
        .says("MAX_JOBS=2")
        .never_says("more memory");
    project.sh(&format!("{command} 9m")).ok().says("no number of shards meets it").never_says("more memory");
}

#[test]
fn only_a_file_that_cannot_fit_calls_for_a_bigger_machine() {
    let project = with_profile(flat_files(4).chain([file("big\n::error::.cu", 10, &[1, 17, 2])]));
    let refused = project.sh("ramjob plan --profile profile --memory 16G --cores 4 --deadline 6h");
    refused.exits(1).says(r"big\n::error::.cu alone takes 17.0 GiB").says("more memory").never_says("arch");
    assert_eq!(plan(&project, "--memory 16G --cores 4")["smallest_memory_bytes"], 17u64 << 30);
    project.sh("ramjob plan --profile profile --memory 17G --cores 1").ok().says("leaves little");
}

#[test]
fn a_crate_that_cannot_fit_is_not_sent_to_why() {
    let mut record = file("parser/lib.rs", 1, &[1]);
    record.unit.compiler = "rustc 1.95.0".into();
    let refused = with_profile([record]).sh("ramjob plan --profile profile --memory 100M");
    refused.exits(1).says("alone takes 1.0 GiB").never_says("ramjob why");
}

#[test]
fn a_file_that_was_killed_needs_more_than_it_reached() {
    let mut killed = file("killed.cu", 10, &[1, 8]);
    killed.recording.cut_short = true;
    let project = with_profile([killed]);
    project.sh("ramjob plan --profile profile --memory 8.1G --cores 4").exits(1).says("more than 8.0 GiB");
    project.sh("ramjob plan --profile profile --memory 16G --cores 4").ok().says("lower bounds");
}

#[test]
fn bad_input_is_named_in_one_line() {
    let project = with_profile(flat_files(1));
    project.write("empty", Profile::default().to_string()).write("junk", "hello\n");
    for (arguments, named) in [
        ("profile --memory lots --cores 4", "--memory: \"lots\""),
        ("profile --memory 8G --cores 0", "--cores: \"0\""),
        ("profile --memory 8G --cores -1", "--cores: \"-1\""),
        ("profile --memory 8G --cores 99999", "from 1 to 1024"),
        ("profile --memory 8G --cores 4 --deadline 6", "--deadline: \"6\""),
        ("profile --memory 8G --cores 4 --deadline 2h-1h", "--deadline"),
        ("profile --memory 8G --cores 4 --deadline 0s", "--deadline"),
        ("missing --memory 8G --cores 4", "missing"),
        ("junk --memory 8G --cores 4", "junk"),
        ("empty --memory 8G --cores 4", "no measurements"),
    ] {
        project.sh(&format!("ramjob plan --profile {arguments}")).exits(2).refuses(named);
    }
}

#[test]
fn a_real_build_is_planned_from_its_own_profile() {
    let project = project!();
    project.write("a.cpp", "#include <vector>\nstd::vector<int> numbers;\n");
    project.sh("ramjob run -- g++ -c a.cpp && ramjob profile export > profile").ok();
    project.sh("ramjob plan --profile profile --memory 4G --cores 2").ok().says("1 compile and 0 links");
    project.sh("ramjob plan --profile profile --memory 2M --cores 2").exits(1).says("a.cpp alone takes");
}

#[test]
fn a_partial_profile_is_scaled_up_or_refused_and_says_which() {
    let of_a_build_with = |files| {
        let mut profile = Profile::from_iter(flat_files(6));
        profile.note_files(None, files);
        let project = project!();
        project.write("profile", profile.to_string());
        project
    };
    let command = "ramjob plan --profile profile --memory 64G --cores 4";
    let project = of_a_build_with(24);
    project.sh(command).ok().says("it has 6 of the build's 24 files").says("scaled up");
    let scaled = plan(&project, "--memory 64G --cores 4");
    assert_minutes(&scaled["seconds"], 60.0);
    assert_eq!(
        (&scaled["scaled"], &scaled["files"], &scaled["measured_files"]),
        (&true.into(), &24.into(), &6.into())
    );

    of_a_build_with(73).sh(command).exits(2).refuses("6 of the build's 73 files, too few to scale up from");
    of_a_build_with(6).sh(command).ok().never_says("profile");
    with_profile(flat_files(6)).sh(command).ok().says("does not record the build's number of files");
    let shipped = "ramjob plan --profile $CHECKOUT/examples/profiles/flash-attn.jsonl --memory 16G --cores 4";
    project.sh(shipped).exits(2).refuses("2 of flash-attn's 73 files");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shards_profile_knows_the_whole_builds_size_wherever_it_is_carried() {
    let project = project!();
    let builds = ["a", "b", "c", "d"].map(|name| {
        project.write(&format!("{name}.c"), "#include <stdlib.h>\n");
        format!("build {name}.o: cc {name}.c\n")
    });
    project.write("build.ninja", format!("rule cc\n  command = gcc -c $in -o $out\n{}", builds.concat()));
    let carry = "ramjob run --shard 1/2 --shard-dir out -- ninja; cp out/*/profile.jsonl own
        ramjob profile export --last -o last; ramjob profile export -o all; ramjob profile merge own last -o merged
        export RAMJOB_STATE_DIR=$TMPDIR/other; ramjob profile import own; ramjob profile export -o imported";
    project.sh(carry).ok();
    for file in ["own", "last", "all", "merged", "imported"] {
        project
            .sh(&format!("ramjob plan --profile {file} --memory 4G --cores 2"))
            .ok()
            .says("2 of the build's 4 files");
    }
    project.sh("ramjob profile show own").ok().says("This profile is partial");
}

#[test]
#[ignore = "needs tests/run"]
fn neither_an_incremental_build_nor_one_that_stopped_passes_for_the_whole() {
    let project = project!();
    for name in ["a", "b", "c", "d"] {
        project.write(&format!("{name}.c"), "#include <stdlib.h>\n");
    }
    project.write("Makefile", "all: a.o b.o c.o d.o\n%.o: %.c\n\tgcc -c $<\n");
    let plan = "ramjob profile export --last -o last; ramjob plan --profile last --memory 4G --cores 2";
    let stopped = project.sh(&format!("ramjob run -- sh -c 'make a.o b.o; false' || true; {plan}"));
    stopped.ok().says("does not record the build's number of files");
    let incremental = project.sh(&format!("ramjob run -- make -B; rm a.o; ramjob run -- make; {plan}"));
    incremental.ok().says("1 of the build's 4 files");
}

#[test]
#[ignore = "needs tests/run"]
fn a_build_after_one_that_ramjob_did_not_see_is_counted_by_ninja_or_not_at_all() {
    for (tool, answer) in
        [("ninja", "1 of the build's 3 files"), ("make", "does not record the build's number")]
    {
        let project = project!();
        let builds = ["a", "b", "c"].map(|name| {
            project.write(&format!("{name}.c"), "#include <stdlib.h>\n");
            format!("build {name}.o: cc {name}.c\n")
        });
        match tool {
            "ninja" => project.write(
                "build.ninja",
                format!("rule cc\n  command = gcc -c $in -o $out\n{}", builds.concat()),
            ),
            _ => project.write("Makefile", "all: a.o b.o c.o\n%.o: %.c\n\tgcc -c $<\n"),
        };
        project.sh(&format!("{tool}; rm a.o; ramjob run -- {tool}")).ok();
        for export in ["export --last", "export"] {
            let plan = format!("ramjob profile {export} -o p; ramjob plan --profile p --memory 4G --cores 2");
            project.sh(&plan).ok().says(answer);
        }
    }
}
