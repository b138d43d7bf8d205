//! `ramjob why`: finding a file's command, leaving no trace, and naming what has been planted in a file.

#![cfg(target_os = "linux")]

mod advice;
mod aside;
mod lookup;
mod planted;
mod room;

use harness::Outcome;

/// The lines under a heading of the answer.
#[track_caller]
fn section<'a>(run: &'a Outcome, heading: &str) -> Vec<&'a str> {
    let lines = run.stdout.lines().skip_while(|line| !line.starts_with(heading));
    let lines: Vec<_> = lines.skip(1).take_while(|line| !line.is_empty()).collect();
    assert!(!lines.is_empty(), "no {heading:?} from {run}");
    lines
}

#[track_caller]
fn assert_first(run: &Outcome, heading: &str, text: &str) {
    assert!(section(run, heading)[0].contains(text), "{text:?} is not first under {heading:?} from {run}");
}

/// The answer on one line, since its sentences are wrapped.
fn unwrapped(run: &Outcome) -> String {
    run.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_tells(run: &Outcome, text: &str) {
    assert!(unwrapped(run).contains(text), "expected {text:?} from {run}");
}
