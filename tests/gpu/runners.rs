//! Under `ramjob run --gpu`, whatever opens the GPU is a task, whoever has started it.

use harness::{Outcome, Project};

use crate::{GPU, Journal, OTHER_GPU, gated, with_a_c_job, with_a_gpu, with_gpus};

/// Shell functions for two jobs that run together. `late` then grows, and does not fit beside `early`.
const PAIR: &str = "early() { ./cjob early 100 'took late' 6000 short >/dev/null 2>&1; }
    late() { ./cjob late 100 \"took early $GPU 6100\" 6000 1; }";

/// Runs `script` beside `early`, with `input` for the whole run. Returns how often `late` has started.
fn run_pair(project: Project, script: &str, input: &str) -> (Outcome, usize) {
    let project = with_a_c_job(project);
    project.write("pair", format!("{PAIR}\nearly &\n{script}\nwait"));
    let run = gated(&project, &format!("mkfifo idle; GPU={GPU} ramjob run --gpu -- bash pair {input}"));
    (run, Journal::take(&project).count("start late"))
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_is_retried_unknown_to_its_parent_and_shows_one_output() {
    let once = "late says hello\nlate has 100\nlate has 6000\n";
    for script in ["late 2>&1 | cat", "JOB_ABORTS=1 late 2>&1", "late >log 2>&1; cat log"] {
        let (run, starts) = run_pair(with_a_gpu(), script, "");
        assert_eq!((run.ok().says("1 ran out").stdout.as_str(), starts), (once, 2), "{script}\n{run}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn no_line_of_a_discarded_attempts_report_is_shown() {
    let start = "import os, job, unittest; os.open('/dev/nvidiactl', 0); job.note('start late'); job.note('took late')
job.hold('grep -q \"^took early.*6000\" nvml/journal')\n";
    let plain = "job.allocate(6000, 'late'); print('OK')";
    let in_a_test =
        "class Case(unittest.TestCase):\n def test(self): job.allocate(6000, 'late')\nunittest.main()";
    for rest in [plain, in_a_test] {
        let project = with_a_gpu();
        project.write("late.py", format!("{start}{rest}"));
        let (run, starts) = run_pair(project, "python3 late.py 2>&1 | cat", "");
        assert_eq!(starts, 2, "{run}");
        run.says("OK").never_says("Traceback").never_says("late.py\", line").never_says("ERROR");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_a_job_alone_writes_stays_a_file_and_is_emptied_for_the_retry() {
    let project = with_a_gpu();
    let job = "import os, job; os.open('/dev/nvidiactl', 0); os.write(1, b'?%d' % len(os.read(0, 99)))
job.note('start late'); job.note('took late'); job.hold('grep -q \"^took early.*6000\" nvml/journal')
job.allocate(6000, 'late'); os.lseek(1, 0, 0); os.write(1, b'!')";
    project.write("late.py", job).write("input", "four");
    let (run, starts) = run_pair(project, "python3 late.py <input >result; cat result", "");
    assert_eq!((run.stdout.as_str(), starts), ("!4", 2), "{run}");
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_that_may_have_read_a_pipe_runs_once_and_one_with_an_unread_pipe_is_retried() {
    let (run, starts) = run_pair(with_a_gpu(), "echo input | late; echo status $?", "");
    assert_eq!((run.ok().says("status 1").count("cudaErrorMemoryAllocation"), starts), (1, 1), "{run}");
    let (run, starts) = run_pair(with_a_gpu(), "late", "<>idle");
    assert_eq!(starts, 2, "{run}");
}

#[test]
#[ignore = "needs tests/run"]
fn the_jobs_of_a_script_are_tasks_each_and_its_compiles_are_scheduled() {
    let project = with_a_c_job(with_a_gpu());
    project.write("a.c", "int a;").script("all", "gcc -c a.c; seq 4 | xargs -P4 -I{} ./cjob {} 4000 300");
    gated(&project, "ramjob run --gpu --report-json report -- ./all").ok().says("GPU 0 (Stand-in): 4 tasks");
    assert_eq!((Journal::take(&project).count("took"), &project.json("report")["compiles"]), (4, &1.into()));
}

#[test]
#[ignore = "needs tests/run"]
fn a_parent_on_the_gpu_does_not_keep_its_child_waiting_and_is_not_run_again_for_its_error() {
    let project = with_a_c_job(with_a_gpu());
    let parent = "import job, os, subprocess
job.note('start parent'); os.dup2(os.open('/dev/nvidiactl', 0), 99); job.allocate(6500, 'parent')
subprocess.check_call(['./cjob', 'small', '3000', '1']); exit(subprocess.call(['./cjob', 'large', '11000', '1']))";
    gated(project.write("parent.py", parent), "timeout 50 ramjob run --gpu -- python3 parent.py").exits(1);
    let journal = Journal::take(&project);
    assert_eq!((journal.count("start parent"), journal.fullest()), (1, 9500));
}

#[test]
#[ignore = "needs tests/run"]
fn a_static_program_is_found_and_paused_at_the_device() {
    let project = with_a_gpu();
    project.sh("gcc -static $PYTHONPATH/job.c -o cjob").ok();
    let script = "ramjob run --gpu -- ./cjob a 100 over &
        until grep -qs '\"started\"' $RAMJOB_STATE_DIR/logs/*; do sleep 0.05; done; echo over >>nvml/journal; wait $!";
    gated(&project, script).ok().says("GPU 0 (Stand-in): 1 task");
}

#[test]
#[ignore = "needs tests/run"]
fn commands_are_spread_over_the_gpus() {
    let project = with_gpus(&format!("{GPU} 10000 Stand-in\n{OTHER_GPU} 10000 Stand-in"));
    gated(&project, "seq 2 | JOB_RIVALS=2 ramjob run --gpu -- xargs -P2 -I{} job 6000 {}").ok();
    let journal = Journal::take(&project);
    assert_eq!((journal.count("short"), journal.0.matches(OTHER_GPU).count()), (0, 1), "{}", journal.0);
}

#[test]
fn a_command_that_opens_no_gpu_cannot_tell() {
    let project = with_a_gpu();
    let script = "sh -c 'echo $$ $PPID' >ids & wait; [ \"$(cat ids)\" = \"$! $$\" ] && echo same ids
        sh -c 'kill -ABRT $$' 2>/dev/null; echo $?; sh -c 'echo out of memory >>ran; cat ran; exit 3'; echo $?; rm ran
        readlink /proc/self/fd/1 >target; cat target; ls /proc/self/fd; env | grep -c 'LD_PRELOAD\\|VISIBLE'; true";
    project.write("look", script);
    assert_eq!(
        project.sh("ramjob run --gpu -- sh look").ok().stdout,
        project.sh("sh look").says("same ids").stdout
    );
}
