//! Builds under a real kernel memory limit.

use harness::project;

use crate::{compiled, last_report};

/// Keeps the real g++ at about 200 MiB for a second or two.
const HEAVY_CPP: &str = "
#define X4(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
#define X64(...) X4(X4(X4(__VA_ARGS__)))
int table[] = {X4(X64(X64(X64(1))))};";

fn mib(bytes: &serde_json::Value) -> u64 {
    bytes.as_u64().unwrap() >> 20
}

#[test]
#[ignore = "needs tests/run"]
fn a_real_build_that_the_kernel_kills_finishes_under_ramjob() {
    let project = project!();
    project.like_sources("g++", 3, HEAVY_CPP);
    project
        .sh("ramjob run --report-json one.json -- ninja f0.cpp.o && rm *.o && rm -r ../state/history")
        .ok();
    let limit = mib(&project.json("one.json")["jobs"][0]["peak_bytes"]) * 8 / 5;
    assert!(limit > 100, "the file is too light to show anything: {limit} MiB");

    assert!(project.capped(limit, "ninja -j3").fails().oom_kills() > 0);
    let run = project.capped(limit, "rm -f *.o; ramjob run --jobs 3 --report-json report.json -- ninja");
    assert_eq!(run.ok().oom_kills(), 0);
    assert_eq!(compiled(&project.json("report.json")), ["f0.cpp", "f1.cpp", "f2.cpp"]);
    project.sh("nm f0.cpp.o f1.cpp.o f2.cpp.o").ok().says("table");
}

