//! Several builds, each under limits of its own and one that they share.

use jobserver_broker::model::{Binding, Bytes, Capacity, GroupId, Killer, Outcome, Scope, TaskId, Threads};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};
use jobserver_broker::simulation::SimulatedTask;

use crate::compiles::{cpp, cuda, known, ms, phase, record, request, sample, scopes, with_threads};

fn flat(mib: u64) -> SimulatedTask {
    known(SimulatedTask::new(record("flat.cpp", "gcc 12.2.0", vec![phase("cc1plus", 10_000, &[mib])])))
}

/// Queues four jobs for each of two builds, and counts those that start in each.
fn widths(mib: u64, limits: &[Scope]) -> ([usize; 2], Vec<Binding>) {
    let mut scheduler = Scheduler::default();
    (0..8).for_each(|n| scheduler.submit(ms(0), TaskId(n), request(1 + n % 2, flat(mib))));
    let decision = scheduler.decide(ms(50), limits);
    let of = |parity| {
        decision
            .actions
            .iter()
            .filter(|action| matches!(action, Action::Start { task: job, .. } if job.0 % 2 == parity))
            .count()
    };
    ([of(0), of(1)], decision.bindings.iter().map(|(_, binding)| *binding).collect())
}

#[test]
fn a_task_obeys_every_scope_that_its_build_is_in() {
    use Binding::{Cores, Dependencies, Memory};
    let machine = scopes(&[1, 2], 16_000, 16);
    assert_eq!(
        widths(1000, &[machine.clone(), scopes(&[1], 2500, 16)].concat()),
        ([2, 4], vec![Memory, Dependencies])
    );
    assert_eq!(
        widths(1000, &[machine.clone(), scopes(&[2], 16_000, 3)].concat()),
        ([4, 3], vec![Dependencies, Cores])
    );
    assert_eq!(widths(1000, &scopes(&[1, 2], 4500, 16)), ([2, 2], vec![Memory, Memory]));
    assert_eq!(widths(1000, &[machine, scopes(&[1], 500, 16)].concat()).0, [1, 4], "one job always runs");
}

#[test]
fn a_scope_may_limit_only_one_resource() {
    let limited = |capacity| {
        let own = Scope { groups: vec![GroupId(1)], capacity };
        widths(1000, &[scopes(&[1, 2], 16_000, 16), vec![own]].concat()).0
    };
    assert_eq!(limited(Capacity::Cores(3)), [3, 4]);
    assert_eq!(limited(Capacity::Memory(Bytes::mib(2500))), [2, 4]);
}

#[test]
fn each_change_is_explained_once_with_its_reason() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1500, 4));
    (1..=2).for_each(|n| scheduler.submit(ms(0), TaskId(n), request(1, flat(1000))));
    let mut explained = |time| {
        scheduler.decide(ms(time), &limits);
        scheduler.explain().iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let [first, second] = &explained(500)[..] else { panic!("each task has a state") };
    assert!(first.starts_with("runs: ") && first.ends_with("its history peaked at 1000 MiB"), "{first}");
    assert!(second.starts_with("waits: its forecast does not fit"), "{second}");
    assert_eq!(explained(510), [""; 0]);
}

#[test]
fn a_scope_that_shrinks_kills_the_task_that_loses_least_and_never_the_last() {
    let mut scheduler = Scheduler::default();
    for (job, time) in [(1, 0), (2, 5000)] {
        scheduler.submit(ms(time), TaskId(job), request(1, flat(1000)));
        scheduler.decide(ms(time + 50), &scopes(&[1], 8000, 4));
        scheduler.observe(ms(time + 100), Observation::Memory(TaskId(job), &sample(9, "cc1plus", 1000)));
    }
    let tight = scopes(&[1], 500, 4);
    assert!(scheduler.decide(ms(5100), &tight).actions.contains(&Action::Kill(TaskId(2))));
    assert!(scheduler.requeue(ms(5110), TaskId(2), Killer::Ramjob));
    let later = scheduler.decide(ms(5110), &tight).actions;
    assert!(later.iter().all(|action| *action == Action::Resume(TaskId(1))), "{later:?}");
}

