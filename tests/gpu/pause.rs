//! `RAMJOB_GPU_PAUSE`: a task that keeps growing on a full GPU is moved to host memory.

use harness::{Outcome, Project};

use crate::{Journal, gated, with_a_gpu};

/// `a` and `b` would hold 11,000 MiB of the GPU's 10,000. `b` passes the mark at 4,800, and `meanwhile` runs then.
fn outgrow(project: &Project, settings: &str, meanwhile: &str) -> Outcome {
    let script = format!(
        "noted() {{ until grep -q \"^$1\" nvml/journal; do sleep 0.02; done; }}
        {settings} ramjob exec --gpu -- job 1000,3500,4800,7000 b & b=$!
        noted 'took b'
        {settings} ramjob exec --gpu -- job 4000 a '[ -e a.ends ]' & a=$!
        noted 'took a .* 5000'
        touch b.3500 b.4800
        noted 'took b .* 8800'
        {meanwhile}
        touch a.ends b.7000; wait $a; wait $b"
    );
    gated(project, &script)
}

const PAUSING: &str = "RAMJOB_GPU_PAUSE=1 RAMJOB_BUDGET=8G";
const FAILS_IN_COMPANY: &str = "touch b.7000; noted short";

/// The journal's lines about moving.
fn moves(project: &Project) -> Vec<String> {
    Journal::take(project)
        .0
        .lines()
        .filter(|line| !line.contains(' ') && *line != "ready")
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "needs tests/run"]
fn a_growing_job_that_would_fail_waits_on_the_host_and_then_finishes() {
    let project = with_a_gpu();
    outgrow(&project, "", FAILS_IN_COMPANY).fails().says("beside other tasks");
    assert_eq!(moves(&project), [""; 0]);

    let project = with_a_gpu();
    let run = outgrow(&project, PAUSING, "noted moved; touch b.7000; sleep 0.3");
    assert_eq!(run.ok().never_says("ramjob:").count("says hello"), 2);
    assert_eq!(moves(&project), ["locked", "moved", "restored", "unlocked"]);
}

#[test]
#[ignore = "needs tests/run"]
fn the_memory_comes_back_if_the_broker_or_the_program_that_moved_it_is_killed() {
    let mover = "mover=$(pgrep -f \"^ramjob-nvml checkpoint .* $(ls nvml/moved)$\")";
    for victim in ["$mover", "$(ps -o ppid= $mover)"] {
        let project = with_a_gpu();
        let meanwhile = format!("noted moved; {mover}; kill -9 {victim}; touch a.ends; wait $a; a=$b");
        outgrow(&project, PAUSING, &format!("{meanwhile}; noted unlocked")).ok();
        assert_eq!(moves(&project), ["locked", "moved", "restored", "unlocked"]);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_job_that_cannot_be_moved_runs_on_and_ramjob_says_why() {
    let until_said = "until grep -rqs 'could not be paused' $RAMJOB_STATE_DIR; do sleep 0.02; done";
    let project = with_a_gpu();
    let run = outgrow(
        &project,
        "RAMJOB_GPU_PAUSE=1 RAMJOB_BUDGET=2G",
        &format!("{until_said}; {FAILS_IN_COMPANY}"),
    );
    run.fails().says("it uses 4.7 GiB, and the host has room for");
    assert_eq!(moves(&project), [""; 0]);

    let project = with_a_gpu();
    project.write("nvml/refuses-moving", "");
    let run = outgrow(&project, PAUSING, &format!("{until_said}; {FAILS_IN_COMPANY}"));
    run.fails().says("the driver refused, with CUDA's error 801");
    assert_eq!(moves(&project), ["locked", "unlocked"]);
}

#[test]
#[ignore = "needs tests/run"]
fn a_job_that_cannot_be_brought_back_does_not_wait_for_ever() {
    let project = with_a_gpu();
    project.write("nvml/refuses-restoring", "");
    outgrow(&project, PAUSING, "noted moved").exits(137);
    assert_eq!(moves(&project), ["locked", "moved"]);
}
