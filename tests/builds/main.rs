//! Whole builds, through each way in.

mod adoption;
mod caches;
mod chains;
mod clang_cl;
mod cmake;
mod debug_log;
mod jobserver;
mod lanes;
mod look_ahead;
mod memory;
mod places;
mod python;
mod security;
mod settings;
mod shims;
mod signals;
mod steps;
mod turns;

use serde_json::Value;

/// The sources of the compiles in a JSON report, sorted.
fn compiled(report: &Value) -> Vec<&str> {
    let compiles = report["jobs"].as_array().unwrap().iter().filter(|job| job["kind"] == "compile");
    let mut sources: Vec<_> = compiles.map(|job| job["source"].as_str().unwrap()).collect();
    sources.sort_unstable();
    sources
}

/// The JSON report of the last build.
fn last_report(project: &harness::Project) -> Value {
    serde_json::from_str(&project.sh("ramjob report --json").ok().stdout).unwrap()
}

/// A stand-in source that ends only when `count` compiles have started, and so shows that the build is that wide.
fn meeting_of(count: usize) -> String {
    format!(
        "n=0; until [ $(grep -c + $TRACE) -ge {count} ]; do sleep 0.02; [ $((n += 1)) -lt 1500 ] || exit 9; done; sleep 0.1"
    )
}