#[test]
fn a_task_that_the_kernel_keeps_killing_ends_up_alone_and_on_one_thread() {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 64_000, 8));
    scheduler.submit(
        ms(0),
        TaskId(1),
        request(1, with_threads(Threads::Exactly(2), cuda("a.cu", &["sm_80", "sm_90"], 100))),
    );
    scheduler.submit(ms(0), TaskId(2), request(1, cpp("b.cpp", 1000, 100)));
    assert_eq!(scheduler.decide(ms(100), &limits).actions.len(), 2);

    assert!(scheduler.requeue(ms(200), TaskId(1), Killer::Kernel));
    assert!(matches!(
        scheduler.decide(ms(200), &limits).actions[..],
        [Action::Start { task: TaskId(1), .. }]
    ));
    assert!(scheduler.requeue(ms(300), TaskId(1), Killer::Kernel));
    scheduler.submit(ms(300), TaskId(3), request(1, cpp("c.cpp", 1000, 100)));
    assert_eq!(scheduler.decide(ms(300), &limits).actions, []);

    scheduler.finish(ms(400), TaskId(2), Outcome::Succeeded, Bytes::ZERO);
    assert_eq!(scheduler.decide(ms(400), &limits).actions, [Action::Start { task: TaskId(1), threads: 1 }]);
    assert_eq!(scheduler.decide(ms(450), &limits).actions, []);
    assert!(!scheduler.requeue(ms(500), TaskId(1), Killer::Kernel));
}

#[test]
fn a_scope_that_dips_while_a_process_exits_pauses_nothing() {
    let mut scheduler = Scheduler::default();
    scheduler.submit(
        ms(0),
        TaskId(1),
        request(
            1,
            known(SimulatedTask::new(record("big.cpp", "gcc 12.2.0", vec![phase("cc1plus", 3000, &[4000])]))),
        ),
    );
    (2..4)
        .for_each(|n| scheduler.submit(ms(0), TaskId(n), request(1, known(cpp("rising.cpp", 10_000, 2600)))));
    let starts = [50, 55].map(|time| scheduler.decide(ms(time), &scopes(&[1], 8000, 4)).actions.len());
    assert_eq!(starts.iter().sum::<usize>(), 3);
    for look in 6..=310 {
        // The kernel takes a tenth of a second to get the exiting process's memory back.
        let lingering = if look > 300 { 4000 - 400 * (look - 301) } else { 0 };
        scheduler.observe(
            ms(10 * look),
            Observation::Memory(TaskId(1), &sample(9, "cc1plus", if look > 300 { 0 } else { 4000 })),
        );
        (2..4).for_each(|n| {
            scheduler
                .observe(ms(10 * look), Observation::Memory(TaskId(n), &sample(9, "cc1plus", 26 * look / 10)))
        });
        if look == 301 {
            scheduler.finish(ms(10 * look), TaskId(1), Outcome::Succeeded, Bytes::ZERO);
        }
        let decision = scheduler.decide(ms(10 * look), &scopes(&[1], 8000 - lingering, 4));
        assert!(look <= 300 || decision.actions.is_empty(), "{decision:?} at {look}");
    }
}

#[test]
fn memory_that_tasks_give_back_does_not_hide_what_other_programs_take() {
    let mut scheduler = Scheduler::default();
    scheduler.submit(ms(0), TaskId(1), request(1, flat(4000)));
    let mut budget = scheduler.decide(ms(0), &scopes(&[1], 8000, 4)).budgets[0];
    for look in 1..=100 {
        scheduler.observe(
            ms(10 * look),
            Observation::Memory(TaskId(1), &sample(9, "cc1plus", 4000 - look % 10 * 300)),
        );
        budget =
            scheduler.decide(ms(10 * look), &scopes(&[1], if look < 10 { 8000 } else { 7000 }, 4)).budgets[0];
    }
    assert!(budget < Bytes::mib(6700), "{budget}");
}
