//! Containing, sampling and feeding real processes, with plain POSIX only.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use super::input::ReplayedInput;
use super::{ResumeTimer, TreeSampler};
use crate::bytes::Bytes;
use crate::control::{Control, EndRequest};
use crate::identity::{Process, ProcessId};
use crate::unix::contain::{self, Container, ForegroundChild};

/// Set in a copy of the test program that plays a shim for one test.
const IS_SHIM: &str = "PLAYS_A_SHIM";
/// A script that prints the ids of an orphan, a child, a child in another group, and itself. None of these exits by
/// itself. They ignore SIGHUP, which the kernel sends to a stopped group that has lost its parent.
const TREE: &str = r#"
    trap '' HUP
    (sleep 60 & echo $!)
    sleep 60 & echo $!
    perl -e '$| = 1; setpgrp; print "$$\n"; sleep 60' | { read id; echo $id $$; }
"#;

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(20), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

fn are_stopped(processes: &[Process]) -> Vec<bool> {
    let state =
        |process: &Process| Command::new("ps").args(["-o", "stat=", "-p", &process.pid.to_string()]).output();
    processes.iter().map(|process| state(process).unwrap().stdout.trim_ascii().starts_with(b"T")).collect()
}

fn are_gone(processes: &[Process]) -> bool {
    !processes.iter().any(|process| process.is_alive())
}

/// The first `count` processes whose ids are in `output`.
fn named_in(output: impl Read, count: usize) -> Vec<Process> {
    let lines = BufReader::new(output).lines().map(Result::unwrap);
    let ids = lines.flat_map(|line| line.split(' ').flat_map(str::parse).collect::<Vec<ProcessId>>());
    let processes: Vec<_> = ids.take(count).map(|pid| pid.info().unwrap().process).collect();
    assert_eq!(processes.len(), count);
    processes
}

fn contained(script: &str, count: usize) -> (Container, Vec<Process>) {
    let (reader, writer) = io::pipe().unwrap();
    let container = Container::spawn_in_own_group(shell(script).stdout(writer)).unwrap();
    (container, named_in(reader, count))
}

