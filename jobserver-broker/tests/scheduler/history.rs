//! What is learnt from a compile, and what a history that is not quite right is worth.

use jobserver_broker::model::{Bytes, Killer, Millis, Outcome, Phase, Record, Sample, TaskId};
use jobserver_broker::scheduling::{Observation, Scheduler};
use jobserver_broker::simulation::{SimulatedTask, floor};

use crate::compiles::{build, cpp, cuda, known, machine, ms, phase, record, request, sample, scopes};
use crate::workloads::SCENARIOS;

/// The time over the floor of `mixed`, when the history of each file is made by `history`.
fn mixed_with(history: impl Fn(&Record, &[SimulatedTask]) -> Record) -> f64 {
    let scenario = &SCENARIOS[4];
    let over_floor = |seed| {
        let (files, machine) = (scenario.files(&scenario.recorded(), seed), scenario.machine(seed));
        let (earlier, mut tasks) = (scenario.one_build(&files, 1), scenario.one_build(&files, 2));
        for (task, before) in tasks.iter_mut().zip(&earlier) {
            task.known = vec![history(&before.actual, &earlier)];
        }
        build(&tasks, &machine).time.div_duration_f64(floor(&tasks, &machine))
    };
    (over_floor(11) * over_floor(12)).sqrt()
}

fn stretched(record: &Record, slower: f64, bigger: f64) -> Record {
    let mut record = record.clone();
    for Phase { length, kib, .. } in &mut record.recording.phases {
        *length = Millis((length.0 as f64 * slower) as u64);
        kib.iter_mut().for_each(|kib| *kib = (f64::from(*kib) * bigger) as u32);
    }
    record
}

#[test]
fn a_history_from_another_machine_or_an_edited_file_is_nearly_as_good() {
    let exact = mixed_with(|record, _| record.clone());
    let slower = mixed_with(|record, _| stretched(record, 3.0, 1.0));
    let faster = mixed_with(|record, _| stretched(record, 0.4, 1.0));
    let edited = mixed_with(|record, _| Record { source_size: 1, ..stretched(record, 0.9, 0.93) });
    for near_miss in [slower, faster, edited] {
        assert!(near_miss < 1.12 * exact, "{slower} {faster} {edited} against {exact}");
    }
}

#[test]
fn a_wrong_profile_costs_time_but_not_the_build() {
    let halved = mixed_with(|record, _| stretched(record, 1.0, 0.5));
    let doubled = mixed_with(|record, _| stretched(record, 1.0, 2.0));
    let foreign = mixed_with(|record, all| {
        let at = all.iter().position(|task| task.actual.unit == record.unit).unwrap();
        Record { recording: all[(at + 23) % all.len()].actual.recording.clone(), ..record.clone() }
    });
    assert!(halved < 1.7 && doubled < 1.7 && foreign < 3.0, "{halved} {doubled} {foreign}");
}

#[test]
fn a_history_for_other_architectures_is_nearly_as_good() {
    let time = |earlier: &[&str]| {
        let task = |n: u64| {
            let (source, peak) = (format!("{n}.cu"), 1000 + n * 733 % 4000);
            SimulatedTask {
                known: vec![cuda(&source, earlier, peak).actual],
                ..cuda(&source, &["sm_80", "sm_90"], peak)
            }
        };
        let run = build(&(0..16).map(task).collect::<Vec<_>>(), &machine(8192, 8));
        assert_eq!(run.retries, 0, "{earlier:?}");
        run.time
    };
    let exact = time(&["sm_80", "sm_90"]);
    for earlier in [&["sm_80"][..], &["sm_75"], &["sm_90", "sm_86", "sm_80"]] {
        assert!(time(earlier) < exact.mul_f64(1.2), "{earlier:?}: {:?} against {exact:?}", time(earlier));
    }
}

#[test]
fn a_compile_that_was_cut_short_is_a_lower_bound() {
    let task = |n| {
        let mut bound = cpp(&format!("{n}.cpp"), 4000, 2400).actual;
        bound.recording.cut_short = true;
        SimulatedTask { known: vec![bound], ..cpp(&format!("{n}.cpp"), 5000, 3000) }
    };
    assert_eq!(build(&(0..4).map(task).collect::<Vec<_>>(), &machine(4096, 4)).retries, 0);
}

#[test]
fn a_recording_leaves_out_the_time_spent_paused() {
    let tasks: Vec<_> = (0..4).map(|n| cpp(&format!("{n}.cpp"), 5000, 2500)).collect();
    let run = build(&tasks, &machine(4096, 4));
    assert!(run.pauses > 0);
    for result in run.tasks {
        let recording = result.taught.unwrap();
        assert!(recording.length().0.abs_diff(5000) < 20, "{}", recording.length());
        assert!(recording.phases[0].kib.is_sorted() && recording.phases[0].kib.len() <= Phase::MOST_SLICES);
    }
}

