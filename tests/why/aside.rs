//! `ramjob why` leaves the tree, TMPDIR, the history and the logs as they were.

use harness::{Project, project, wait_until};
use nix::sys::signal::Signal;

/// Each file and directory of the project and of TMPDIR, and each log and history, with its size and time. The
/// statistics come first, since `ramjob stats` waits until the broker has saved the rest.
fn snapshot(project: &Project) -> String {
    let list = "ramjob stats --json; ls -A ../tmp; find . -printf '%p %s %T@\\n'
        find ../state -mindepth 2 -name '*.jsonl' -printf '%p %s %T@\\n'";
    project.sh(list).ok().stdout.clone()
}

#[test]
fn nothing_is_written_and_the_last_build_stays_the_last() {
    let project = project!();
    let flags =
        "-O2 -g -gsplit-dwarf --coverage -save-temps -fstack-usage -fdump-tree-original=a.dump -Wa,-al=a.lst";
    project.write("a.cpp", "#include \"a.h\"\nint a() { return 1; }\n").write("a.h", "int a();\n").write(
        "build.ninja",
        format!(
            "rule cc\n  command = g++ @$out.rsp -MD -MF $out.d -c $in -o $out > log && touch stamp\n  rspfile = $out.rsp\n  \
             rspfile_content = {flags}\nbuild a.o: cc a.cpp\n"
        ),
    );
    project.sh("ramjob run --label real -- g++ -c a.cpp -o first.o").ok();
    let before = snapshot(&project);
    project
        .sh("DEPENDENCIES_OUTPUT=deps ramjob why --time-limit 1h a.cpp")
        .ok()
        .says("with -g1 in place of -g");
    assert_eq!(snapshot(&project), before);
    project.sh("ramjob report").ok().says("real");
}

#[test]
fn a_module_is_imported_from_the_tree_and_its_interface_is_written_elsewhere() {
    let project = project!();
    project.write("a.cpp", "export module a;\nexport int a() { return 1; }\n");
    project.write("b.cpp", "export module b;\nimport a;\nexport int b() { return a(); }\n");
    project.sh("g++ -std=c++20 -fmodules-ts -c a.cpp").ok();
    let before = snapshot(&project);
    project.sh("for file in a b; do ramjob why -- g++ -std=c++20 -fmodules-ts -c $file.cpp; done").ok();
    assert_eq!(snapshot(&project), before);
}

#[test]
#[ignore = "needs tests/run"]
fn so_is_a_fortran_module() {
    let project = project!();
    project.write("a.f90", "module a\nend module\n").write("b.f90", "module b\nuse a\nend module\n");
    project.sh("mkdir mods && gfortran -Jmods -c a.f90").ok();
    let before = snapshot(&project);
    project.sh("ramjob why -- gfortran -Jmods -c b.f90 && ramjob why -- gfortran -c a.f90").ok();
    assert_eq!(snapshot(&project), before);
}

#[test]
#[ignore = "needs tests/run"]
fn a_terminal_that_cannot_have_a_status_line_gets_a_line_for_each_compile() {
    let project = project!();
    project.write("a.c", "int a;\n");
    project.sh("TERM=dumb script -qec 'ramjob why -- gcc -c a.c' /dev/null").ok().says("[1] compiling a.c");
}

#[test]
fn an_interruption_ends_the_compile_and_keeps_what_is_known() {
    let project = project!();
    let hangs = "case \"$*\" in *excerpt*) echo $$ > ../home/pid; exec sleep 1000;; esac";
    project.script("../bin/mycc", hangs).write("a.c", "int a;\n");
    let running = project.start("exec ramjob why -- mycc -c a.c");
    wait_until("an experiment hangs", || {
        project.outside("home/pid").metadata().is_ok_and(|file| file.len() > 0)
    });
    running.signal(Signal::SIGINT);
    running.finish().exits(130).says("a.c needs").says("interrupted");
    project
        .sh("! grep -q 'State:.*[RST]' /proc/$(cat ../home/pid)/status && test -z \"$(ls -A ../tmp)\"")
        .ok();
}

#[test]
fn the_peak_is_the_one_that_the_report_gives() {
    let project = project!();
    project.write("a.cpp", "#include <string>\nstd::string a() { return \"a\"; }\n");
    project.sh("ramjob run --report-json report.json -- g++ -c a.cpp").ok();
    let reported = project.json("report.json")["jobs"][0]["peak_bytes"].as_u64().unwrap() >> 20;
    let run = project.sh("ramjob why -- g++ -c a.cpp");
    let needs = run.ok().stdout.split_whitespace().skip_while(|word| *word != "needs").nth(1);
    let explained: u64 = needs.unwrap().parse().unwrap();
    // The kernel's count is less exact with more cores. Samples alone would be some 20 MiB lower.
    assert!(explained.abs_diff(reported) <= 8, "the report has {reported} MiB, against {run}");
}
