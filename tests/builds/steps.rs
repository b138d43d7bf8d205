//! cicc and ptxas, which are held, killed and retried one by one.

use harness::{Found, Project, project, wait_until};
use nix::sys::signal::Signal;

const TWO_ARCHS: &str = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";

/// A library that notes each run of the real cicc and ptxas. Each is killed as it is about to exit, unless a
/// file has its name, and then makes that file.
const KILLER: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
__attribute__((destructor)) static void at_exit(void) {
  char path[4096] = "";
  if (readlink("/proc/self/exe", path, sizeof path - 1) < 0) return;
  const char *name = strrchr(path, '/') + 1;
  if (strcmp(name, "cicc") && strcmp(name, "ptxas") && strcmp(name, "cudafe++")) return;
  dprintf(open("runs", O_WRONLY | O_CREAT | O_APPEND, 0666), "%s\n", name);
  if (strcmp(name, "cudafe++") && open(name, O_CREAT | O_EXCL, 0666) >= 0) raise(SIGKILL);
}
"#;

/// The stand-in nvcc, with one source that runs a ptxas with this script.
fn with_ptxas(script: &str) -> Project {
    let mut project = project!();
    project
        .with_standin()
        .script("../bin/ptxas", script)
        .write("k.cu", "echo before; ptxas -arch=sm_80; echo after");
    project
}

