//! gcc and g++.

use std::process::ExitStatus;

use super::call::CompilerCall;
use super::call::work::Work;
use super::generic::DEFAULTS;
use super::lean::Lean;
use super::{Toolchain, lean};

pub static GNU: Toolchain =
    Toolchain { name: "gcc", programs: &["gcc", "g++"], signature: Some("Free Software"), ..GNU_DRIVER };

/// What the drivers of all of GCC's languages have in common.
pub const GNU_DRIVER: Toolchain = Toolchain {
    unportable: &["-fbranch-probabilities", "-fcallgraph-info", "-fdeps-"],
    lean,
    reports_a_kill,
    compression: |_| None,
    // Without this, the headers behind a precompiled one are left out.
    list_all_headers: &["-fpch-deps"],
    ..DEFAULTS
};

/// gcc lets its heap double between two collections of garbage, on any machine with over 1 GB.
const COLLECT_SOONER: [&str; 2] = ["--param=ggc-min-expand=10", "--param=ggc-min-heapsize=32768"];
const COLLECTING_ADVICE: &str = "--param=ggc-min-expand=10 often saves a quarter of gcc's memory. ramjob does not \
    add it beside -g or -flto, where gcc writes its flags into the object";

fn lean(call: &CompilerCall) -> Option<Lean> {
    let words = || call.expanded.iter().filter_map(|word| word.to_str());
    let has = |start: &str| words().any(|word| word.starts_with(start));
    let has_debug_info =
        words().any(|word| word.starts_with("-g") && word != "-g0" && !word.starts_with("-gno-"));
    let records_flags = (has_debug_info && !has("-gno-record-gcc-switches"))
        || ["-flto", "-frecord-gcc-switches", "-fverbose-asm"].into_iter().any(has);
    let may_collect = call.work == Work::Compile && !words().any(|word| word.contains("ggc-min-"));
    let mut flags = lean::serial_link(call, "-flto", "-flto=1");
    flags.extend(COLLECT_SOONER.iter().filter(|_| may_collect && !records_flags));
    if flags.is_empty() {
        may_collect.then_some(Lean::Advice(COLLECTING_ADVICE))
    } else {
        Some(Lean::Flags(flags))
    }
}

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
