//! Reading the time traces of clang and nvcc, which are both in Chrome's trace format.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jobserver_broker::model::Bytes;
use serde::Deserialize;

use crate::why::measurement::StepTrack;

const LARGEST_TRACE: Bytes = Bytes::gib(1);
const MICROSECOND: f64 = 1e-6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    /// Parsing and instantiating. What comes after that is optimisation and code generation.
    FrontEnd,
    Header,
    Template,
    /// Generating or optimising a function's code.
    Function,
}

/// What a step did between two times, which are in seconds since 1970.
pub struct TraceSpan {
    pub kind: SpanKind,
    pub name: String,
    pub start: f64,
    pub end: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompilerTrace {
    trace_events: Vec<CompilerEvent>,
    /// The microseconds since 1970 from which clang counts. nvcc gives no such time.
    beginning_of_time: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CompilerEvent {
    name: String,
    ph: String,
    pid: u64,
    ts: f64,
    dur: f64,
    args: EventSubject,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EventSubject {
    detail: String,
    name: String,
}

/// The spans of `step`, from the traces in `dir`. They are in order of their start, and an outer one comes first.
pub fn read(dir: &Path, step: &StepTrack) -> Result<Vec<TraceSpan>> {
    let files = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    for path in files.filter(|path| path.extension().is_some_and(|suffix| suffix == "json")) {
        ensure!(path.metadata()?.len() <= LARGEST_TRACE.0, "it is past the limit of {LARGEST_TRACE}");
        let trace: CompilerTrace =
            serde_json::from_reader(BufReader::new(File::open(path)?)).context("it is damaged")?;
        if let Some((process, offset)) = trace.locate(step) {
            return Ok(spans_of(trace.trace_events.into_iter().filter(|event| event.pid == process), offset));
        }
    }
    Ok(Vec::new())
}

impl CompilerTrace {
    /// The trace's number for the process of `step`, and the time from which that process's events count. `None` if
    /// the trace is not of this step.
    fn locate(&self, step: &StepTrack) -> Option<(u64, f64)> {
        let timed = || self.trace_events.iter().filter(|event| event.ph == "X");
        if let Some(beginning) = self.beginning_of_time {
            let longest = timed().max_by(|one, other| one.dur.total_cmp(&other.dur))?;
            let middle = (beginning + longest.ts + longest.dur / 2.0) * MICROSECOND;
            return (step.began()..=step.ended())
                .contains(&middle)
                .then_some((longest.pid, beginning * MICROSECOND));
        }
        // nvcc names a process for its tool, and the thread for its architecture: `a.cu [compute_80]`.
        let named = |what: &'static str| self.trace_events.iter().filter(move |event| event.name == what);
        let model = format!("_{}]", step.arch.as_ref()?.trim_start_matches("sm_"));
        let is_for_the_arch = |pid: &u64| {
            named("thread_name").any(|thread| thread.pid == *pid && thread.args.name.ends_with(&model))
        };
        let process = named("process_name")
            .filter(|event| event.args.name == step.tool)
            .map(|event| event.pid)
            .find(is_for_the_arch)?;
        let first = timed().filter(|event| event.pid == process).map(|event| event.ts).reduce(f64::min)?;
        Some((process, step.began() - first * MICROSECOND))
    }
}

fn spans_of(events: impl Iterator<Item = CompilerEvent>, offset: f64) -> Vec<TraceSpan> {
    let (mut spans, mut begun) = (Vec::new(), Vec::new());
    for event in events {
        // Since clang 19, a header has one event for its beginning and one for its end.
        let (end, event) = match event.ph.as_str() {
            "X" => (event.ts + event.dur, Some(event)),
            "e" => (event.ts, begun.pop()),
            "b" => {
                begun.push(event);
                continue;
            }
            _ => continue,
        };
        let Some(CompilerEvent { name: activity, ts, args, .. }) = event else { continue };
        let subject = if args.detail.is_empty() { args.name } else { args.detail };
        if let Some((kind, name)) = meaning(&activity, &subject) {
            spans.push(TraceSpan {
                kind,
                name: name.to_owned(),
                start: offset + ts * MICROSECOND,
                end: offset + end * MICROSECOND,
            });
        }
    }
    spans.sort_by(|one, other| one.start.total_cmp(&other.start).then(other.end.total_cmp(&one.end)));
    spans
}

/// In each list, clang's activities come before nvcc's.
fn meaning<'a>(activity: &str, subject: &'a str) -> Option<(SpanKind, &'a str)> {
    let kind = match activity {
        "Frontend" | "CUDA C++ Front-End" => return Some((SpanKind::FrontEnd, "")),
        _ if subject.is_empty() => return None,
        "Source" | "Processing Header File" => SpanKind::Header,
        "InstantiateClass"
        | "InstantiateFunction"
        | "Instantiating Template Class"
        | "Instantiating Template Function" => SpanKind::Template,
        "CodeGen Function" | "OptFunction" | "Optimizing compilation unit" => SpanKind::Function,
        // One of LLVM's passes, for a function or for a list of functions that call each other.
        _ => {
            let function = subject
                .trim_start_matches('(')
                .split([',', ')'])
                .next()
                .filter(|name| name.starts_with("_Z"))?;
            return Some((SpanKind::Function, function));
        }
    };
    Some((kind, subject))
}