fn a_killed_step_costs_only_its_own_work(toolkit: &str) {
    let project = project!();
    project.write("k.cu", "__global__ void k(int *x) { int unused; *x = 1; }").write("killer.c", KILLER);
    let nvcc = harness::tools::installed(&format!("{toolkit}/bin/nvcc"));
    // `--keep` keeps nvcc's process id out of the object.
    let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=compute_90";
    let compile = format!("{} {targets} -G -MD -rdc=true --keep -Xptxas -v -c k.cu", nvcc.display());
    project.sh("cc -shared -fPIC -o killer.so killer.c; touch cicc ptxas").ok();
    let [(plain, plain_runs), (run, runs)] = ["", "ramjob run --"].map(|way_in| {
        let run = project.sh(&format!("LD_PRELOAD=$PWD/killer.so {way_in} {compile} && cksum k.o k.d"));
        let runs = project.read("runs");
        project.sh("rm k.o k.d cicc ptxas runs").ok();
        (run, ["cudafe++", "cicc", "ptxas"].map(|tool| runs.matches(tool).count()))
    });

    assert_eq!(run.ok().says("2 retries").stdout, plain.ok().stdout);
    assert_eq!(runs, [1, plain_runs[1] + 1, plain_runs[2] + 1]);
    for message in ["never referenced", "Used 8 registers"] {
        assert_eq!(run.count(message), plain.says(message).count(message), "{run}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn under_nvcc_13_a_killed_step_costs_only_its_own_work() {
    a_killed_step_costs_only_its_own_work("cuda");
}

#[test]
#[ignore = "needs tests/run"]
fn under_nvcc_12_a_killed_step_costs_only_its_own_work() {
    a_killed_step_costs_only_its_own_work("cuda-12");
}

#[test]
fn only_the_last_run_of_a_step_is_heard() {
    for way_in in ["ramjob run --", "ramjob"] {
        let project = with_ptxas("[ -e once ] || { touch once; echo first >&2; kill -9 $$; }; echo last");
        let run = project.sh(&format!("{way_in} nvcc -c k.cu -o k.o"));
        assert_eq!((&*run.ok().never_says("first").stdout, project.starts("")), ("before\nlast\nafter\n", 1));
    }
}

#[test]
fn a_step_that_fails_by_itself_fails_as_it_does_without_ramjob() {
    for ending in ["exit 3", "kill -SEGV $$", "kill -9 $$"] {
        let project = with_ptxas(&format!("echo out; echo \"$0 $* ${{LD_PRELOAD-}}\" >&2; {ending}"));
        let [plain, run] =
            ["", "ramjob"].map(|way_in| project.sh(&format!("ulimit -c 0; {way_in} nvcc -c k.cu -o k.o")));
        assert_eq!((run.status, &run.stdout), (plain.fails().status, &plain.stdout));
        assert!(run.stderr.starts_with(&plain.stderr), "{run}{plain}");
    }
}

#[test]
fn a_step_that_dumps_core_is_said_to_and_keeps_its_own_core() {
    let project = with_ptxas("kill -SEGV $$");
    let [plain, run] = ["", "ramjob"].map(|way_in| {
        let compile = format!("ulimit -c $(ulimit -Hc); {way_in} nvcc -c k.cu -o k.o");
        // A core has its process's command line.
        project.sh(&format!("{compile} || grep -al bin/sh core* | wc -l; rm -f core*"))
    });
    assert_eq!(run.stdout, plain.says("Segmentation fault").stdout);
    // Where the system keeps all cores in one folder, the shim dumps none.
    if plain.stdout.ends_with("1\n") {
        run.says("(core dumped)");
    }
}

#[test]
fn a_failure_on_threads_that_ramjob_chose_is_reported_once() {
    for message in
        ["ptxas fatal   : Unresolved extern function", "Segmentation fault", "sh: 1: ptxas: not found"]
    {
        let project = with_ptxas(&format!("echo '{message}' >&2; exit 1"));
        // Only with threads does nvcc come to its second architecture.
        project
            .write("k.cu", r#"case "$*" in *--threads*) ptxas -arch=sm_90 || : ;; esac; ptxas -arch=sm_80"#);
        let run = project.sh(&format!("ramjob run --jobs 2 -- nvcc {TWO_ARCHS} -c k.cu -o k.o"));
        assert_eq!((run.fails().count(message), project.starts("")), (1, 2), "{run}");
    }
}

#[test]
fn the_children_of_a_steps_wrapper_are_part_of_that_step() {
    let project = with_ptxas("hog 40 0 500; true");
    project.write("k.cu", "ptxas -arch=sm_80 & ptxas -arch=sm_90; wait $!");
    project.sh(&format!("ramjob run --jobs 2 -- nvcc {TWO_ARCHS} -c k.cu -o k.o")).ok();
    let profile = project.sh("ramjob profile export");
    profile.says(r#""tool":"ptxas","arch":"sm_80""#).says(r#""tool":"ptxas","arch":"sm_90""#);
    profile.never_says(r#""tool":"hog""#);
}

#[test]
fn a_step_that_waits_for_a_held_one_gives_up_its_core_after_a_short_stall() {
    let project = with_ptxas("case $1 in *80) read line < pipe ;; *) echo > pipe ;; esac");
    project.write("k.cu", "mkfifo pipe; ptxas -arch=sm_80 & ptxas -arch=sm_90; wait $!");
    let run = project.sh(&format!("RAMJOB_LOG=debug ramjob run --jobs 1 -- nvcc {TWO_ARCHS} -c k.cu -o k.o"));
    // The second reason is given only after a long stall.
    run.ok().says("no core is free").never_says("every started task has stalled");
}

#[test]
fn a_step_is_the_only_child_of_its_shim() {
    let project = with_ptxas("set -- $(cat /proc/$PPID/task/$PPID/children); echo $# child");
    project.sh("ramjob nvcc -c k.cu -o k.o").ok().says("1 child");
}

#[test]
fn without_the_hook_a_step_runs_as_part_of_its_compile() {
    let project = with_ptxas("readlink /proc/$PPID/exe");
    let run = project.sh("RAMJOB_HOOK=0 RAMJOB_LOG=debug ramjob nvcc -c k.cu -o k.o");
    run.ok().says("its steps are not retried one by one, since RAMJOB_HOOK");
    assert!(
        !run.stdout.contains("ramjob") && project.sh("ramjob nvcc -c k.cu -o k.o").stdout.contains("ramjob")
    );
}

#[test]
fn ramjob_kills_one_step_when_two_cannot_both_go_on() {
    let has_killed = |_| {
        let mut project = project!();
        let step = "cicc 190 600 50 -arch";
        project.with_standin().write("k.cu", format!("{step}=sm_80 & {step}=sm_90; wait $!"));
        let run =
            project.sh(&format!("ramjob run --budget 200M --jobs 2 -- nvcc {TWO_ARCHS} -c k.cu -o k.o"));
        assert_eq!((run.ok().count("killed"), project.starts("")), (0, 1));
        run.count(" 0 retries") == 0
    };
    // If one step comes late, it is held in time, and nothing has to be killed.
    assert!((0..5).any(has_killed));
}

#[test]
fn a_held_step_has_no_process_and_is_not_left_behind() {
    for fault in ["broker", "ctrl-c", "shim"] {
        let mut project = project!();
        // These steps work until they can read a line.
        project.with_standin().sh("ln -sf /bin/sh ../bin/cicc; mkfifo gate").ok();
        let step = "cicc -c 'read line <&3' step -arch";
        project.write("k.cu", format!("exec 3<>gate; {step}=sm_80 & {step}=sm_90; wait $!"));
        let run = project.start(&format!("exec ramjob run --jobs 1 -- nvcc {TWO_ARCHS} -c k.cu -o k.o"));
        let named = |name: &str, is_shim| -> Vec<Found> {
            let all = project.processes().into_iter();
            all.filter(|found| found.name == name && found.is_ramjob() == is_shim).collect()
        };
        wait_until("one step of two runs", || {
            // If a sample catches the second step between its fork and its exec, it is paused there and not held.
            let is_one_paused = || project.processes().iter().any(|found| found.stopped);
            named("cicc", false).len() == 1 && (named("cicc", true).len() == 2 || is_one_paused())
        });
        match fault {
            "broker" => {
                project.brokers().iter().for_each(|broker| broker.signal(Signal::SIGKILL));
                project.write("gate", "\n\n");
            }
            "ctrl-c" => run.signal_group(Signal::SIGINT),
            _ => {
                let is_compilers = |found: &Found| found.is_ramjob() && found.arguments.contains(" -c k.cu");
                let shims = project.processes().into_iter().filter(is_compilers);
                shims.filter(|found| found.pid != run.pid()).for_each(|shim| shim.signal(Signal::SIGKILL));
            }
        }
        assert_eq!(run.finish().status == 0, fault == "broker", "{fault}");
        wait_until("no process is left", || project.processes().is_empty());
    }
}
