//! A program that a person is using is paused last of all.

use std::collections::BTreeMap;

use jobserver_broker::model::{Attention, Route, TaskId, TaskRequest, TaskTraits};
use jobserver_broker::scheduling::{Action, Observation, Scheduler};

use crate::compiles::{cpp, known, ms, request, sample, scopes, via};

const OTHER: TaskId = TaskId(1);
const PROGRAM: TaskId = TaskId(2);

const PEAK_MIB: u64 = 700;

/// Two tasks grow towards 700 MiB each in 1000, and the program begins when the other has `lead` MiB. Returns the
/// tasks that are paused, in order, until one of the two has reached its peak.
fn pauses(attention: Attention, other_route: Route, has_history: bool, lead: u64) -> Vec<TaskId> {
    let (mut scheduler, limits) = (Scheduler::default(), scopes(&[1], 1000, 4));
    let task = |name, route| {
        let task = via(route, cpp(name, 10 * PEAK_MIB, PEAK_MIB));
        request(1, if has_history { known(task) } else { task })
    };
    scheduler.join(ms(0), OTHER, task("other", other_route));
    // The memory of each task, and whether it runs.
    let (mut tasks, mut pauses) = (BTreeMap::from([(OTHER, (0, true))]), Vec::new());
    for tick in 1..2 * PEAK_MIB {
        let now = ms(10 * tick);
        if tick == lead {
            let traits = TaskTraits { attention, ..TaskTraits::default() };
            scheduler.join(now, PROGRAM, TaskRequest { traits, ..task("program", Route::Adopted) });
            tasks.insert(PROGRAM, (0, true));
        }
        for (&id, (mib, runs)) in &mut tasks {
            *mib += u64::from(*runs);
            scheduler.observe(now, Observation::Memory(id, &sample(7, "cc1plus", *mib)));
        }
        assert!(tasks.values().map(|(mib, _)| mib).sum::<u64>() <= 1000, "out of memory: {tasks:?}");
        if tasks.values().any(|&(mib, _)| mib == PEAK_MIB) {
            return pauses;
        }
        for action in scheduler.decide(now, &limits).actions {
            tasks.entry(action.task()).and_modify(|(_, runs)| *runs = matches!(action, Action::Resume(_)));
            pauses.extend(matches!(action, Action::Pause(_)).then_some(action.task()));
        }
    }
    panic!("neither task has reached its peak");
}

#[test]
fn a_compile_or_a_generator_is_paused_before_a_program_in_use() {
    for (route, has_history) in [(Route::Shim, true), (Route::Adopted, true), (Route::Adopted, false)] {
        let is_paused = [Attention::Unattended, Attention::Foreground, Attention::Interactive]
            .map(|attention| pauses(attention, route, has_history, 50).contains(&PROGRAM));
        assert_eq!(is_paused, [true, false, false], "{route:?}, history: {has_history}");
    }
}

#[test]
fn it_is_paused_all_the_same_where_two_programs_could_otherwise_never_finish() {
    assert!(pauses(Attention::Interactive, Route::Adopted, true, 450).contains(&PROGRAM));
    assert!(pauses(Attention::Foreground, Route::Adopted, false, 450).contains(&PROGRAM));
}
