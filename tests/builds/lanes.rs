//! Compiles for several architectures, whose processes are scheduled one by one.

use harness::{Project, project, wait_until};
use nix::sys::signal::Signal;

const ARCHS: [u32; 4] = [80, 86, 89, 90];
const KERNEL: &str = "#include <cuda_fp16.h>\n__global__ void k(half *x) { *x = *x * *x; }";

fn gencodes() -> String {
    ARCHS.map(|arch| format!("-gencode=arch=compute_{arch},code=sm_{arch}")).join(" ")
}

/// A stand-in source that runs `step` for each of four architectures at once, whatever its flags.
fn side_by_side(step: &str) -> String {
    format!(
        "for a in 80 86 89 90; do {step} -arch=sm_$a & all=\"$all $!\"; done; for p in $all; do wait $p; done"
    )
}

fn stopped_steps(project: &Project) -> usize {
    project.processes().iter().filter(|found| found.stopped).count()
}

#[test]
#[ignore = "needs tests/run"]
fn the_real_nvccs_architectures_take_turns_and_make_the_same_cubins() {
    let mut project = project!();
    project.with_cuda().write("k.cu", KERNEL);
    let compile = format!("nvcc --frandom-seed=1 {} -c k.cu", gencodes());
    let cubins = "rm -f *.cubin; cuobjdump -xelf all k.o >/dev/null; cksum *.cubin";
    let plain = project.sh(&format!("{compile}; {cubins}"));
    let run =
        project.sh(&format!("RAMJOB_LOG=debug ramjob run --jobs 1 --nvcc-threads 4 -- {compile}; {cubins}"));

    assert_eq!((&run.ok().stdout, plain.ok().count("cubin")), (&plain.stdout, 4));
    run.says("starts on 4 threads");
    assert!(ARCHS.iter().any(|arch| run.count(&format!("sm_{arch} waits: no core")) > 0), "{run}");
    let profile = project.sh("ramjob profile export");
    ARCHS.iter().for_each(|arch| _ = profile.says(&format!(r#""tool":"cicc","arch":"sm_{arch}""#)));
}

#[test]
#[ignore = "needs tests/run"]
fn the_real_nvcc_fails_as_it_would_on_the_builds_own_threads() {
    let mut project = project!();
    project.with_cuda().write("k.cu", "#include <missing.h>");
    for (own, ours, status) in [("", 2, 1), ("-t 1", 2, 1), ("--threads=2", 1, 255)] {
        let compile = format!("nvcc {own} {} -c k.cu", gencodes());
        let plain = project.sh(&compile);
        let run = project.sh(&format!("RAMJOB_NVCC_THREADS={ours} ramjob {compile}"));
        assert_eq!(run.exits(status).count("missing.h"), plain.exits(status).count("missing.h"), "{run}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn the_real_nvccs_other_kinds_of_threads_work() {
    let mut project = project!();
    let recipe = "+nvcc --jobserver --split-compile 2 --threads 2 -arch=all-major -c k.cu";
    project
        .with_cuda()
        .write("k.cu", "__global__ void k() {}")
        .write("Makefile", format!("all:\n\t{recipe}\n"));
    project.newer("make").sh("ramjob run --jobs 2 -- make -j2").ok().never_says("warning").says("1 compile ");
    assert_eq!(project.sh("cuobjdump -lelf k.o").count("sm_"), 6);
}

#[test]
#[ignore = "needs tests/run"]
fn architectures_that_do_not_fit_together_are_held_whoever_started_them() {
    for compiler in [
        format!("nvcc {}", gencodes()),
        format!("../bin/nvcc --threads 4 {}", gencodes()),
        "g++ --offload-jobs=4 --offload-arch=gfx90a,gfx942".to_owned(),
    ] {
        let mut project = project!();
        let source = format!("hog 2 0 100; {}", side_by_side("cicc 130 1200 50"));
        project.with_standin().like_sources(&compiler, 1, &source);
        assert!(project.capped(400, "ninja").fails().oom_kills() > 0);

        let run = project.capped(400, ": > $TRACE; ramjob run --jobs 2 -- ninja");
        assert_eq!((run.ok().oom_kills(), project.starts("")), (0, 1), "{compiler}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn paused_steps_are_not_left_behind_by_a_dead_broker_or_by_ctrl_c() {
    for kills_broker in [true, false] {
        let mut project = project!();
        // These steps have no children, and work until they can read a line. With no hook they get no shims.
        project.with_standin().sh("ln -sf /bin/sh ../bin/cicc; mkfifo gate").ok();
        let source = format!("exec 3<>gate; {}", side_by_side("cicc -c 'read line <&3' step"));
        project.like_sources(&format!("ramjob nvcc {}", gencodes()), 1, &source);
        let run = project.start("RAMJOB_HOOK=0 exec ramjob run --jobs 2 -- ninja");
        wait_until("a step is paused", || stopped_steps(&project) > 0);
        if kills_broker {
            project.brokers().iter().for_each(|broker| broker.signal(Signal::SIGKILL));
            project.write("gate", "\n".repeat(4));
        } else {
            run.signal_group(Signal::SIGINT);
        }
        assert_eq!(run.finish().status == 0, kills_broker);
        wait_until("no process is left", || project.processes().is_empty());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn no_compile_starts_on_a_core_that_anothers_extra_process_is_using() {
    let mut project = project!();
    let spin = "sh -c 'until [ -e stop ]; do :; done'";
    // If the spinning began before first.cpp had its core, first.cpp would be the one to wait.
    let wide = format!(
        "until [ -e begun ]; do sleep 0.02; done; {spin} & {spin} & touch spinning; \
         until [ -e first.cpp.o ] && grep -q whole first.cpp.o; do sleep 0.1; done; hog 1 0 400; touch stop; wait"
    );
    let first = "touch begun; until [ -e spinning ]; do sleep 0.02; done; hog 1 0 600";
    project
        .with_standin()
        .sources("g++", [("wide.cpp", &*wide), ("first.cpp", first), ("next.cpp", "[ -e stop ]")]);
    project.sh("sed -i 's/compile next.cpp/& | first.cpp.o/' build.ninja; ramjob run --jobs 2 -- ninja").ok();
}
