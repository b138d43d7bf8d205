//! The end of a build, where short tasks lend their cores to long ones.

use jobserver_broker::model::{Route, Unit};
use jobserver_broker::simulation::{SimulatedTask, floor};

use crate::compiles::{build, cpp, cuda, known, machine, ms, phase, record, via};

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
