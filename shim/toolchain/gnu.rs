//! gcc and g++.

use std::process::ExitStatus;

use super::Toolchain;
use super::generic::DEFAULTS;

pub static GNU: Toolchain = Toolchain {
    name: "gcc",
    programs: &["gcc", "g++"],
    signature: Some("Free Software"),
    unportable: &["-fbranch-probabilities", "-fcallgraph-info", "-fdeps-"],
    reports_a_kill,
    compression: |_| None,
    // Without this, the headers behind a precompiled one are left out.
    list_all_headers: &["-fpch-deps"],
    ..DEFAULTS
};

fn reports_a_kill(status: ExitStatus, line: &str) -> bool {
    let by_the_driver = ["Killed signal terminated program", "Terminated signal terminated program"];
    let by_collect2 = ["terminated with signal 9", "terminated with signal 15"];
    // The report may be translated, but the driver names its step in every language. A crash is reported in
    // the same words, with status 4.
    let names_a_step = |(speaker, text): (&str, &str)| {
        Toolchain::of(speaker.trim()).is_some()
            && !text.contains("cannot execute")
            && text
                .split_whitespace()
                .any(|word| ["cc1", "cc1plus", "cc1obj", "f951", "lto1"].contains(&word))
    };
    by_the_driver.iter().chain(&by_collect2).any(|report| line.contains(report))
        || (status.code() == Some(1) && line.split_once(':').is_some_and(names_a_step))
}
