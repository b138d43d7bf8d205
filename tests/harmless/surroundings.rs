//! A task has the streams, terminal, signals, temporary files and background jobs that it would have had.

use harness::{project, wait_until};
use nix::sys::signal::Signal;

use crate::until_exists;

const FRONTS: [&str; 3] = ["ramjob exec --", "ramjob exec --retry --", "ramjob"];

/// Has each of [`FRONTS`] run a script called `g++` with this `body`, within the shell code that `around` makes.
fn each_way(body: &str, around: impl Fn(&str) -> String, check: impl Fn(&harness::Outcome)) {
    for front in FRONTS {
        let project = project!();
        project.write("a.cpp", "").script("g++", &format!("[ \"$1\" = -c ] || exit 0\n{body}"));
        check(project.sh(&format!("set -o pipefail; {}", around(&format!("{front} ./g++ -c a.cpp")))).ok());
    }
}

#[test]
fn output_is_passed_on_as_it_comes_even_after_words_that_sound_like_a_kill() {
    let body = format!("printf 'Killed\\nquestion? ' >&2; {}", until_exists("answered"));
    let around = |task: &str| format!("{task} 2>&1 | (head -c 16; touch answered)");
    each_way(&body, around, |run| _ = run.says("question?"));
}

#[test]
fn what_a_task_leaves_running_lives_on_and_is_heard() {
    let body = format!("({}; echo late) & exit 1", until_exists("ended"));
    let around = |task: &str| format!("({task} || touch ended) | cat");
    each_way(&body, around, |run| assert_eq!(run.stdout, "late\n"));
}

#[test]
#[ignore = "needs tests/run"]
fn a_task_can_ask_on_the_terminal() {
    let around = |task: &str| format!("echo typed | script -qec '{task}; exit' /dev/null");
    each_way("read word </dev/tty; echo got $word", around, |run| _ = run.says("got typed"));
}

#[test]
#[ignore = "needs tests/run"]
fn a_command_that_may_be_retried_writes_to_its_own_terminal() {
    let project = project!();
    project.write(
        "ask.py",
        "import os\nprint('is', os.tcgetpgrp(1) == os.getpgrp(), os.ttyname(2) == os.ttyname(0))",
    );
    project.sh("script -qec 'ramjob exec --retry -- python3 ask.py' /dev/null").ok().says("is True True");
}

#[test]
#[ignore = "needs tests/run"]
fn each_attempt_can_seek_in_a_file_of_its_own() {
    let mut project = project!();
    let work = "import os\nis_first = not os.path.exists('killed')\nos.write(1, b'longer' if is_first else b'xxxx')\n\
        if is_first: open('killed', 'w'); os.kill(os.getpid(), 9)\nos.lseek(1, 0, 0)\nos.write(1, b'A')";
    project.env("RAMJOB_JOBS", "2").write("work.py", work);
    project.script("company", &format!("touch here; {}; sleep 0.5", until_exists("killed")));
    let retried = "ramjob exec --retry -- python3 work.py > out";
    project.sh(&format!("ramjob exec -- ./company & {}; {retried}; wait", until_exists("here"))).ok();
    assert_eq!(project.read("out"), "Axxx");
}

#[test]
fn a_reader_sees_the_end_of_an_output_that_is_closed_early() {
    for front in ["ramjob exec --", "ramjob exec --retry --", "ramjob run --"] {
        let task = format!("{front} sh -c 'echo all; exec >&-; {}'", until_exists("heard"));
        project!().sh(&format!("{task} | (cat; touch heard)")).ok().says("all");
    }
}

#[test]
fn a_closed_stream_stays_closed() {
    each_way(
        "[ -e /proc/$$/fd/1 ] || echo closed >&2",
        |task| format!("{task} >&-"),
        |run| _ = run.says("closed"),
    );
}

#[test]
fn a_task_runs_with_few_open_files() {
    for most in [12, 16, 20] {
        let around = |task: &str| format!("ramjob run -- bash -c 'ulimit -n {most}; {task}'");
        each_way("echo worked", around, |run| _ = run.says("worked"));
    }
}

#[test]
fn a_detached_compile_outlives_a_cancelled_build() {
    let mut project = project!();
    project.with_standin().write("a.cpp", until_exists("ended"));
    let run =
        project.start("exec ramjob run -- bash -c 'setsid ramjob g++ -c a.cpp -o a.o & exec sleep 600'");
    wait_until("it compiles", || project.starts("") == 1);
    run.signal(Signal::SIGTERM);
    run.finish().exits(143);
    project.write("ended", "");
    wait_until("it has ended", || project.processes().is_empty());
    assert_eq!(project.read("a.o"), "half whole\n");
}

