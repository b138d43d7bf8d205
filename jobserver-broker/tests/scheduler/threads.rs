//! Compiles for several architectures: how many threads they get, and how their lanes are scheduled.

use jobserver_broker::model::{Bytes, Sample, StepSample, TaskId, TaskRequest, Threads};
use jobserver_broker::scheduling::{Action, Observation, Scheduler, StepPause};
use jobserver_broker::simulation::{SimulatedTask, best_fixed_flags, floor};

use crate::compiles::{build, cpp, cuda, known, machine, ms, request, sample, scopes, with_threads};

const ARCHS: [&str; 4] = ["sm_80", "sm_86", "sm_89", "sm_90"];

fn auto(source: &str, peak_mib: u64) -> SimulatedTask {
    with_threads(Threads::UpTo(32), cuda(source, &ARCHS, peak_mib))
}

#[test]
fn one_file_with_memory_to_spare_is_as_fast_as_with_hand_set_threads() {
    let machine = machine(16_384, 8);
    let by_hand = best_fixed_flags(&[auto("one.cu", 900)], &machine).unwrap();
    for task in [auto("one.cu", 900), known(auto("one.cu", 900))] {
        let run = build(&[task], &machine);
        assert_eq!(run.tasks[0].threads, 4);
        assert!(run.time < by_hand.mul_f64(1.01));
    }
}

#[test]
fn architectures_whose_peaks_do_not_fit_together_still_overlap() {
    let machine = machine(8192, 4);
    let by_hand = best_fixed_flags(&[auto("one.cu", 5000)], &machine).unwrap();
    for task in [auto("one.cu", 5000), known(auto("one.cu", 5000))] {
        assert!(build(&[task], &machine).time < by_hand.mul_f64(0.67));
    }
}

#[test]
fn a_file_that_needs_all_of_the_memory_loses_only_steps() {
    let (tasks, machine) = ([auto("one.cu", 8150)], machine(8192, 4));
    let run = build(&tasks, &machine);
    assert!(run.retries > 0 && run.tasks[0].threads == 4);
    assert!(run.time < best_fixed_flags(&tasks, &machine).unwrap());
}

#[test]
fn a_file_that_needs_all_of_the_memory_ends_on_one_thread_if_its_steps_have_no_shims() {
    let mut task = auto("one.cu", 8150);
    task.actual.recording.phases.iter_mut().for_each(|phase| phase.tool.insert_str(0, "other-"));
    let run = build(&[task], &machine(8192, 4));
    assert_eq!((run.retries, run.tasks[0].threads), (1, 1));
}

#[test]
fn the_last_files_get_every_core() {
    let machine = machine(65_536, 4);
    let tasks: Vec<_> = (0..5).map(|n| auto(&format!("{n}.cu"), 500)).collect();
    let run = build(&tasks, &machine);
    assert_eq!(run.widest, 4);
    assert!(run.time < floor(&tasks, &machine).mul_f64(1.1));
}

#[test]
fn history_is_the_same_at_any_thread_count() {
    let taught = |threads, cores| {
        let task = with_threads(Threads::Exactly(threads), auto("one.cu", 1200));
        build(&[task], &machine(16_384, cores)).tasks.remove(0).taught.unwrap().phases
    };
    let alone = taught(1, 8);
    for together in [taught(4, 8), taught(4, 1), taught(2, 2), taught(3, 2)] {
        assert_eq!((alone.len(), together.len()), (10, 10));
        for (alone, together) in alone.iter().zip(&together) {
            assert_eq!((&alone.tool, &alone.arch), (&together.tool, &together.arch));
            assert!(alone.length.0.abs_diff(together.length.0) < 500, "{alone:?} {together:?}");
            assert!(
                (alone.peak().as_mib() - together.peak().as_mib()).abs() < 100.0,
                "{alone:?} {together:?}"
            );
        }
    }
}

#[test]
fn a_caller_that_cannot_pause_steps_gets_no_more_threads_than_fit_together() {
    let threads = |peak| {
        let mut scheduler = Scheduler::default();
        scheduler.submit(ms(0), TaskId(1), request(1, known(auto("one.cu", peak))));
        scheduler.decide(ms(500), &scopes(&[1], 8192, 8)).actions
    };
    let expected = [4, 2, 1].map(|threads| vec![Action::Start { task: TaskId(1), threads }]);
    assert_eq!([1500, 3000, 6000].map(threads), expected);
}

#[test]
fn a_wrappers_helper_keeps_no_core_from_the_architectures() {
    let (mut scheduler, task, scopes) = (Scheduler::default(), TaskId(1), scopes(&[1], 8192, 2));
    scheduler.submit(ms(0), task, TaskRequest { can_pause_steps: true, ..request(1, auto("one.cu", 900)) });
    scheduler.decide(ms(500), &scopes);
    scheduler.observe(ms(600), Observation::Memory(task, &sample(9, "cudafe++", 200)));
    let step = |id, tool: &str, arch: Option<&str>| StepSample {
        id,
        tool: tool.into(),
        arch: arch.map(String::from),
        memory: Bytes::mib(5),
    };
    let ciccs = (1..).zip(ARCHS).map(|(id, arch)| step(id, "cicc", Some(arch)));
    let steps = ciccs.chain([step(8, "tee", None)]).collect();
    scheduler.observe(ms(700), Observation::Memory(task, &Sample { total: Bytes::mib(25), steps }));

    let decision = scheduler.decide(ms(700), &scopes);
    assert_eq!(decision.actions, []);
    assert_eq!(decision.step_pauses, [StepPause { task, steps: vec![3, 4] }]);
}

#[test]
fn a_steps_extra_threads_keep_others_from_starting() {
    let (mut scheduler, scopes) = (Scheduler::default(), scopes(&[1], 8192, 4));
    scheduler.submit(ms(0), TaskId(0), request(1, cpp("wide.cpp", 1000, 10)));
    scheduler.decide(ms(0), &scopes);
    (1..4).for_each(|id| scheduler.submit(ms(1), TaskId(id), request(1, cpp("next.cpp", 1000, 10))));
    let mut starts = |extra| {
        scheduler.observe(ms(900), Observation::ExtraThreads(TaskId(0), extra));
        scheduler.decide(ms(900), &scopes).actions.len()
    };
    assert_eq!([starts(3), starts(2), starts(0)], [0, 1, 2]);
}

#[test]
fn a_call_of_several_sources_gets_a_process_for_each_that_has_a_core_and_memory() {
    let processes = |mib, cores| {
        let mut task = with_threads(Threads::UpTo(4), cpp("a.cpp", 10_000, 1000));
        task.actual.unit.compiler = "cl 19.44.35217".into();
        task.actual.unit = task.actual.unit.side_by_side(4).in_package(Some("a+x9"));
        build(&[known(task)], &machine(mib, cores)).tasks[0].threads
    };
    assert_eq!([processes(16_384, 8), processes(16_384, 2), processes(2800, 8)], [4, 2, 2]);
}
