//! Several builds, each under limits of its own and one that they share.

use jobserver_broker::event::{Binding, Killer, Outcome};
use jobserver_broker::quantity::{BuildId, Bytes, JobId};
use jobserver_broker::scheduler::{Action, Room, Scheduler, Threads};
use jobserver_broker::simulator::Task;

use crate::compiles::{cpp, cuda, known, ms, phase, record, request, sample, with_threads};

fn room(builds: &[u64], mib: u64, cores: u32) -> Room {
    Room { builds: builds.iter().copied().map(BuildId).collect(), memory: Bytes::mib(mib), cores }
}

fn flat(mib: u64) -> Task {
    known(Task::new(record("flat.cpp", "gcc 12.2.0", vec![phase("cc1plus", 10_000, &[mib])])))
}

/// Queues four jobs for each of two builds, and counts those that start in each.
fn widths(mib: u64, rooms: &[Room]) -> ([usize; 2], Vec<Binding>) {
    let mut scheduler = Scheduler::default();
    (0..8).for_each(|n| scheduler.submit(ms(0), JobId(n), request(1 + n % 2, flat(mib))));
    let decision = scheduler.decide(ms(50), rooms);
    let of = |parity| {
        decision
            .actions
            .iter()
            .filter(|action| matches!(action, Action::Start { job, .. } if job.0 % 2 == parity))
            .count()
    };
    ([of(0), of(1)], decision.bindings.iter().map(|(_, binding)| *binding).collect())
}

#[test]
fn a_job_obeys_every_room_that_its_build_is_in() {
    use Binding::{Cores, Dependencies, Memory};
    let machine = room(&[1, 2], 16_000, 16);
    assert_eq!(widths(1000, &[machine.clone(), room(&[1], 2500, 16)]), ([2, 4], vec![Memory, Dependencies]));
    assert_eq!(widths(1000, &[machine.clone(), room(&[2], 16_000, 3)]), ([4, 3], vec![Dependencies, Cores]));
    assert_eq!(widths(1000, &[room(&[1, 2], 4500, 16)]), ([2, 2], vec![Memory, Memory]));
    assert_eq!(widths(1000, &[machine, room(&[1], 500, 16)]).0, [1, 4], "one job always runs");
}

#[test]
fn a_room_that_shrinks_kills_the_job_that_loses_least_and_never_the_last() {
    let mut scheduler = Scheduler::default();
    for (job, time) in [(1, 0), (2, 5000)] {
        scheduler.submit(ms(time), JobId(job), request(1, flat(1000)));
        scheduler.decide(ms(time + 50), &[room(&[1], 8000, 4)]);
        scheduler.observe(ms(time + 100), JobId(job), &sample(9, "cc1plus", 1000));
    }
    let tight = [room(&[1], 500, 4)];
    assert!(scheduler.decide(ms(5100), &tight).actions.contains(&Action::Kill(JobId(2))));
    assert!(scheduler.requeue(ms(5110), JobId(2), Killer::Ramjob));
    let later = scheduler.decide(ms(5110), &tight).actions;
    assert!(later.iter().all(|action| *action == Action::Resume(JobId(1))), "{later:?}");
}

#[test]
fn a_job_that_the_kernel_keeps_killing_ends_up_alone_and_on_one_thread() {
    let (mut scheduler, rooms) = (Scheduler::default(), [room(&[1], 64_000, 8)]);
    scheduler.submit(
        ms(0),
        JobId(1),
        request(1, with_threads(Threads::Exactly(2), cuda("a.cu", &["sm_80", "sm_90"], 100))),
    );
    scheduler.submit(ms(0), JobId(2), request(1, cpp("b.cpp", 1000, 100)));
    assert_eq!(scheduler.decide(ms(100), &rooms).actions.len(), 2);

    assert!(scheduler.requeue(ms(200), JobId(1), Killer::Kernel));
    assert!(matches!(scheduler.decide(ms(200), &rooms).actions[..], [Action::Start { job: JobId(1), .. }]));
    assert!(scheduler.requeue(ms(300), JobId(1), Killer::Kernel));
    scheduler.submit(ms(300), JobId(3), request(1, cpp("c.cpp", 1000, 100)));
    assert_eq!(scheduler.decide(ms(300), &rooms).actions, []);

    scheduler.finish(ms(400), JobId(2), Outcome::Succeeded, Bytes::ZERO);
    assert_eq!(scheduler.decide(ms(400), &rooms).actions, [Action::Start { job: JobId(1), threads: 1 }]);
    assert_eq!(scheduler.decide(ms(450), &rooms).actions, []);
    assert!(!scheduler.requeue(ms(500), JobId(1), Killer::Kernel));
}

#[test]
fn a_room_that_dips_while_a_process_exits_pauses_nothing() {
    let mut scheduler = Scheduler::default();
    scheduler.submit(
        ms(0),
        JobId(1),
        request(1, known(Task::new(record("big.cpp", "gcc 12.2.0", vec![phase("cc1plus", 3000, &[4000])])))),
    );
    (2..4)
        .for_each(|n| scheduler.submit(ms(0), JobId(n), request(1, known(cpp("rising.cpp", 10_000, 2600)))));
    let starts = [50, 55].map(|time| scheduler.decide(ms(time), &[room(&[1], 8000, 4)]).actions.len());
    assert_eq!(starts.iter().sum::<usize>(), 3);
    for look in 6..=310 {
        // The kernel takes a tenth of a second to get the exiting process's memory back.
        let lingering = if look > 300 { 4000 - 400 * (look - 301) } else { 0 };
        scheduler.observe(ms(10 * look), JobId(1), &sample(9, "cc1plus", if look > 300 { 0 } else { 4000 }));
        (2..4)
            .for_each(|n| scheduler.observe(ms(10 * look), JobId(n), &sample(9, "cc1plus", 26 * look / 10)));
        if look == 301 {
            scheduler.finish(ms(10 * look), JobId(1), Outcome::Succeeded, Bytes::ZERO);
        }
        let decision = scheduler.decide(ms(10 * look), &[room(&[1], 8000 - lingering, 4)]);
        assert!(look <= 300 || decision.actions.is_empty(), "{decision:?} at {look}");
    }
}

#[test]
fn memory_that_jobs_give_back_does_not_hide_what_other_programs_take() {
    let mut scheduler = Scheduler::default();
    scheduler.submit(ms(0), JobId(1), request(1, flat(4000)));
    let mut budget = scheduler.decide(ms(0), &[room(&[1], 8000, 4)]).budgets[0];
    for look in 1..=100 {
        scheduler.observe(ms(10 * look), JobId(1), &sample(9, "cc1plus", 4000 - look % 10 * 300));
        budget =
            scheduler.decide(ms(10 * look), &[room(&[1], if look < 10 { 8000 } else { 7000 }, 4)]).budgets[0];
    }
    assert!(budget < Bytes::mib(6700), "{budget}");
}