fn running(task: SimulatedTask) -> Scheduler {
    let mut scheduler = Scheduler::default();
    scheduler.submit(ms(0), TaskId(1), request(1, task));
    scheduler.decide(ms(0), &scopes(&[1], 8192, 1));
    scheduler
}

#[test]
fn the_driver_between_two_tools_is_no_phase() {
    let mut scheduler = running(cuda("a.cu", &["sm_80"], 100));
    let samples = [
        sample(2, "cicc", 300),
        sample(2, "cicc", 900),
        sample(1, "nvcc", 1),
        Sample::default(),
        sample(3, "ptxas", 80),
    ];
    for (time, sample) in (1..).zip(&samples) {
        scheduler.observe(ms(100 * time), Observation::Memory(TaskId(1), sample));
    }
    let recording = scheduler.finish(ms(600), TaskId(1), Outcome::Succeeded, Bytes::mib(2000)).host.unwrap();
    assert_eq!(recording.phases.iter().map(|phase| &phase.tool).collect::<Vec<_>>(), ["cicc", "ptxas"]);
    assert_eq!(recording.peak(), Bytes::mib(2000), "the kernel saw a peak that the samples missed");
}

#[test]
fn failed_abandoned_and_rejoined_compiles_teach_nothing() {
    for outcome in [Outcome::Failed, Outcome::Abandoned] {
        let mut scheduler = running(known(cpp("a.cpp", 1000, 500)));
        scheduler.observe(ms(100), Observation::Memory(TaskId(1), &sample(2, "cc1plus", 50)));
        assert_eq!(scheduler.finish(ms(200), TaskId(1), outcome, Bytes::mib(50)).host, None);
    }
    let mut scheduler = Scheduler::default();
    scheduler.rejoin(ms(0), TaskId(1), request(1, cpp("a.cpp", 1000, 500)));
    scheduler.observe(ms(100), Observation::Memory(TaskId(1), &sample(2, "cc1plus", 50)));
    assert_eq!(scheduler.finish(ms(200), TaskId(1), Outcome::Succeeded, Bytes::mib(50)).host, None);
}

#[test]
fn a_kill_by_the_kernel_with_no_company_is_not_retried() {
    let mut scheduler = running(cpp("a.cpp", 1000, 500));
    scheduler.observe(ms(100), Observation::Memory(TaskId(1), &sample(2, "cc1plus", 8000)));
    assert!(!scheduler.requeue(ms(200), TaskId(1), Killer::Kernel));
    let bound = scheduler.finish(ms(200), TaskId(1), Outcome::OutOfMemory, Bytes::ZERO).host.unwrap();
    assert!(bound.cut_short && bound.peak() == Bytes::mib(8000));
}

#[test]
fn a_record_by_gcc_guides_cl_as_well_as_an_edited_files_own_does() {
    let time = |is_by_gcc: bool| {
        let task = |n: u64| {
            let mut task = known(cpp(&format!("src/{n}.cpp"), 20_000, 1000 + n * 733 % 4000));
            task.actual.unit.compiler = "cl 19.44.35217".into();
            task.actual.recording.phases[0].tool = "cl".into();
            if !is_by_gcc {
                task.known = vec![Record { source_size: 1, ..task.actual.clone() }];
            }
            task
        };
        build(&(0..12).map(task).collect::<Vec<_>>(), &machine(8192, 4)).time
    };
    assert_eq!(time(true), time(false));
}

#[test]
fn a_front_end_that_has_grown_does_not_claim_more_than_all_of_the_memory() {
    let with_front_end = |mib| {
        record(
            "big.cu",
            "nvcc 13.0.88",
            vec![phase("cudafe++", 1000, &[1, mib]), phase("cicc", 6000, &[1, 600])],
        )
    };
    let mut tasks =
        vec![SimulatedTask { known: vec![with_front_end(100)], ..SimulatedTask::new(with_front_end(400)) }];
    tasks.extend((0..7).map(|n| known(cpp(&format!("{n}.cpp"), 1000, 40))));
    // The small files fill the second core for as long as the large one runs.
    let time = build(&tasks, &machine(1000, 2)).time;
    assert!(time < ms(7500), "{time:?}");
}

#[test]
fn a_first_build_tries_one_of_each_run_of_near_copies_early() {
    // The longest files have names much like those of the shortest.
    let kinds = [("bwd_query", 4000), ("fwd_plain", 1000), ("fwd_split", 9000)];
    let file = |n: usize| {
        let (kind, length) = kinds[n / 4];
        cpp(&format!("src/kernels/attention/{kind}_{n}.cpp"), length, 100)
    };
    let run = build(&(0..12).map(file).collect::<Vec<_>>(), &machine(4096, 1));
    let mut order: Vec<_> = (0..12).collect();
    order.sort_by_key(|&n| run.tasks[n].started);
    let mut first_kinds: Vec<_> = order[..3].iter().map(|n| n / 4).collect();
    first_kinds.sort_unstable();
    assert_eq!(first_kinds, [0, 1, 2]);
}
