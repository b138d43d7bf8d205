//! `ramjob exec --gpu` on one GPU.

use crate::{GPU, Journal, gated, until_taken, with_a_gpu};

#[test]
#[ignore = "needs tests/run"]
fn big_jobs_take_turns_on_their_first_run_and_stay_within_the_share_on_their_second() {
    let project = with_a_gpu();
    project.sh("seq 4 | xargs -P4 -I{} job 4000 {} '[ $(grep -c ^short nvml/journal) = 2 ]'").fails();
    Journal::take(&project);
    for retry in ["", "--retry"] {
        let jobs = format!("seq 4 | xargs -P4 -I{{}} ramjob exec --gpu {retry} -- job 4000 {retry}{{}}");
        for most in [8000, 4000] {
            assert_eq!(gated(&project, &jobs).ok().count("says hello"), 4);
            let journal = Journal::take(&project);
            assert_eq!((journal.count("took"), journal.count("short")), (4, 0), "{}", journal.0);
            assert!(journal.fullest() <= most, "{}", journal.0);
        }
    }
}

#[test]
#[ignore = "needs tests/run"]
fn small_jobs_share_the_gpu_on_their_first_run_with_a_gate_or_without() {
    for (retry, has_a_gate) in [("--retry", true), ("", true), ("--retry", false)] {
        let project = with_a_gpu();
        let jobs =
            format!("seq 6 | xargs -P6 -I{{}} ramjob exec --gpu {retry} -- job 750 {{}} {}", until_taken(6));
        if has_a_gate { gated(&project, &jobs) } else { project.sh(&jobs) }.ok();
        assert_eq!(Journal::take(&project).fullest(), 4500);
    }
}

