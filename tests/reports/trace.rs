//! The Perfetto trace.

use serde_json::{Value, json};

use crate::story::fixture;

#[test]
fn attempts_contain_their_steps_and_pauses_and_counters_follow_memory() {
    let project = fixture();
    project.sh("ramjob report log.jsonl --trace out/trace.json").ok();
    let trace = project.json("out/trace.json");
    let events = trace["traceEvents"].as_array().unwrap();
    let seconds = |time: &Value| time.as_u64().unwrap() / 1_000_000;
    let track = |id: u64| -> Value {
        let slices = events.iter().filter(|event| event["ph"] == "X" && event["tid"] == id);
        slices.map(|slice| json!([slice["name"], seconds(&slice["ts"]), seconds(&slice["dur"])])).collect()
    };
    assert_eq!(
        track(1),
        json!([["dependencies", 0, 10], ["ceiling", 10, 20], ["memory", 30, 20], ["dependencies", 50, 50]])
    );
    assert_eq!(
        track(2),
        json!([
            ["src/fwd.cu", 10, 30],
            ["cicc for sm_80", 10, 20],
            ["paused", 30, 5],
            ["cicc for sm_80", 35, 5],
            ["src/fwd.cu", 50, 30],
            ["cicc for sm_80", 50, 30],
            ["src/api.cpp", 80, 1],
            ["src/api.cpp", 81, 7],
            ["demo.so", 88, 2],
        ])
    );
    assert_eq!(
        track(3),
        json!([["src/bwd.cu", 10, 40], ["cicc for sm_80", 10, 20], ["ptxas for sm_80", 30, 20]])
    );

    let memory = events.iter().filter(|event| event["name"] == "memory (MiB)");
    let used: Vec<_> =
        memory.map(|event| (seconds(&event["ts"]), event["args"]["held"].as_f64().unwrap())).collect();
    assert_eq!(used, [(10, 8192.0), (30, 14336.0), (40, 9216.0), (50, 6144.0), (80, 0.0)]);
}