#[test]
fn ignored_signals_stay_ignored() {
    let around = |task: &str| format!("trap '' PIPE HUP USR1; {task}");
    each_way("for s in PIPE HUP USR1; do kill -$s $$; done; echo alive", around, |run| _ = run.says("alive"));
}

#[test]
fn a_task_outlives_a_reader_that_leaves_early() {
    let body = format!("{}; sleep 0.3; touch made", until_exists("left"));
    let around = |task: &str| format!("{task} 2>&1 | (exec <&-; touch left); ls made");
    each_way(&body, around, |run| _ = run.says("made"));
}

#[test]
fn files_that_a_task_leaves_in_tmpdir_stay_where_it_says() {
    let around = |task: &str| format!("cat $({task} 2>&1) $TMPDIR/tmp.*");
    each_way("file=$(mktemp); echo kept > $file; echo $file >&2", around, |run| {
        assert_eq!(run.stdout, "kept\nkept\n")
    });
}

#[test]
fn wrappers_that_meet_in_tmpdir_share_it() {
    let body = "echo line >> $TMPDIR/log; until [ $(wc -l < $TMPDIR/log) = 2 ]; do sleep 0.02; done";
    let around = |task: &str| format!("{task} & {task}; wait; cat $TMPDIR/log");
    each_way(body, around, |run| assert_eq!(run.stdout, "line\nline\n"));
}

#[test]
#[ignore = "needs tests/run"]
fn long_input_and_output_pass_whole_through_a_small_limit() {
    let run = project!().capped(100, "head -c 150M /dev/zero | ramjob exec --retry -- cat | wc -c");
    assert_eq!((run.ok().stdout.trim(), run.oom_kills()), ("157286400", 0));
}

/// The compile is killed as earlyoom would kill it, while another task keeps it company.
#[test]
fn a_retry_shows_nothing_twice_and_half_a_result_on_stdout_is_not_retried() {
    for (output, status, printed) in [("a.o", 0, "begun\nended\n"), ("-", 137, "begun\n")] {
        let mut project = project!();
        let dies_once =
            format!("[ -e killed ] || {{ {}; touch killed; kill -9 $$; }}", until_exists("heard"));
        project.env("RAMJOB_JOBS", "2").write("a.cpp", "");
        project.script("g++", &format!("[ \"$1\" = -S ] || exit 0; echo begun; {dies_once}; echo ended"));
        project.script("company", &format!("touch here; {}", until_exists("over")));
        let run = project.start(&format!(
            "ramjob exec -- ./company & {}; trap 'touch over; wait' EXIT; ramjob ./g++ -S a.cpp -o {output} > out",
            until_exists("here")
        ));
        wait_until("it has printed", || project.sh("cat out").stdout == "begun\n");
        project.write("heard", "");
        // A task that was killed may have to wait until it is alone.
        wait_until("it has been killed", || project.path("killed").exists());
        project.write("over", "");
        run.finish().exits(status);
        assert_eq!(project.read("out"), printed);
    }
}

#[test]
fn a_signal_that_the_build_handles_ends_nothing() {
    for signal in [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1] {
        let mut project = project!();
        project.with_standin().write("a.cpp", until_exists("sent")).write("b.cpp", "");
        let work = "trap 'echo heard; touch trapped' HUP TERM INT USR1; g++ -c a.cpp && g++ -c b.cpp";
        // The signal takes a moment to be passed on, and the script must not end before that.
        project.script("build", &format!("{work} || exit; {}", until_exists("trapped")));
        let run = project.start("exec ramjob run -- ./build");
        wait_until("it compiles", || project.starts("") == 1);
        run.signal(signal);
        project.write("sent", "");
        run.finish().ok().says("heard").says("2 compiles");
    }
}

#[test]
fn the_logger_of_a_cancelled_build_finishes_its_file() {
    let project = project!();
    let logger = format!("text=$(cat); {}; echo $text > log", until_exists("ended"));
    project.write("build", format!("exec > >({logger}); echo begun; touch ready; exec sleep 600"));
    let run = project.start("exec ramjob run -- bash build");
    wait_until("it runs", || project.path("ready").exists());
    run.signal(Signal::SIGTERM);
    run.finish().exits(143);
    project.write("ended", "");
    wait_until("the logger has ended", || project.processes().is_empty());
    assert_eq!(project.read("log"), "begun\n");
}