/// Runs `part` in a process of its own, which is a copy of this one that runs only the calling test.
fn as_a_shim(part: impl FnOnce()) -> Child {
    if env::var_os(IS_SHIM).is_some() {
        part();
        process::exit(0);
    }
    let mut shim = Command::new(env::current_exe().unwrap());
    shim.args(["--exact", thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
        .env(IS_SHIM, "1");
    shim.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn wait_to_be_killed() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
#[ignore = "needs tests/run"]
fn a_whole_tree_is_paused_resumed_and_killed() {
    let (mut container, tree) = contained(TREE, 4);
    container.control(Control::Pause);
    wait_until("all are paused", || are_stopped(&tree) == [true; 4]);
    container.pause_steps(&[tree[0].pid.0 as u32]);
    container.control(Control::Resume);
    wait_until("only the orphan is still paused", || are_stopped(&tree) == [true, false, false, false]);

    container.control(Control::Kill);
    wait_until("it has ended", || container.collect());
    assert!(crate::exit::is_kill(container.finished().unwrap().status));
    // Each process dies of SIGKILL when it next runs, which for the others may be after the first has been reaped.
    wait_until("all are gone", || are_gone(&tree));
}

#[test]
#[ignore = "needs tests/run"]
fn a_killed_shim_takes_its_paused_compiler_with_it() {
    let mut shim = as_a_shim(|| {
        let (mut container, tree) = contained(TREE, 4);
        container.control(Control::Pause);
        tree.iter().for_each(|process| eprintln!("{}", process.pid));
        wait_to_be_killed();
    });
    let tree = named_in(shim.stderr.take().unwrap(), 4);
    wait_until("all are paused", || are_stopped(&tree) == [true; 4]);
    shim.kill().and_then(|()| shim.wait()).unwrap();
    wait_until("all are gone", || are_gone(&tree));
}

#[test]
fn what_a_failed_command_leaves_running_is_killed_only_on_request() {
    for is_killed in [false, true] {
        let (mut container, left) = contained("sleep 60 & echo $!; exit 1", 1);
        wait_until("it has ended", || container.collect());
        assert!(container.has_survivors());
        if is_killed {
            container.kill_survivors();
        }
        // A watcher that had not been called off would kill the process within this time.
        thread::sleep(Duration::from_millis(100));
        assert_eq!(left[0].control(Control::Kill), !is_killed);
    }
}

#[test]
fn a_killed_shim_asks_its_build_tool_to_end() {
    let mut shim = as_a_shim(|| {
        let _tool = ForegroundChild::spawn(&mut shell("echo $$ >&2; exec sleep 60")).unwrap();
        wait_to_be_killed();
    });
    let tool = named_in(shim.stderr.take().unwrap(), 1);
    shim.kill().and_then(|()| shim.wait()).unwrap();
    wait_until("the tool is gone", || are_gone(&tool));
}

#[test]
fn the_orphans_of_an_interrupted_build_are_ended() {
    let mut shim = as_a_shim(|| {
        contain::inherit_orphans();
        let tool = ForegroundChild::spawn(&mut shell("sleep 60 & echo $! >&2; wait")).unwrap();
        io::stdin().read_line(&mut String::new()).unwrap();
        tool.control(Control::End(EndRequest::Terminate));
        wait_until("the tool has ended", || tool.try_wait().is_some());
        contain::end_descendants(Duration::from_secs(5), |_| true);
    });
    let orphan = named_in(shim.stderr.take().unwrap(), 1);
    assert!(shim.wait().unwrap().success());
    assert!(are_gone(&orphan));
}

#[test]
fn a_process_that_is_paused_from_outside_is_resumed() {
    let mut shim = as_a_shim(|| {
        ResumeTimer::new().unwrap().set(Duration::from_millis(50));
        Process::current().control(Control::Pause);
    });
    wait_until("it has gone on", || shim.try_wait().unwrap().is_some());
    assert!(shim.wait().unwrap().success());
}

#[test]
#[ignore = "needs tests/run"]
fn a_tree_is_sampled_with_its_leaves() {
    let script = r#"perl -e '$| = 1; $a = "x"; $a x= 32 << 20; print "$$\n"; sleep 60' sm_80; exit"#;
    let (mut container, step) = contained(script, 1);
    let label_of = |words: &[std::ffi::OsString]| Some(words.last()?.to_str()?.to_owned());
    let mut sampler = TreeSampler::new(step[0].pid.info().unwrap().parent, true, label_of);
    let mut leaves = Vec::new();
    let total = sampler.sample(
        |_| false,
        |leaf| leaves.push((format!("{} {}", leaf.name, leaf.label.unwrap()), leaf.memory)),
    );

    let [(leaf, memory)] = &leaves[..] else { panic!("{leaves:?}") };
    assert_eq!(leaf, "perl sm_80");
    assert!(Bytes::mib(32) < *memory && *memory < total && total < Bytes::mib(48), "{memory} of {total}");
    assert_eq!((sampler.processes().count(), sampler.threads(step[0].pid.0 as u32)), (2, 1));
    container.control(Control::Kill);
    wait_until("it has ended", || container.collect());
    assert_eq!(sampler.sample(|_| false, |_| {}), Bytes::ZERO);
}

#[test]
fn a_second_run_reads_a_pipe_from_its_start() {
    let mut shim = as_a_shim(|| {
        let mut input = ReplayedInput::new().unwrap();
        for script in ["head -c 3", "cat"] {
            let mut run = shell(script);
            input.attach(&mut run).unwrap();
            assert!(run.stdout(io::stderr()).status().unwrap().success());
        }
    });
    let (text, mut input) = ("0123456789".repeat(20_000), shim.stdin.take().unwrap());
    let expected = format!("012{text}");
    thread::spawn(move || input.write_all(text.as_bytes()));
    assert!(shim.wait_with_output().unwrap().stderr == expected.as_bytes());
}
