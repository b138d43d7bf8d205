//! Each compile goes to exactly one shard, and every machine agrees on which.

use serde_json::Value;

use crate::farm::{self, Farm, SOURCES, SUM};

/// Runs `count` shards, checks that each source is compiled exactly once, and returns each shard's files.
fn shares(project: &harness::Project, count: u32, command: &str) -> Vec<Vec<String>> {
    let share = |index| {
        project.shard(index, count, command).ok();
        project.compiled()
    };
    let shares: Vec<_> = (1..=count).map(share).collect();
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, SOURCES, "{shares:?}");
    shares
}

/// Each shard's files according to `ramjob shard list`.
fn listed(project: &harness::Project, flags: &str) -> Vec<Vec<String>> {
    let outcome = project.on("planner", &format!("ramjob shard list --json {flags}"));
    let plan: Value = serde_json::from_str(&outcome.ok().stdout).unwrap();
    let name = |file: &Value| file["source"].as_str().unwrap().replace("src/", "");
    let files = |shard: &Value| shard["files"].as_array().unwrap().iter().map(name).collect();
    plan["shards"].as_array().unwrap().iter().map(files).collect()
}

#[test]
#[ignore = "needs tests/run"]
fn a_ninja_build_is_spread_evenly_as_shard_list_foretells() {
    let project = farm::project();
    let shares = shares(&project, 3, "ninja");
    assert!(shares.iter().all(|share| [2, 3].contains(&share.len())), "{shares:?}");
    assert_eq!(listed(&project, "--sharding 3"), shares);

    project.assemble("", "ninja").ok().says("reused 7 of 7 sharded files (100%)");
    assert_eq!(project.compiled(), [""; 0]);
    assert_eq!(project.sh("last/app").ok().stdout, SUM);
    project.sh("cd last; ninja").says("no work to do");
    project.sh("cd last; touch -d tomorrow include/scale.h; ninja -n").says("f1.c").never_says("main.c");
}

#[test]
#[ignore = "needs tests/run"]
fn a_shard_counts_only_its_own_files_as_compiles() {
    let project = farm::project();
    let run = project.shard(1, 3, "ninja");
    run.ok().says(&format!("ramjob: {} compiles in", project.compiled().len()));
}

#[test]
#[ignore = "needs tests/run"]
fn a_make_build_is_hashed() {
    let project = farm::project();
    shares(&project, 3, "make");
    project.assemble("", "make").ok().says("(100%)");
    assert_eq!(project.compiled(), [""; 0]);
    assert_eq!(project.sh("last/app").ok().stdout, SUM);
    project.sh("cd last; make -q").ok();
    project.sh("cd last; touch -d tomorrow include/scale.h; make -n").says("f1.c").never_says("main.c");
}

#[test]
#[ignore = "needs tests/run"]
fn a_profile_gives_the_long_file_a_shard_of_its_own() {
    let mut project = farm::project();
    let paths = SOURCES.map(|name| format!("src/{name}"));
    let seconds: Vec<_> =
        paths.iter().map(|path| (&**path, if path == "src/f4.c" { 60 } else { 10 })).collect();
    project.write("times.jsonl", farm::profile(&seconds));
    let profile = project.path("times.jsonl");
    project.env("RAMJOB_PROFILE", profile);
    for tool in ["ninja", "make"] {
        let shares = shares(&project, 2, tool);
        assert!(shares.iter().any(|share| share == &["f4.c"]), "{shares:?}");
        assert_eq!(listed(&project, "--sharding 2"), shares);
    }
    project.sh("ramjob shard list --sharding 2").ok().says("1 file, 1m00s").says("6 files, 1m00s");
}

#[test]
#[ignore = "needs tests/run"]
fn cmakes_makefiles_are_listed_too() {
    let project = farm::project();
    project.write(
        "origin/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfile(GLOB all src/*.c)\nadd_executable(app ${all})\ninclude_directories(include)\n",
    );
    let build = "sh -c 'CC=gcc cmake -S . -B $0 >/dev/null && cmake --build $0' \"$(mktemp -d)\"";
    let shares = shares(&project, 2, build);
    assert_eq!(shares, listed(&project, "--sharding 2"));
    project.assemble("", build).ok().says("reused 7 of 7");
}

#[test]
#[ignore = "needs tests/run"]
fn one_source_with_two_sets_of_flags_or_headers_is_two_objects() {
    let project = farm::project();
    project.write("origin/other/scale.h", "#define SCALE 1000\n").write(
        "origin/build.ninja",
        "rule cc\n  command = gcc $flags -c $in -o $out\nrule link\n  command = gcc -Iinclude $in -o $out\n\
         build a.o: cc src/f1.c\n  flags = -Iinclude\nbuild b.o: cc src/f1.c\n  flags = -Iother\n\
         build c.o: cc src/f1.c\n  flags = -Iother -Df1=f2\n",
    );
    project.shards(2, "ninja");
    project.assemble("", "ninja").ok().says("reused 3 of 3");
    project.on("plain", "ninja; for o in a.o b.o c.o; do cmp $o ../last/$o; done; ! cmp a.o b.o").ok();
}

#[test]
fn an_impossible_shard_is_refused_in_one_line() {
    let project = farm::project();
    for place in ["0/4", "5/4", "1/0", "a/b"] {
        project.sh(&format!("ramjob run --shard {place} --shard-dir out -- touch ran")).refuses(place);
    }
    project.sh("RAMJOB_ASSEMBLE=1 ramjob run --shard 1/2 -- touch ran").refuses("--assemble");
    assert!(!project.path("ran").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn with_a_profile_the_recorded_workloads_are_within_five_percent_of_the_bound() {
    let outcome = farm::project().sh("\"$CHECKOUT/tests/bench/shard-balance\" --seeds 1");
    for row in outcome.ok().says("| workstation | 96 | 20 |").stdout.lines().skip(2) {
        let figures: Vec<f64> = row.split('|').flat_map(|cell| cell.trim().parse()).collect();
        let [_, _, with_profile, _, _] = figures[..] else { panic!("{row}") };
        assert!(with_profile <= 1.05, "{row}");
    }
}
