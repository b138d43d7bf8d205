//! Made-up compiles, and what every simulated build must end with.

use std::time::Duration;

use jobserver_broker::model::{
    Bytes, Capacity, GroupId, Millis, Phase, Record, Recording, Route, Sample, Scope, StepSample,
    TaskRequest, Threads, Unit,
};
use jobserver_broker::simulation::{SimulatedBuild, SimulatedMachine, SimulatedTask, simulate};

/// A phase that moves in straight lines through `mib`, which are evenly spread over its time.
pub fn phase(tool: &str, ms: u64, mib: &[u64]) -> Phase {
    phase_in_slices(60, tool, ms, mib)
}

pub fn phase_in_slices(steps: usize, tool: &str, ms: u64, mib: &[u64]) -> Phase {
    let level = |slice: usize| {
        let place = slice as f64 / steps as f64 * (mib.len() - 1) as f64;
        let (from, to) = (mib[place.floor() as usize] as f64, mib[place.ceil() as usize] as f64);
        ((from + (to - from) * place.fract()) * 1024.0) as u32
    };
    Phase { tool: tool.into(), arch: None, length: Millis(ms), kib: (0..=steps).map(level).collect() }
}

pub fn record(source: &str, compiler: &str, phases: Vec<Phase>) -> Record {
    let mut archs: Vec<String> = phases.iter().filter_map(|phase| phase.arch.clone()).collect();
    archs.dedup();
    let unit = Unit { source: source.into(), compiler: compiler.into(), archs, ..Unit::default() };
    Record {
        unit,
        source_size: 1000,
        recording: Recording { phases, cut_short: false },
        cost: None,
        output: None,
    }
}

/// A C++ file, which grows steadily to its end.
pub fn cpp(source: &str, ms: u64, peak_mib: u64) -> SimulatedTask {
    SimulatedTask::new(record(source, "gcc 12.2.0", vec![phase("cc1plus", ms, &[1, peak_mib])]))
}

/// A CUDA file, which spikes early in each architecture.
pub fn cuda(source: &str, archs: &[&str], peak_mib: u64) -> SimulatedTask {
    let mut phases = vec![phase("cudafe++", 1000, &[1, peak_mib / 8])];
    for arch in archs {
        let spike = [0, 3, 6, 1, 2, 2, 1].map(|sixths| peak_mib * sixths / 6);
        let chain = [phase_in_slices(180, "cicc", 12_000, &spike), phase("ptxas", 2000, &[1, peak_mib / 20])];
        phases.extend(chain.map(|phase| Phase { arch: Some((*arch).into()), ..phase }));
    }
    phases.push(phase("cc1plus", 1000, &[1, peak_mib / 12]));
    SimulatedTask::new(record(source, "nvcc 13.0.88", phases))
}

/// The task with a true history.
pub fn known(task: SimulatedTask) -> SimulatedTask {
    SimulatedTask { known: vec![task.actual.clone()], ..task }
}

pub fn machine(mib: u64, cores: u32) -> SimulatedMachine {
    let mut machine = SimulatedMachine::new(Bytes::mib(mib), cores);
    machine.spawn = Duration::from_millis(1);
    machine.lateness = Duration::from_millis(1);
    machine
}

/// Simulates a build that has to finish with no help from the kernel.
#[track_caller]
pub fn build(tasks: &[SimulatedTask], machine: &SimulatedMachine) -> SimulatedBuild {
    let run = simulate(tasks, machine);
    assert!(run.finished(), "the build did not finish");
    assert_eq!(run.kernel_kills, 0, "the kernel killed");
    run
}

pub fn request(build: u64, task: SimulatedTask) -> TaskRequest {
    let SimulatedTask { actual: Record { unit, source_size, .. }, known, route, threads, .. } = task;
    TaskRequest { source_size, route, threads, known, ..TaskRequest::new(GroupId(build), unit) }
}

/// A memory scope and a cores scope around the same groups.
pub fn scopes(groups: &[u64], mib: u64, cores: u32) -> Vec<Scope> {
    let scope = |capacity| Scope { groups: groups.iter().copied().map(GroupId).collect(), capacity };
    vec![scope(Capacity::Memory(Bytes::mib(mib))), scope(Capacity::Cores(cores))]
}

pub fn via(route: Route, task: SimulatedTask) -> SimulatedTask {
    SimulatedTask { route, ..task }
}

pub fn with_threads(threads: Threads, task: SimulatedTask) -> SimulatedTask {
    SimulatedTask { threads, ..task }
}

pub fn sample(id: u32, tool: &str, mib: u64) -> Sample {
    let memory = Bytes::mib(mib);
    Sample { total: memory, steps: vec![StepSample { id, tool: tool.into(), arch: None, memory }] }
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
