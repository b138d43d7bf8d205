//! Compilers that bypass every shim.

use harness::{Project, project, wait_until};
use nix::sys::signal::Signal;

fn without_the_hook() -> Project {
    let mut project = project!();
    project.env("RAMJOB_HOOK", "0");
    project
}

#[test]
#[ignore = "needs tests/run"]
fn compilers_given_by_path_are_held_back_without_a_kill() {
    let mut project = without_the_hook();
    let compiler = project.outside("bin/g++");
    project.with_standin().like_sources(compiler.to_str().unwrap(), 6, "hog 2 0 100; cicc 150 600 50");
    assert!(project.capped(400, "ninja -j4").fails().oom_kills() > 0);

    let run = project.capped(400, "rm -f *.o; : > $TRACE; ramjob run --jobs 4 -- ninja");
    assert_eq!(
        (run.ok().says("6 compiles (6 adopted)").says("0 retries").oom_kills(), project.starts("")),
        (0, 6)
    );
    project.sh("ramjob profile export").says("f5.cpp");
}

#[test]
#[ignore = "needs tests/run"]
fn an_adopted_nvcc_and_the_gcc_that_it_calls_are_one_job() {
    let mut project = without_the_hook();
    let nvcc = harness::tools::installed("cuda/bin/nvcc");
    project.sources(
        nvcc.to_str().unwrap(),
        [("k.cu", "__global__ void k() {}"), ("bad.cu", "#include <map>\nnonsense")],
    );
    project.sh("ramjob run --jobs 1 -- ninja -k0").exits(1).says("2 compiles (1 failed, 2 adopted)");
    project.with_cuda().sh("ramjob profile export").says("k.cu").never_says("bad.cu");
}

/// This host compiler is a shim for as long as nvcc takes to be adopted, where the real shim is one for a moment.
#[test]
#[ignore = "needs tests/run"]
fn an_nvcc_is_adopted_even_while_it_calls_a_shim() {
    let project = without_the_hook();
    let nvcc = harness::tools::installed("cuda/bin/nvcc");
    let wait = "until grep -q 'queued.*k.cu' $RAMJOB_STATE_DIR/logs/*; do sleep 0.02; done";
    project.script("host/gcc", r#"env -i PATH=/usr/bin RAMJOB_STATE_DIR=$PWD/other $(which ramjob) exec -- sh -c "touch asked; until [ -e go ]; do sleep 0.02; done"; exec /usr/bin/gcc "$@""#);
    project.write("k.cu", "__global__ void k() {}");
    // The supervisor stands still until nvcc has a shim below it.
    let build = format!(
        "kill -STOP $PPID; {} -ccbin host/gcc -c k.cu & until [ -e asked ]; do sleep 0.02; done; kill -CONT $PPID; {wait}; touch go; wait $!",
        nvcc.display()
    );
    project.script("build", &build).sh("ramjob run -- ./build").ok().says("1 compile (1 adopted)");
}

#[test]
#[ignore = "needs tests/run"]
fn a_wrapper_script_that_calls_or_becomes_a_shim_does_not_wait_for_itself() {
    let until_adopted =
        r#"[ "$1" = --version ] || until grep -q "queued.*$2" $RAMJOB_STATE_DIR/logs/*; do sleep 0.02; done"#;
    for call in ["ramjob gcc", "exec ramjob gcc"] {
        let project = without_the_hook();
        project.script("tools/g++", &format!(r#"{until_adopted}; {call} "$@""#));
        project.like_sources("tools/g++", 2, "int x;");
        project.sh("ramjob run --jobs 1 -- ninja").ok().says("2 compiles");
    }
}

/// A toolkit's shim is a script by the compiler's name for a moment, so it takes many calls to meet a scan.
#[test]
fn a_shim_that_is_a_script_is_never_adopted() {
    let mut project = project!();
    project.with_standin().write("a.cpp", "").sh("cp -P ../bin/g++ ../bin/hipcc").ok();
    project.script("build", "for n in $(seq 200); do hipcc -c a.cpp -o a.o; done");
    project.sh("ramjob run --no-compress -- ./build").ok().says("200 compiles").never_says("adopted");
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_supervisor_leaves_no_adopted_compiler_stopped() {
    let mut project = without_the_hook();
    let compiler = project.outside("bin/g++");
    project.with_standin().like_sources(compiler.to_str().unwrap(), 3, "hog 60 1000 2000");
    let run = project.start("exec ramjob run --budget 100M -- sh -c '/usr/bin/ninja -j3; true'");
    wait_until("one is held back", || project.processes().iter().any(|process| process.stopped));
    run.signal(Signal::SIGKILL);
    wait_until("nothing is left", || project.processes().is_empty());
}

#[test]
#[ignore = "needs tests/run"]
fn the_children_of_an_adopted_compiler_that_is_killed_while_stopped_are_continued() {
    let mut project = without_the_hook();
    let compiler = project.outside("bin/g++");
    let source = "flock lock true";
    project.with_standin().like_sources(compiler.to_str().unwrap(), 1, source);
    let lock = std::fs::File::create(project.path("lock")).unwrap();
    lock.lock().unwrap();
    let run = project.start("exec ramjob run -- ninja");
    let named = |name: &str| project.processes().into_iter().find(|it| it.name == name);
    wait_until("it is a task", || {
        project.sh("ramjob status").stdout.contains("f0.cpp") && named("flock").is_some()
    });
    // Ctrl-Z has the supervisor stop every adopted process.
    run.signal(Signal::SIGTSTP);
    wait_until("all is stopped", || project.processes().iter().any(|it| it.pid == run.pid() && it.stopped));
    wait_until("so is the child", || named("flock").unwrap().stopped);
    drop(lock);
    named("g++").unwrap().signal(Signal::SIGKILL);
    wait_until("it has ended", || named("g++").is_none());
    run.signal(Signal::SIGCONT);
    run.finish().fails();
}