/// The first two jobs with no history run together, and these do not fit.
#[test]
#[ignore = "needs tests/run"]
fn a_job_that_runs_out_in_company_is_retried_only_with_consent_and_shows_one_output() {
    let jobs = |retry| {
        let condition = "'grep -q ^short nvml/journal'";
        format!(
            "seq 2 | JOB_RIVALS=2 xargs -P2 -I{{}} ramjob exec --gpu {retry} -- job 6000 {{}} {condition}"
        )
    };
    let project = with_a_gpu();
    let run = gated(&project, &jobs("--retry"));
    assert_eq!((run.ok().count("says hello"), run.count("out of memory")), (2, 0), "{run}");
    assert_eq!(Journal::take(&project).count("start"), 3);

    let project = with_a_gpu();
    let run = gated(&project, &jobs(""));
    run.fails().says("CUDA out of memory").says("beside other tasks").says("give --retry");
    assert_eq!(Journal::take(&project).count("start"), 2);
    project.write("nvml/journal", "short\nready\n");
    gated(&project, &jobs("")).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn a_job_that_fails_alone_keeps_its_error_and_status_and_ramjob_says_what_was_free() {
    for retry in ["", "--retry"] {
        let project = with_a_gpu();
        let run = gated(&project, &format!("ramjob exec --gpu {retry} -- sh -c 'job 12000 a || exit 7'"));
        run.exits(7).says("although it ran alone: 9.8 GiB of 9.8 GiB was free").says("needs a larger GPU");
        assert_eq!(
            (run.count("Tried to allocate 12000"), Journal::take(&project).count("start")),
            (1, 1),
            "{run}"
        );
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_final_shortage_is_logged_once() {
    let project = with_a_gpu();
    gated(&project, "ramjob exec --gpu -- job 12000 a").fails();
    let log = || project.sh(r#"cat "$RAMJOB_STATE_DIR"/logs/*"#);
    harness::wait_until("the task's end is in the log", || log().count(r#""event":"finished""#) > 0);
    let log = log();
    assert_eq!((log.count(r#""event":"gpu_used""#), log.count(r#""ran_out":true"#)), (1, 1), "{log}");
}

#[test]
#[ignore = "needs tests/run"]
fn an_ordinary_failure_is_not_retried_and_neither_is_a_success_that_speaks_of_memory() {
    let project = with_a_gpu();
    let script = format!(
        "ramjob exec --gpu --retry -- job 100 company '[ -e over ]' &
        until grep -q ^took nvml/journal; do sleep 0.02; done
        ramjob exec --gpu --retry -- sh -c 'job 100 a; echo CUDA out of memory'
        ramjob exec --gpu --retry -- sh -c 'job 100 b; exit 3' || echo status $?
        touch over; wait; [ $CUDA_VISIBLE_DEVICES. != {GPU}. ]"
    );
    gated(&project, &script).ok().says("status 3").never_says("ramjob:");
    assert_eq!(Journal::take(&project).count("start"), 3);
}

#[test]
#[ignore = "needs tests/run"]
fn a_known_job_waits_for_another_program_and_says_so() {
    let project = with_a_gpu();
    let script = "ramjob exec --gpu -- job 5000 mine
        job 7000 tenant 'grep -q waits said' 2>/dev/null &
        until grep -q '^took tenant' nvml/journal; do sleep 0.02; done
        ramjob exec --gpu -- job 4000 unknown || true
        ramjob exec --gpu -- job 5000 mine 2>said; wait; cat said";
    let run = gated(&project, script);
    run.ok().says("job needs 4.9 GiB, and other programs leave 2.9 GiB free on GPU 0 (Stand-in)");
    run.says("Other programs use 6.8 GiB");
    assert_eq!(Journal::take(&project).count("short"), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_that_uses_no_gpu_is_not_held_back() {
    let project = with_a_gpu();
    let script = "ramjob exec --gpu -- job 9000 hog '[ -e over ]' &
        until grep -q ^took nvml/journal; do sleep 0.02; done
        ramjob exec --gpu -- echo first run; RAMJOB_GPU_JOBS=1 ramjob exec --gpu -- echo first run; touch over; wait";
    assert_eq!(gated(&project, script).ok().count("first run"), 2);
}

#[test]
#[ignore = "needs tests/run"]
fn the_budget_the_share_and_the_cap_each_set_the_width() {
    let project = with_a_gpu();
    // Each job waits for as many as `width` says.
    let condition = "'[ $(grep -c ^took nvml/journal) -ge $(cat width) ] && sleep 0.5'";
    let jobs = format!("seq 4 | xargs -P4 -I{{}} ramjob exec --gpu -- job 2000 {{}} {condition}");
    gated(project.write("width", "1"), &jobs).ok();
    for (setting, width) in [
        ("GPU_JOBS=9", 3),
        ("GPU_BUDGET=6000", 2),
        ("GPU_SHARE=90%", 4),
        ("GPU_SHARE=0.3", 1),
        ("GPU_JOBS=2", 2),
        ("GPU_BUDGET=100G", 4),
    ] {
        Journal::take(&project);
        gated(project.write("width", width.to_string()), &format!("export RAMJOB_{setting}; {jobs}")).ok();
        assert_eq!(Journal::take(&project).fullest(), 2000 * width, "{setting}");
    }
    for setting in ["GPU_SHARE=120%", "GPU_SHARE=most", "GPU_JOBS=0", "GPU_BUDGET=half"] {
        let name = format!("RAMJOB_{}", setting.split('=').next().unwrap());
        project.sh(&format!("RAMJOB_{setting} ramjob exec --gpu -- true")).refuses(&name);
    }
    let doctor = project.sh("RAMJOB_GPU_SHARE=50 ramjob doctor --gpu-budget 4G");
    doctor.ok().says("9.8 GiB free of 9.8 GiB; tasks may fill 2.0 GiB").says("50 (RAMJOB_GPU_SHARE)");
}

#[test]
#[ignore = "needs tests/run"]
fn a_framework_that_takes_memory_in_advance_is_named_with_its_switch() {
    let project = with_a_gpu();
    let load = "import ctypes, job; ctypes.CDLL('./jax_plugins/plugin.so'); job.allocate(7500, 'jax')";
    let command = format!("ramjob exec --gpu -- python3 -c \"{load}\"");
    project.sh("mkdir jax_plugins; cp nvml/libcuda.so.1 jax_plugins/plugin.so").ok();
    project.sh(&format!("XLA_PYTHON_CLIENT_PREALLOCATE=false {command}")).ok().never_says("JAX");
    project.sh("ramjob exec --gpu -- job 7500 torch").ok().never_says("in advance");
    project
        .sh(&format!("XLA_PYTHON_CLIENT_PREALLOCATE=true {command}"))
        .ok()
        .says("set XLA_PYTHON_CLIENT_PREALLOCATE=false");
}

#[test]
#[ignore = "needs tests/run"]
fn jobs_survive_the_death_of_the_broker_and_of_its_reader() {
    let project = with_a_gpu();
    let script = "seq 3 | xargs -P3 -I{} ramjob exec --gpu --retry -- job 4000 {} '[ -e over ]' &
        until [ $(grep -c ^took nvml/journal) = 2 ]; do sleep 0.02; done
        reader() { grep -ls $PWD/nvml/libnvidia-ml /proc/[0-9]*/maps | cut -d/ -f3 | grep .; }
        first=$(reader); kill -9 $first
        until second=$(reader) && [ $second != $first ]; do sleep 0.02; done
        kill -9 $(ps -o ppid= $second)
        until third=$(reader) && [ \"$third\" != $second ]; do sleep 0.02; done
        touch over; wait $!; ls 1.done 2.done 3.done";
    gated(&project, script).ok();
}

#[test]
fn output_that_is_only_read_on_the_way_comes_at_once_and_ends_with_its_reader() {
    let project = with_a_gpu();
    project.sh("ramjob exec --gpu -- sh -c 'echo a; until [ -s seen ]; do sleep 0.02; done' > seen").ok();
    assert_eq!(project.sh("ramjob exec --gpu -- yes | head -n 1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
}
