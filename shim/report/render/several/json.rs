//! Several builds as JSON. A field that the report of one build has too means the same here, over all builds.

use serde::Serialize;
use serde_json::{Value, json};

use super::wording;
use crate::report::model::{BuildSet, GateResult, LoggedTask, SetMember};
use crate::report::render::comparison;
use crate::report::render::json::{self as single, JsonReport, TaskCounts};

#[derive(Serialize)]
struct SetReport<'a> {
    version: u32,
    label: &'a str,
    state: &'static str,
    exit_status: Option<i32>,
    /// The time of the slowest shard, or of the slowest build if there are no shards.
    seconds: f64,
    machine_seconds: f64,
    slowest_build: &'a str,
    missing_shards: Vec<String>,
    repeated_shards: Vec<String>,
    #[serde(flatten)]
    counts: TaskCounts,
    peak_bytes: u64,
    pauses: usize,
    retries: usize,
    kernel_kills: usize,
    gate: &'a GateResult,
    comparison: Option<Value>,
    grown: Vec<Value>,
    warnings: Vec<String>,
    advice: Vec<String>,
    heaviest: Vec<Value>,
    slowest: Vec<Value>,
    builds: Vec<MemberReport<'a>>,
}

#[derive(Serialize)]
struct MemberReport<'a> {
    name: &'a str,
    #[serde(flatten)]
    report: JsonReport<'a>,
}

pub fn render(set: &BuildSet, gate: &GateResult) -> anyhow::Result<String> {
    let slowest = &set.members[set.slowest()];
    let file = |(member, task): (&SetMember, &LoggedTask)| {
        json!({
            "source": task.unit.source,
            "peak_bytes": task.peak,
            "seconds": task.run_time(member.build.now).as_secs(),
            "build": member.name,
        })
    };
    let builds = set.members.iter();
    let report = SetReport {
        version: single::VERSION,
        label: &set.label,
        state: single::state_name(set.status()),
        exit_status: set.status().exit_status(),
        seconds: slowest.build.now.as_secs(),
        machine_seconds: set.machine_time().as_secs(),
        slowest_build: &slowest.name,
        missing_shards: set.missing_shards(),
        repeated_shards: set.repeated_shards(),
        counts: TaskCounts::new(|count| set.sum(count)),
        peak_bytes: set.members[set.fullest()].totals.peak.0,
        pauses: set.sum(|totals| totals.pauses),
        retries: set.sum(|totals| totals.retries),
        kernel_kills: set.sum(|totals| totals.kernel_kills),
        gate,
        comparison: comparison::json(&set.comparison()),
        grown: comparison::json_of_grown(&set.builds()),
        warnings: wording::warnings(set),
        advice: wording::advice(set),
        heaviest: wording::heaviest(set).into_iter().map(file).collect(),
        slowest: wording::slowest(set).into_iter().map(file).collect(),
        builds: builds
            .map(|member| MemberReport {
                name: &member.name,
                report: single::report(&member.build, Some(&member.gate)),
            })
            .collect(),
    };
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}
