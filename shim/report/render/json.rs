//! The report as JSON. Its fields are an interface: add to them, but change none.
//!
//! Times are in seconds, and sizes in bytes. The format calls a task a `job`. Sources are not escaped for a terminal,
//! as they are in the other formats.

use jobserver_broker::model::{Bypass, Ceiling, Route};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::critical_path::wait_name;
use super::{comparison, summary};
use crate::report::compare::Comparison;
use crate::report::model::{
    BINDINGS, BuildPart, BuildStatus, CriticalPath, GateResult, LoggedBuild, LoggedGpu, LoggedTask,
    PathBasis, PathEntry, Totals, Waits, advice, binding_name, packages, totals,
};

pub(super) const VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct JsonReport<'a> {
    version: u32,
    build: String,
    label: &'a str,
    unix_time: u64,
    shard: Option<Value>,
    is_assembly: bool,
    /// `running`, `ended` or `cut_short`.
    state: &'static str,
    exit_status: Option<i32>,
    seconds: f64,
    cores: u32,
    ceiling: &'a Option<Ceiling>,
    #[serde(flatten)]
    counts: TaskCounts,
    other_shards: usize,
    widest: usize,
    mean_width: f64,
    peak_bytes: u64,
    budget_bytes: Option<u64>,
    limit: Option<Value>,
    pauses: usize,
    retries: usize,
    kernel_kills: usize,
    kernel_victims: Vec<&'a str>,
    /// The time in which each of the four bindings limited the build. They add up to `seconds`.
    limited_seconds: Map<String, Value>,
    /// The worst readings of the machine. Pressure is the kernel's `some avg10`.
    machine: Option<Value>,
    /// Null without `--gate`.
    gate: Option<&'a GateResult>,
    /// Null without `--against`.
    comparison: Option<Value>,
    /// The files that have grown markedly since their last build.
    grown: Vec<Value>,
    warnings: Vec<String>,
    advice: Vec<String>,
    heaviest: Vec<Value>,
    slowest: Vec<Value>,
    critical_path: Option<Value>,
    packages: Vec<Value>,
    gpus: Vec<Value>,
    /// Every task, in the order queued.
    jobs: Vec<TaskReport<'a>>,
    bypassed: Vec<Bypassed<'a>>,
}

/// The counts that the report of one build and the report of several have in common.
#[derive(Serialize)]
pub(super) struct TaskCounts {
    compiles: usize,
    links: usize,
    commands: usize,
    failed: usize,
    unfinished: usize,
    adopted: usize,
    unwatched: usize,
    cache_hits: usize,
}

impl TaskCounts {
    /// `sum` adds up one of the counts over the builds of the report.
    pub(super) fn new(sum: impl Fn(fn(&Totals) -> usize) -> usize) -> Self {
        Self {
            compiles: sum(|totals| totals.compiles),
            links: sum(|totals| totals.links),
            commands: sum(|totals| totals.commands),
            failed: sum(|totals| totals.failed),
            unfinished: sum(|totals| totals.unfinished),
            adopted: sum(|totals| totals.adopted),
            unwatched: sum(|totals| totals.unwatched),
            cache_hits: sum(|totals| totals.cache_hits),
        }
    }
}

#[derive(Serialize)]
struct TaskReport<'a> {
    source: &'a str,
    package: Option<&'a str>,
    kind: &'static str,
    compiler: &'a str,
    archs: &'a [String],
    route: Route,
    state: &'static str,
    queued_seconds: f64,
    /// Since the build began, like `queued_seconds`. Null if the task never started.
    started_seconds: Option<f64>,
    /// The running time of the last attempt. The pauses, the peak and the retries are of all attempts.
    seconds: f64,
    paused_seconds: f64,
    peak_bytes: u64,
    /// The most at one moment, on all threads together.
    most_used_bytes: u64,
    threads: u32,
    pauses: usize,
    retries: usize,
    gpu: Option<Value>,
}

#[derive(Serialize)]
struct Bypassed<'a> {
    source: &'a str,
    why: Bypass,
}

pub fn render(build: &LoggedBuild, gate: Option<&GateResult>) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(&report(build, gate))? + "\n")
}

