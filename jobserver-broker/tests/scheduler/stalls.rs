//! Jobs that count as running, but make no progress.

use std::time::Duration;

use jobserver_broker::model::{Idleness, TaskId};
use jobserver_broker::scheduling::{Action, Scheduler};
use jobserver_broker::tuning::stall::{LONG_STALL, SHORT_STALL};

use crate::compiles::{cpp, known, ms, request, sample, scopes};

/// One job that has stood at `mib` for a while, and a like one that waits. Returns whether that one starts.
fn lets_go(mib: u64, cores: u32, idleness: Idleness) -> bool {
    let (mut scheduler, first, second) = (Scheduler::default(), TaskId(1), TaskId(2));
    let limits = scopes(&[1], 1000, cores);
    scheduler.submit(ms(0), first, request(1, known(cpp("a.cpp", 100, mib))));
    assert_eq!(scheduler.decide(ms(1000), &limits).actions, [Action::Start { task: first, threads: 1 }]);
    scheduler.submit(ms(1000), second, request(1, known(cpp("b.cpp", 100, mib))));
    // It has outgrown its history, and so is not expected to end.
    scheduler.observe(ms(1100), first, &sample(7, "cc1plus", mib * 3 / 2));
    let now = ms(1100) + idleness.time;
    scheduler.observe(now, first, &sample(7, "cc1plus", mib * 3 / 2));
    scheduler.observe_idleness(first, idleness);
    scheduler.decide(now, &limits).actions.contains(&Action::Start { task: second, threads: 1 })
}

fn still(time: Duration) -> Idleness {
    Idleness { time, still: time, ..Idleness::default() }
}

fn polling(time: Duration) -> Idleness {
    Idleness { time, ..Idleness::default() }
}

#[test]
fn cores_are_waived_after_a_short_stall_unless_a_server_may_be_working() {
    assert!(!lets_go(10, 1, still(SHORT_STALL / 2)));
    assert!(lets_go(10, 1, polling(SHORT_STALL)));
    assert!(!lets_go(10, 1, Idleness { has_connection: true, ..still(SHORT_STALL) }));
    assert!(lets_go(10, 1, Idleness { has_connection: true, ..still(LONG_STALL) }));
}

#[test]
fn memory_is_waived_only_after_a_long_stall() {
    assert!(!lets_go(500, 2, still(LONG_STALL / 2)));
    assert!(lets_go(500, 2, still(LONG_STALL)));
    assert!(!lets_go(500, 2, polling(LONG_STALL * 2)));
    assert!(lets_go(500, 2, polling(LONG_STALL * 5)));
}

#[test]
fn a_job_that_is_alone_waits_for_memory_only_while_another_program_goes_first() {
    let (mut scheduler, job) = (Scheduler::default(), TaskId(1));
    let limits = scopes(&[1], 100, 2);
    scheduler.submit(ms(0), job, request(1, known(cpp("a.cpp", 100, 500))));
    scheduler.set_yielding(true);
    assert_eq!(scheduler.decide(ms(1000), &limits).actions, []);
    scheduler.set_yielding(false);
    assert_eq!(scheduler.decide(ms(1100), &limits).actions, [Action::Start { task: job, threads: 1 }]);
}
