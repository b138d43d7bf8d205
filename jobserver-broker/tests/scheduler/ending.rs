//! The end of a build, where short tasks lend their cores to long ones.

use jobserver_broker::model::{Bytes, Idleness, Outcome, Route, TaskId, Unit};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};
use jobserver_broker::simulation::{SimulatedTask, floor};

use crate::compiles::{build, cpp, cuda, known, machine, ms, phase, record, request, sample, scopes, via};

fn five(task: impl Fn(&str) -> SimulatedTask) -> Vec<SimulatedTask> {
    (0..5).map(|n| known(task(&format!("file{n}")))).collect()
}

#[test]
fn five_equal_files_on_four_cores_take_far_less_than_two_rounds() {
    let run = build(&five(|name| cpp(name, 10_000, 200)), &machine(8192, 4));
    assert!(run.time < ms(13_500), "{:?}", run.time);
    assert_eq!((run.widest, run.retries), (4, 0));
    assert!(run.pauses <= 8, "{}", run.pauses);
}

#[test]
fn a_first_build_ends_evenly_too() {
    let tasks: Vec<_> = (0..9).map(|n| cuda(&format!("src/kernels/fwd_{n}.cu"), &["sm_80"], 1000)).collect();
    let machine = machine(16_384, 4);
    // Three whole rounds would be 1.33 times the floor.
    let over_floor = build(&tasks, &machine).time.div_duration_f64(floor(&tasks, &machine));
    assert!(over_floor < 1.1, "{over_floor}");
}

#[test]
fn no_core_is_lent_where_that_gains_nothing() {
    let tasks = five(|name| cpp(name, 10_000, 200));
    assert_eq!(build(&tasks[..4], &machine(8192, 2)).pauses, 0);
    assert_eq!(build(&tasks, &machine(8192, 1)).pauses, 0);
    assert_eq!(build(&five(|name| cpp(name, 100, 20)), &machine(8192, 4)).pauses, 0);
}

#[test]
fn no_core_is_lent_to_a_task_that_does_not_fit_beside_the_lender() {
    let level =
        |name: &str| SimulatedTask::new(record(name, "gcc 12", vec![phase("cc1plus", 10_000, &[900, 900])]));
    let run = build(&five(level), &machine(4400, 4));
    assert_eq!((run.pauses, run.retries), (0, 0));
}

#[test]
fn commands_and_tasks_that_run_only_once_keep_their_cores() {
    let command = |name: &str| {
        let mut task = cpp(name, 10_000, 200);
        task.actual.unit = Unit::command(name.into(), String::new());
        task
    };
    for tasks in [five(command), five(|name| via(Route::Once, cpp(name, 10_000, 200)))] {
        assert_eq!(build(&tasks, &machine(8192, 4)).pauses, 0);
    }
}

#[test]
fn a_short_queue_is_not_the_end_while_the_build_tool_refills_it() {
    let tasks: Vec<_> =
        (0..80).map(|n| known(cpp(&format!("file{n}"), 2000 + n * 3700 % 9000, 200))).collect();
    let mut machine = machine(8192, 4);
    machine.window = 5;
    let pauses = build(&tasks, &machine).pauses;
    assert!(pauses <= 10, "{pauses}");
}

/// Runs the last three files of a build, of 10 s each, for 6 s on two cores. The task `idler` stands still from 400 ms
/// after its start. Returns the actions, each with its time in milliseconds.
fn actions_with(idler: Option<TaskId>) -> Vec<(u64, Action)> {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 8192, 2));
    for id in 0..4 {
        let task = known(cpp(&format!("file{id}"), if id == 0 { 20_000 } else { 10_000 }, 200));
        scheduler.submit(ms(0), TaskId(id), request(1, task));
    }
    let (mut actions, mut running) = (Vec::new(), Vec::<(TaskId, u64)>::new());
    for now in (0..6000).step_by(100) {
        if now == 500 {
            scheduler.finish(ms(now), TaskId(0), Outcome::Failed, Bytes::ZERO);
            running.retain(|&(id, _)| id != TaskId(0));
        }
        for &(id, since) in &running {
            let memory = sample(id.0 as u32, "cc1plus", 1 + (now - since) / 50);
            scheduler.observe(ms(now), Observation::Memory(id, &memory));
            if Some(id) == idler && now >= since + 400 {
                let still = ms(400);
                let idleness = Idleness { time: still, still, ..Idleness::default() };
                scheduler.observe(ms(now), Observation::Idleness(id, idleness));
            }
        }
        for action in scheduler.decide(ms(now), &limits).actions {
            match action {
                Action::Start { task, .. } => running.push((task, now)),
                Action::Pause(task) => running.retain(|&(id, _)| id != task),
                _ => {}
            }
            actions.push((now, action));
        }
    }
    actions
}

#[test]
fn a_lender_does_not_stay_paused_while_a_task_may_be_waiting_for_its_lock() {
    let undisturbed = actions_with(None);
    let [
        ..,
        (_, Action::Start { task: bystander, .. }),
        (at, Action::Pause(lender)),
        (_, Action::Start { task: borrower, .. }),
    ] = undisturbed[..]
    else {
        panic!("no core was lent: {undisturbed:?}")
    };
    assert_eq!(actions_with(Some(borrower)).last(), Some(&(at + 400, Action::Resume(lender))));
    assert_eq!(actions_with(Some(bystander)), undisturbed[..undisturbed.len() - 2]);
}