pub(super) fn report<'a>(build: &'a LoggedBuild, gate: Option<&'a GateResult>) -> JsonReport<'a> {
    let totals = Totals::of(build);
    let limited = |binding| (binding_name(binding).to_owned(), build.time_bound_by(binding).as_secs().into());
    let heavy = |task: &LoggedTask| json!({ "source": task.unit.source, "peak_bytes": task.peak });
    let slow = |task: &LoggedTask| json!({ "source": task.unit.source, "seconds": task.run_time(build.now).as_secs() });
    JsonReport {
        version: VERSION,
        build: build.header.build.to_string(),
        label: &build.header.label,
        unix_time: build.header.unix_time,
        shard: build.part.shard().map(|(index, count)| json!({ "index": index, "count": count })),
        is_assembly: build.part == BuildPart::Assembly,
        state: state_name(build.status),
        exit_status: build.status.exit_status(),
        seconds: build.now.as_secs(),
        cores: build.header.cores,
        ceiling: &build.header.ceiling,
        counts: TaskCounts::new(|count| count(&totals)),
        other_shards: totals.other_shards,
        widest: build.widest,
        mean_width: hundredths(build.mean_width()),
        peak_bytes: totals.peak.0,
        budget_bytes: totals.budget.map(|budget| budget.0),
        limit: build.limit.as_ref().map(|limit| json!({ "bytes": limit.size, "origin": limit.origin })),
        pauses: totals.pauses,
        retries: totals.retries,
        kernel_kills: totals.kernel_kills,
        kernel_victims: build.victims.iter().map(|&at| &*build.tasks[at].unit.source).collect(),
        limited_seconds: BINDINGS.into_iter().map(limited).collect(),
        machine: build.machine.worst.map(|worst| {
            json!({
                "swap_peak_bytes": worst.swap,
                "available_low_bytes": worst.available,
                "pressure_peak_percent": worst.pressure.map(|pressure| hundredths(pressure.into())),
            })
        }),
        gate,
        comparison: comparison::json(&Comparison::of(build)),
        grown: comparison::json_of_grown(&[build]),
        warnings: summary::warnings(build, &totals),
        advice: advice::all(build),
        heaviest: totals::heaviest(build, 10).into_iter().map(heavy).collect(),
        slowest: totals::slowest(build, 10).into_iter().map(slow).collect(),
        critical_path: CriticalPath::of(build).as_ref().map(path_report),
        packages: packages::of(build).iter().map(package_report).collect(),
        gpus: build.gpus.iter().map(gpu_report).collect(),
        jobs: build.tasks.iter().filter(|task| task.is_work()).map(|task| task_report(build, task)).collect(),
        bypassed: build.bypassed.iter().map(|(source, why)| Bypassed { source, why: *why }).collect(),
    }
}

pub(super) fn state_name(status: BuildStatus) -> &'static str {
    match status {
        BuildStatus::Running => "running",
        BuildStatus::CutShort => "cut_short",
        BuildStatus::Ended(_) => "ended",
    }
}

fn path_report(path: &CriticalPath) -> Value {
    let waited = |waits: Waits| -> Map<String, Value> {
        waits
            .by_binding()
            .map(|(binding, time)| (wait_name(binding).to_owned(), time.as_secs().into()))
            .collect()
    };
    let entry = |entry: &PathEntry| {
        json!({
            "source": entry.source,
            "kind": entry.kind,
            "started_seconds": entry.started.as_secs(),
            "seconds": entry.ran.as_secs(),
            "waited_seconds": waited(entry.waits),
            "inferred": entry.is_inferred,
        })
    };
    json!({
        "seconds": path.ran.as_secs(),
        "waited_seconds": waited(path.waits),
        "inferred": path.basis() != PathBasis::Graph,
        "jobs": path.entries.iter().map(entry).collect::<Vec<_>>(),
    })
}

fn gpu_report(gpu: &LoggedGpu) -> Value {
    json!({
        "id": gpu.latest.gpu,
        "name": gpu.latest.name,
        "total_bytes": gpu.latest.total,
        "budget_bytes": gpu.budget,
        "peak_bytes": gpu.peak,
    })
}

fn package_report(package: &packages::PackageTotals) -> Value {
    json!({
        "name": package.name,
        "seconds": package.length.as_secs(),
        "compiles": package.compiles,
        "links": package.links,
        "commands": package.commands,
        "failed": package.failed,
        "retries": package.retries,
        "heaviest": { "source": package.heaviest.unit.source, "peak_bytes": package.heaviest.peak },
    })
}

fn task_report<'a>(build: &LoggedBuild, task: &'a LoggedTask) -> TaskReport<'a> {
    TaskReport {
        source: &task.unit.source,
        package: task.unit.package(),
        kind: task.kind_name(),
        compiler: &task.unit.compiler,
        archs: &task.unit.archs,
        route: task.route,
        state: task.state.name(),
        queued_seconds: task.queued.as_secs(),
        started_seconds: task.started().map(|at| at.as_secs()),
        seconds: task.run_time(build.now).as_secs(),
        paused_seconds: task.paused_time(build.now).as_secs(),
        peak_bytes: task.peak.0,
        most_used_bytes: task.most_used.max(task.peak).0,
        threads: task.threads,
        pauses: task.pauses,
        retries: task.retries,
        gpu: task.gpu.gpu.as_ref().map(|id| {
            let usage = &task.gpu;
            json!({ "id": id, "peak_bytes": usage.peak, "waited": usage.has_waited, "ran_out": usage.shortages })
        }),
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
