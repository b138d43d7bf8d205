//! Jobs that count as running, but make no progress.

use std::time::Duration;

use jobserver_broker::model::{
    Bytes, Idleness, Killer, Millis, Outcome, Route, TaskId, TaskRequest, TaskTraits, Unit,
};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};
use jobserver_broker::tuning::stall::{
    FIRST_CORE_WAIT, FIRST_TURN, LEVEL_STRETCH, LONG_SPIN, LONG_STALL, LONGEST_SLEEP, REST, SHORT_STALL,
};

use crate::compiles::{cpp, known, ms, request, sample, scopes, via};

/// Starts a job whose history peaks at `mib`, and queues a like one. Returns `true` if the second starts once
/// the first has shown `idleness`.
fn lets_go(mib: u64, cores: u32, idleness: Idleness) -> bool {
    let (mut scheduler, first, second) = (Scheduler::default(), TaskId(1), TaskId(2));
    let limits = scopes(&[1], 1000, cores);
    scheduler.submit(ms(0), first, request(1, known(cpp("a.cpp", 100, mib))));
    assert_eq!(scheduler.decide(ms(1000), &limits).actions, [Action::Start { task: first, threads: 1 }]);
    scheduler.submit(ms(1000), second, request(1, known(cpp("b.cpp", 100, mib))));
    // The first job has outgrown its history, and so is not expected to end.
    scheduler.observe(ms(1100), Observation::Memory(first, &sample(7, "cc1plus", mib * 3 / 2)));
    let now = ms(1100) + idleness.time.max(idleness.steady);
    scheduler.observe(now, Observation::Memory(first, &sample(7, "cc1plus", mib * 3 / 2)));
    scheduler.observe(now, Observation::Idleness(first, idleness));
    scheduler.decide(now, &limits).actions.contains(&Action::Start { task: second, threads: 1 })
}

fn still(time: Duration) -> Idleness {
    Idleness { time, still: time, ..Idleness::default() }
}

fn polling(time: Duration) -> Idleness {
    Idleness { time, ..Idleness::default() }
}

fn spinning(steady: Duration) -> Idleness {
    Idleness { steady, since_peak: steady, ..Idleness::default() }
}

#[test]
fn a_spinning_job_gives_up_its_core_and_only_much_later_the_memory_that_another_is_known_to_need() {
    assert!(!lets_go(10, 1, spinning(FIRST_TURN)));
    assert!(lets_go(10, 1, spinning(FIRST_CORE_WAIT)));
    assert!(!lets_go(500, 2, spinning(FIRST_CORE_WAIT)));
    assert!(lets_go(500, 2, spinning(LONG_SPIN)));
}

#[test]
fn a_job_with_a_time_limit_of_its_own_waits_for_no_core() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 1));
    let mut starts = |id, traits| {
        let request = TaskRequest { traits, ..request(1, cpp(&format!("{id}.cpp"), 100, 10)) };
        scheduler.submit(ms(1000 * id), TaskId(id), request);
        scheduler.decide(ms(1000 * id + 500), &limits).actions
            == [Action::Start { task: TaskId(id), threads: 1 }]
    };
    let timed = TaskTraits { is_timed: true, time_limit: Some(Millis(10_000)), ..TaskTraits::default() };
    assert_eq!(
        [starts(1, TaskTraits::default()), starts(2, TaskTraits::default()), starts(3, timed)],
        [true, false, true]
    );
}

#[test]
fn a_guess_holds_no_job_back_once_nothing_else_advances() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 4));
    let [example, server, guessed] = [1, 2, 3].map(TaskId);
    scheduler.join(ms(0), example, request(1, cpp("kernel_a.cpp", 100, 600)));
    (1..=6).for_each(|step| {
        scheduler.observe(ms(100 * step), Observation::Memory(example, &sample(7, "cc1plus", 100 * step)))
    });
    scheduler.finish(ms(700), example, Outcome::Succeeded, Bytes::ZERO);
    scheduler.join(ms(700), server, request(1, via(Route::Adopted, cpp("server.cpp", 100, 600))));
    (8..40).for_each(|step| {
        scheduler.observe(ms(100 * step), Observation::Memory(server, &sample(8, "server", 900)))
    });
    scheduler.submit(ms(4000), guessed, request(1, cpp("kernel_b.cpp", 100, 10)));
    assert_eq!(scheduler.decide(ms(5000), &limits).actions, []);

    scheduler.observe(ms(5000), Observation::Idleness(server, still(REST)));
    assert_eq!(scheduler.decide(ms(5100), &limits).actions, [Action::Start { task: guessed, threads: 1 }]);
}

