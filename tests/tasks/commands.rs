//! Generators and tests, which are found by their size.

use harness::{Project, project, tools};

use crate::is_spared;

/// Takes 150 MiB over 0.6 s, keeps it for a while, and notes each start in `starts`.
const HEAVY_PYTHON: &str = "
import time
def work():
    open('starts', 'a').write('start\\n')
    held = [time.sleep(0.008) or b'x' * 2**21 for _ in range(75)]
    time.sleep(0.4)
";

fn starts(project: &Project) -> usize {
    project.read("starts").lines().count()
}

#[test]
#[ignore = "needs tests/run"]
fn generators_take_turns_run_once_and_are_known_in_the_next_build() {
    let project = project!();
    project.write("generate.py", format!("{HEAVY_PYTHON}\nwork()"));
    let edges: String = (0..3).map(|n| format!("build g{n}.h: generate\n")).collect();
    project.write(
        "build.ninja",
        format!("rule generate\n  command = python3 generate.py $out && touch $out\n{edges}"),
    );
    let build = "rm -f g?.h starts; ramjob run --jobs 3 --report-json report.json -- ninja";
    is_spared(&project, 260, "ninja -j3", build)
        .says("3 commands in")
        .says("0 retries")
        .never_says("time limit");
    assert_eq!(starts(&project), 3);
    let report = project.json("report.json");
    assert_eq!((&report["commands"], &report["links"]), (&3.into(), &0.into()));
    assert_eq!(
        (&report["jobs"][0]["kind"], &report["jobs"][0]["source"]),
        (&"command".into(), &"python3 generate.py".into())
    );

    project.capped(260, &format!("export RAMJOB_LOG=debug; {build}")).ok().says("its history peaked at 15");
}

#[test]
#[ignore = "needs tests/run"]
fn light_commands_and_a_script_that_only_runs_compiles_are_no_tasks() {
    let mut project = project!();
    project.with_standin().like_sources("g++", 2, "cicc 20 20 100");
    let setup = "import os, time\nheld = b'x' * 2**26\n\
        while os.system('grep -q queued $RAMJOB_STATE_DIR/logs/*'): time.sleep(0.02)\n\
        exit(os.system('g++ -c f0.cpp -o a.o && ninja'))";
    project.write("setup.py", setup).script("build", "python3 setup.py && true");
    // ramjob takes a moment to see that the script only waits, so ninja must last until then.
    project.write("f1.cpp", "until grep -q 'is no task any more' log; do sleep 0.02; done");
    let run = project
        .sh("RAMJOB_LOG=debug ramjob run --budget 300M --jobs 2 -- ./build 2> log && grep -v debug: log");
    run.ok().says("3 compiles in").never_says("command").never_says("unfinished");
}

#[test]
#[ignore = "needs tests/run"]
fn the_workers_of_a_pool_are_tasks_one_by_one() {
    let project = project!();
    let pool = "import multiprocessing as m\nballast = b'x' * 2**24\ntime.sleep(0.2)\n\
        workers = [m.Process(target=work) for _ in range(3)]\n[w.start() for w in workers]\n\
        exit(any([w.join() or w.exitcode for w in workers]))";
    project.write("pool.py", format!("{HEAVY_PYTHON}\n{pool}")).write("Makefile", "all:\n\tpython3 pool.py");
    is_spared(&project, 300, "make", "ramjob run --jobs 3 -- make");
}

#[test]
#[ignore = "needs tests/run"]
fn what_forked_workers_share_with_their_parent_is_not_counted_for_each() {
    let project = project!();
    let pool = "import multiprocessing as m, time\nballast = b'x' * 150 * 2**20\n\
        def work(): held = [time.sleep(0.02) or b'x' * 2**21 for _ in range(15)]; time.sleep(0.5)\n\
        workers = [m.Process(target=work) for _ in range(3)]\n[w.start() for w in workers]";
    project.write("pool.py", pool).script("build", "python3 pool.py; true");
    project.capped(400, "ramjob run --jobs 4 --report-json report.json -- ./build").ok().says("3 commands");
    let report = project.json("report.json");
    assert!(
        report["jobs"].as_array().unwrap().iter().all(|job| job["peak_bytes"].as_u64() < Some(50 << 20)),
        "{report}"
    );
}

#[test]
#[ignore = "needs tests/run"]
fn ctest_has_its_tests_paused_and_then_starts_fewer_where_a_time_limit_is_near() {
    let mut project = project!();
    let hog = project.with_standin().outside("bin/hog");
    let tests = |limit: u32| -> String {
        let test = |n| {
            format!(
                "add_test(t{n} {} 150 600 30{n})\nset_tests_properties(t{n} PROPERTIES TIMEOUT {limit})\n",
                hog.display()
            )
        };
        (0..3).map(test).collect()
    };
    project.write("CTestTestfile.cmake", tests(200));
    is_spared(&project, 260, "ctest -j3", "ramjob run -- ctest -j3")
        .never_says(" 0 pauses")
        .says("3 commands");

    // A limit that is shorter than all three tests in turn.
    project.write("CTestTestfile.cmake", tests(4));
    let run = project.capped(260, "PATH=$(ramjob shims):$PATH ctest -j3; ramjob report");
    run.ok().says("ctest ran with -j1").says("0 pauses");
}

#[test]
#[ignore = "needs tests/run"]
fn tests_that_fit_together_are_never_paused_for_cores() {
    let mut project = project!();
    project.with_standin();
    project.write(
        "CTestTestfile.cmake",
        (0..3).map(|n| format!("add_test(t{n} hog 140 50 900)\n")).collect::<String>(),
    );
    project.sh("ramjob run --jobs 1 --budget 8G -- ctest -j3").ok().says("3 commands").says("0 pauses");
}

#[test]
#[ignore = "needs tests/run"]
fn meson_test() {
    let mut project = project!();
    let tests = "foreach n : ['1', '2', '3']\n test(n, find_program('hog'), args: ['150', '600', '30' + n])\nendforeach";
    project.with_standin().write("meson.build", format!("project('p')\n{tests}")).sh("meson setup b").ok();
    let test = "meson test -C b --num-processes 3 -t 10";
    is_spared(&project, 300, test, &format!("ramjob run -- {test}")).never_says(" 0 pauses");
}

#[test]
#[ignore = "needs tests/run"]
fn pytest_with_xdist() {
    let mut project = project!();
    project.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    project.write("test_heavy.py", format!("{HEAVY_PYTHON}\ndef test_a(): work()\ndef test_b(): work()"));
    let test = format!("{} -m pytest -p xdist -q -n2", tools::installed("python/bin/python").display());
    is_spared(&project, 340, &test, &format!("rm starts; ramjob run -- {test}")).says("2 passed");
    assert_eq!(starts(&project), 2);
}
