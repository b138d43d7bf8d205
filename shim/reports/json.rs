//! The report as JSON. Its fields are an interface: add to them, but change none.

use jobserver_broker::event::{Bypass, Ceiling, Route};
use jobserver_broker::unit::Kind;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::binding::{BINDINGS, binding_name};
use super::build::{Build, Fate};
use super::gate::Ruling;
use super::job::Job;
use super::totals::{self, Totals};
use super::{advice, summary};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    build: String,
    label: &'a str,
    unix_time: u64,
    state: &'static str,
    exit_status: Option<i32>,
    seconds: f64,
    cores: u32,
    ceiling: &'a Option<Ceiling>,
    compiles: usize,
    links: usize,
    failed: usize,
    unfinished: usize,
    adopted: usize,
    unwatched: usize,
    cache_hits: usize,
    other_shards: usize,
    widest: usize,
    mean_width: f64,
    peak_bytes: u64,
    budget_bytes: Option<u64>,
    limit: Option<Value>,
    pauses: usize,
    retries: usize,
    limited_seconds: Map<String, Value>,
    machine: Option<Value>,
    gate: Option<&'a Ruling>,
    warnings: Vec<String>,
    advice: Vec<String>,
    heaviest: Vec<Value>,
    jobs: Vec<JobReport<'a>>,
    bypassed: Vec<Bypassed<'a>>,
}

#[derive(Serialize)]
struct JobReport<'a> {
    source: &'a str,
    kind: Kind,
    compiler: &'a str,
    archs: &'a [String],
    route: Route,
    state: &'static str,
    queued_seconds: f64,
    started_seconds: Option<f64>,
    seconds: f64,
    paused_seconds: f64,
    peak_bytes: u64,
    threads: u32,
    pauses: usize,
    retries: usize,
}

#[derive(Serialize)]
struct Bypassed<'a> {
    source: &'a str,
    why: Bypass,
}

pub fn render(build: &Build, gate: Option<&Ruling>) -> anyhow::Result<String> {
    let totals = Totals::of(build);
    let limited = |by| (binding_name(by).to_owned(), build.time_bound_by(by).as_secs().into());
    let heavy = |job: &Job| json!({ "source": job.unit.source, "peak_bytes": job.peak });
    let report = Report {
        version: VERSION,
        build: build.header.build.to_string(),
        label: &build.header.label,
        unix_time: build.header.unix_time,
        state: match build.fate {
            Fate::Running => "running",
            Fate::CutShort => "cut_short",
            Fate::Ended(_) => "ended",
        },
        exit_status: if let Fate::Ended(status) = build.fate { status } else { None },
        seconds: build.now.as_secs(),
        cores: build.header.cores,
        ceiling: &build.header.ceiling,
        compiles: totals.compiles,
        links: totals.links,
        failed: totals.failed,
        unfinished: totals.unfinished,
        adopted: totals.adopted,
        unwatched: totals.unwatched,
        cache_hits: totals.cache_hits,
        other_shards: totals.other_shards,
        widest: build.widest,
        mean_width: hundredths(build.mean_width()),
        peak_bytes: totals.peak.0,
        budget_bytes: totals.budget.map(|budget| budget.0),
        limit: build.limit.as_ref().map(|limit| json!({ "bytes": limit.size, "origin": limit.origin })),
        pauses: totals.pauses,
        retries: totals.retries,
        limited_seconds: BINDINGS.into_iter().map(limited).collect(),
        machine: build.machine.worst.map(|worst| {
            json!({
                "swap_peak_bytes": worst.swap,
                "available_low_bytes": worst.available,
                "pressure_peak_percent": worst.pressure.map(|pressure| hundredths(pressure.into())),
            })
        }),
        gate,
        warnings: summary::warnings(build, &totals),
        advice: advice::all(build),
        heaviest: totals::heaviest(build, 10).into_iter().map(heavy).collect(),
        jobs: build.jobs.iter().filter(|job| job.is_work()).map(|job| job_report(build, job)).collect(),
        bypassed: build.bypassed.iter().map(|(source, why)| Bypassed { source, why: *why }).collect(),
    };
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}

fn job_report<'a>(build: &Build, job: &'a Job) -> JobReport<'a> {
    JobReport {
        source: &job.unit.source,
        kind: job.unit.kind,
        compiler: &job.unit.compiler,
        archs: &job.unit.archs,
        route: job.route,
        state: job.state.name(),
        queued_seconds: job.queued.as_secs(),
        started_seconds: job.started().map(|at| at.as_secs()),
        seconds: job.run_time(build.now).as_secs(),
        paused_seconds: job.paused_time(build.now).as_secs(),
        peak_bytes: job.peak.0,
        threads: job.threads,
        pauses: job.pauses,
        retries: job.retries,
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