#[test]
fn a_guess_pauses_a_command_only_until_the_one_ahead_has_levelled_off() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 4));
    let [ahead, behind] = [1, 2].map(TaskId);
    for (id, name) in [(ahead, "server"), (behind, "test")] {
        let mut command = request(1, via(Route::Adopted, cpp("a.cpp", 100, 300)));
        command.unit = Unit::command(name.into(), String::new());
        scheduler.join(ms(0), id, command);
    }
    for step in 1..=20 {
        scheduler.observe(ms(10 * step), Observation::Memory(ahead, &sample(1, "server", 15 * step)));
        scheduler.observe(ms(10 * step), Observation::Memory(behind, &sample(2, "test", 10 * step)));
    }
    assert_eq!(scheduler.decide(ms(200), &limits).actions, [Action::Pause(behind)]);

    let now = ms(200) + LEVEL_STRETCH;
    scheduler.observe(now, Observation::Memory(ahead, &sample(1, "server", 300)));
    scheduler.observe(now, Observation::Idleness(ahead, spinning(LEVEL_STRETCH)));
    assert_eq!(scheduler.decide(now, &limits).actions, [Action::Resume(behind)]);
}

#[test]
fn workers_that_wait_for_each_other_and_do_not_fit_are_waited_for_only_once() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 4));
    let worker = || request(1, via(Route::Adopted, known(cpp("worker.cpp", 1000, 900))));
    let mut now = ms(0);
    // Joins the worker `paused` beside one that idles. Returns how long `idler` had idled when `paused` was
    // resumed.
    let mut wait_beside = |scheduler: &mut Scheduler, idler: TaskId, paused: TaskId| {
        scheduler.join(now, paused, worker());
        let mut is_let_go = |&seconds: &u64| {
            now += ms(1000);
            scheduler.observe(now, Observation::Memory(idler, &sample(1, "cc1plus", 900)));
            scheduler.observe(now, Observation::Memory(paused, &sample(2, "cc1plus", 80)));
            scheduler.observe(now, Observation::Idleness(idler, still(ms(1000 * seconds))));
            scheduler.decide(now, &limits).actions.contains(&Action::Resume(paused))
        };
        let waited = (0..60).find(|seconds| is_let_go(seconds)).map(Duration::from_secs);
        scheduler.finish(now, idler, Outcome::OutOfMemory, Bytes::ZERO);
        waited
    };
    scheduler.join(ms(0), TaskId(1), worker());
    assert_eq!(wait_beside(&mut scheduler, TaskId(1), TaskId(2)), Some(LONGEST_SLEEP));
    assert_eq!(wait_beside(&mut scheduler, TaskId(2), TaskId(3)), Some(SHORT_STALL));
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

#[test]
fn a_later_stage_of_a_pipeline_counts_against_no_core_in_its_retry_either() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 1));
    let (stage, other) = (TaskId(1), TaskId(2));
    let traits = TaskTraits { is_later_stage: true, ..TaskTraits::default() };
    scheduler.submit(ms(0), stage, TaskRequest { traits, ..request(1, cpp("a.cpp", 100, 10)) });
    assert_eq!(scheduler.decide(ms(500), &limits).actions, [Action::Start { task: stage, threads: 1 }]);
    assert!(scheduler.requeue(ms(600), stage, Killer::Ramjob));
    assert_eq!(scheduler.decide(ms(700), &limits).actions, [Action::Start { task: stage, threads: 1 }]);
    assert_eq!(scheduler.cores_used_by(stage), 0);
    scheduler.submit(ms(800), other, request(1, cpp("b.cpp", 100, 10)));
    assert_eq!(scheduler.decide(ms(1300), &limits).actions, [Action::Start { task: other, threads: 1 }]);
}