#[test]
#[ignore = "needs tests/run"]
fn the_budget_is_the_containers_or_its_parents() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 1, "");
    let nested = r#""$CHECKOUT/tests/tools/capped" 9000 ramjob run --report-json parent.json -- ninja"#;
    project
        .capped(300, &format!("ramjob run --report-json own.json -- ninja; rm *.o; {nested}; ramjob doctor"))
        .ok()
        .says("300 MiB (cgroup");

    for report in ["own.json", "parent.json"].map(|name| project.json(name)) {
        assert_eq!(mib(&report["limit"]["bytes"]), 300);
        assert!((200..300).contains(&mib(&report["budget_bytes"])), "{report}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_obeys_its_own_cgroup_where_ramjob_run_is_outside_it() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "hog 120 600 100");
    project.sh(r#"ramjob run --jobs 4 -- "$CHECKOUT/tests/tools/capped" 300 ninja"#).ok().says("oom_kills=0");
}

#[test]
#[ignore = "needs tests/run"]
fn an_explicit_budget_is_authoritative_and_two_builds_share_it() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "hog 100 200 300");
    project
        .sh("mkdir a b; cp *.cpp build.ninja a; cp *.cpp build.ninja b; ramjob run --budget 1T -- ninja")
        .ok();
    assert_eq!(mib(&last_report(&project)["limit"]["bytes"]), 1 << 20);

    let both = project.capped(
        220,
        "for d in a b; do ramjob run --jobs 4 --budget 150M -- ninja -C $d & done; wait -n; wait -n",
    );
    assert_eq!(both.ok().oom_kills(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn twenty_like_files_that_spike_together_are_not_killed() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 20, "hog 2 0 100; cicc 100 400 20");
    assert_eq!(project.capped(500, "ramjob run --jobs 20 -- ninja").ok().oom_kills(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn one_heavy_file_after_hundreds_of_small_ones_finishes() {
    let mut project = project!();
    let small = (0..200).map(|index| (format!("small{index}.cpp"), ""));
    project.with_standin().sources("g++", small.chain([("zlast.cpp".into(), "hog 180 400 50")]));
    assert_eq!(project.capped(300, "ramjob run --jobs 8 -- ninja").ok().says("201 compiles").oom_kills(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn files_that_have_grown_tenfold_are_not_killed_and_history_follows() {
    let mut project = project!();
    project
        .with_standin()
        .like_sources("g++", 4, "hog 15 600 50")
        .sh("ramjob run --jobs 4 -- ninja && rm *.o")
        .ok();
    project.like_sources("g++", 4, "hog 150 600 50");
    assert_eq!(project.capped(400, "ramjob run --jobs 4 -- ninja").ok().oom_kills(), 0);

    project.sh("ramjob profile export > p && ramjob plan --profile p --memory 100M --cores 1").fails();
}

#[test]
#[ignore = "needs tests/run"]
fn memory_that_another_program_takes_shrinks_the_budget() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 8, "hog 60 300 100");
    let run =
        project.capped(400, "(until grep -q + $TRACE; do sleep 0.01; done; exec hog 220 600 60000) & ramjob run --jobs 4 -- ninja; kill $!");
    assert_eq!(run.ok().oom_kills(), 0);
    let log =
        project.sh("grep -o '\"budget\":[0-9]*' ../state/logs/* | cut -d: -f2 | sort -n | head -1").stdout;
    assert!(log.trim().parse::<u64>().unwrap() >> 20 < 180, "{log}");
}

#[test]
#[ignore = "needs tests/run"]
fn page_cache_that_fills_the_limit_leaves_the_build_wide() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, &format!("hog 20 0 50; {}", crate::meeting_of(4)));
    let fill = "for n in 1 2 3 4; do dd if=/dev/zero of=big$n bs=1M count=100 conv=fsync status=none; done";
    assert_eq!(project.capped(300, &format!("{fill}; ramjob run --jobs 4 -- ninja")).ok().oom_kills(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn a_compile_that_the_kernel_kills_is_retried_unseen() {
    let mut project = project!();
    let source = "echo warning >&2; if mkdir $source.tried 2>/dev/null; then hog 200 200 1500 || { echo Getötet >&2; exit 255; }; fi";
    project.with_standin().like_sources("nvcc", 2, source);
    // The budget is wrong on purpose, so that the kernel gets there first.
    let run = project.capped(300, "ramjob run --jobs 2 --budget 8G --report-json report.json -- ninja");

    assert!(run.ok().never_says("Getötet").never_says("FAILED").oom_kills() > 0);
    assert_eq!(run.count("warning\n"), 2);
    assert!(project.json("report.json")["retries"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_cannot_fit_alone_is_named_with_its_phase_and_limit() {
    let mut project = project!();
    project.with_standin().sh("cc -O1 -Dmain=hog -c \"$CHECKOUT/tests/data/hog.c\"").ok();
    project
        .write("ptxas.c", "int hog(int, char **); int main(int n, char **words) { return hog(4, words); }");
    project.sh("cc ptxas.c hog.o -o ../bin/ptxas").ok();
    // The driver lingers after the kill, so that samples find it alone.
    let linger = "n=0; while [ $((n += 1)) -lt 400000 ]; do :; done";
    project
        .sources("nvcc", [("huge.cu", format!("ptxas 400 800 0 -arch=sm_90 || {{ {linger}; exit 137; }}"))]);
    let run = project.capped(200, "ramjob run -- ninja");

    run.fails()
        .says("huge.cu ran out of memory even alone")
        .says("in ptxas for sm_90")
        .says("200 MiB (cgroup")
        .says("--memory");
    assert_eq!((run.oom_kills(), project.starts("huge.cu")), (1, 1));
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_over_an_explicit_budget_is_left_to_try() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "hog 100 100 200");
    project.sh("ramjob run --budget 40M -- ninja").ok();
    assert_eq!(project.read("f0.cpp.o") + &project.read("f1.cpp.o"), "half whole\n".repeat(2));
}

#[test]
#[ignore = "needs tests/run"]
fn a_crash_with_memory_to_spare_is_shown_once_and_teaches_nothing() {
    let mut project = project!();
    project.write("a.cpp", HEAVY_CPP);
    let run = project.capped(2000, "ramjob run -- sh -c 'ulimit -v 150000; g++ -c a.cpp'");
    assert_eq!(run.fails().count("memory exhausted") + run.count("out of memory"), 1, "{run}");

    project.with_standin().write("b.cpp", "hog 30 0 200; kill -SEGV $$");
    project.sh("ramjob g++ -c b.cpp -o b.o").exits(139);
    assert_eq!(project.starts("b.cpp"), 1);
    project.sh("ramjob profile export").never_says(".cpp");
}

#[test]
#[ignore = "needs tests/run"]
fn files_on_a_tmpfs_count_and_are_removed_after_a_kill() {
    let mut project = project!();
    let shm = tempfile::tempdir_in("/dev/shm").unwrap();
    project.env("TMPDIR", shm.path()).with_standin();
    project.like_sources(
        "nvcc",
        4,
        "for n in 1 2 3 4; do head -c 10M /dev/zero >> $TMPDIR/tmpxft; sleep 0.1; done; hog 150 600 50; rm $TMPDIR/tmpxft",
    );
    let run = project.capped(320, "ramjob run --jobs 4 -- ninja");

    assert_eq!(run.ok().oom_kills(), 0);
    assert_eq!(std::fs::read_dir(shm.path()).unwrap().count(), 0);
}

#[test]
#[ignore = "needs tests/run"]
fn links_are_scheduled_as_compiles_are() {
    let mut project = project!();
    project
        .with_standin()
        .script("../bin/clang++", r#"[ "$1" = --version ] || { hog 150 500 50 && touch "$3"; }"#);
    project.write("a.o", "").write("Makefile", "all: a b c d\na b c d:\n\tclang++ a.o -o $@\n");
    assert!(project.capped(400, "make -j4").fails().oom_kills() > 0);
    assert_eq!(
        project.capped(400, "rm -f a b c d; ramjob run --jobs 4 -- make -j").ok().says("4 links").oom_kills(),
        0
    );
}

#[test]
#[ignore = "needs tests/run"]
fn a_retry_replays_standard_input() {
    let mut project = project!();
    let body = r#"[ "$1" = --version ] && exit; text=$(cat); if mkdir $5.tried; then hog 200 200 1500 || exit 1; fi; echo "$text" > $5"#;
    project.with_standin().script("../bin/clang", body);
    let both = "for n in a b; do echo text-$n | clang -xc -c - -o $n.o & done; wait";
    project.script("both", both);

    assert!(project.capped(300, "ramjob run --jobs 2 --budget 8G -- ./both").ok().oom_kills() > 0);
    assert_eq!(project.read("a.o") + &project.read("b.o"), "text-a\ntext-b\n");
}

#[test]
#[ignore = "needs tests/run"]
fn a_wrong_profile_costs_no_kill() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 4, "hog 70 500 50");
    project
        .sh("ramjob run --jobs 4 -- ninja && ramjob profile export > halved && rm -r *.o ../state/history")
        .ok();
    project.like_sources("g++", 4, "hog 140 500 50");
    assert_eq!(project.capped(350, "ramjob run --jobs 4 --profile halved -- ninja").ok().oom_kills(), 0);
}
