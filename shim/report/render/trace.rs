//! The build in the Trace Event format, which Perfetto opens.

use jobserver_broker::model::Millis;
use serde_json::{Value, json};

use crate::report::model::{BuildSet, LoggedBuild, Usage, binding_name, lanes};

/// The track that shows what limited the build. The tracks after it are the lanes of tasks.
const LIMIT_TRACK: usize = 1;
const FIRST_LANE: usize = 2;

pub fn render(build: &LoggedBuild, usage: &Usage) -> String {
    document(&events_of(1, &build.header.label, build, usage))
}

/// Each build is a process. All begin at zero, since their machines' clocks may differ.
pub fn render_several(set: &BuildSet) -> String {
    let members = (1..).zip(&set.members);
    let events = members.flat_map(|(pid, member)| events_of(pid, &member.name, &member.build, &member.usage));
    document(&events.collect::<Vec<_>>())
}

fn document(events: &[String]) -> String {
    format!("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}

fn events_of(pid: usize, name: &str, build: &LoggedBuild, usage: &Usage) -> Vec<String> {
    let (attempts, lanes) = lanes::lay_out(build);
    let mut events = Vec::new();
    let mut add = |mut event: Value| {
        event["pid"] = pid.into();
        events.push(event.to_string());
    };

    add(json!({ "ph": "M", "name": "process_name", "args": { "name": name } }));
    add(track(LIMIT_TRACK, "limited by"));
    for lane in 0..lanes {
        add(track(FIRST_LANE + lane, "lane"));
    }
    for (from, to, binding) in build.stretches().filter(|(from, to, _)| from < to) {
        add(slice(LIMIT_TRACK, "limit", binding_name(binding), from, to));
    }

    for attempt in attempts {
        let (task, track) = (&build.tasks[attempt.task], FIRST_LANE + attempt.lane);
        let mut whole = slice(track, "job", &task.unit.source, attempt.from, attempt.to);
        let state = if attempt.spans[0].lost { "retried" } else { task.state.name() };
        whole["args"] = json!({ "kind": task.kind_name(), "state": state, "peak_bytes": task.peak });
        add(whole);
        for span in attempt.spans.iter().filter(|span| span.length(build.now).0 > 0) {
            let (category, name) = match &span.step {
                _ if span.paused => ("pause", "paused".to_owned()),
                Some(step) => ("phase", step.to_string()),
                None => continue,
            };
            add(slice(track, category, &name, span.from, span.end(build.now)));
        }
    }

    for (index, sample) in usage.samples.iter().enumerate() {
        let (used, budget) = (sample.used.as_mib(), sample.budget.as_mib());
        add(counter("memory (MiB)", sample.from, json!({ "held": used, "budget": budget })));
        // A counter keeps its value until the next event, so it is set to zero where no sample follows at once.
        if usage.samples.get(index + 1).is_none_or(|next| next.from > sample.to) {
            add(counter("memory (MiB)", sample.to, json!({ "held": 0 })));
        }
    }
    for (gpu, samples) in build.gpus.iter().zip(&usage.gpus) {
        for sample in samples {
            let values = json!({ "held": sample.used.as_mib(), "budget": sample.budget.as_mib() });
            add(counter(&format!("{} (MiB)", gpu.latest.name), sample.from, values));
        }
    }
    for &(at, vitals) in &usage.readings {
        let (swap, available) = (vitals.swap.as_mib(), vitals.available.as_mib());
        add(counter("machine (MiB)", at, json!({ "swap": swap, "available": available })));
        if let Some(pressure) = vitals.pressure {
            add(counter("memory pressure", at, json!({ "percent": pressure })));
        }
    }
    events
}

fn micros(time: Millis) -> u64 {
    time.0.saturating_mul(1000)
}

fn track(id: usize, name: &str) -> Value {
    json!({ "ph": "M", "tid": id, "name": "thread_name", "args": { "name": name } })
}

fn slice(track: usize, category: &str, name: &str, from: Millis, to: Millis) -> Value {
    let length = micros(to) - micros(from);
    json!({ "ph": "X", "tid": track, "cat": category, "name": name, "ts": micros(from), "dur": length })
}

fn counter(name: &str, at: Millis, values: Value) -> Value {
    json!({ "ph": "C", "name": name, "ts": micros(at), "args": values })
}
