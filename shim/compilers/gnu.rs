//! gcc and g++.

use std::process::ExitStatus;

use super::call::CompilerCall;
use super::call::work::Work;
use super::economy::{Economy, LESS_DEBUG_INFO, LESS_OPTIMISATION};
use super::lean::Lean;
use super::{DEFAULTS, Toolchain, lean, module_files};

pub static GNU: Toolchain =
    Toolchain { name: "gcc", programs: &["gcc", "g++"], signature: Some("Free Software"), ..GNU_DRIVER };

/// What the drivers of all of GCC's languages have in common.
pub const GNU_DRIVER: Toolchain = Toolchain {
    unportable: &["-fbranch-probabilities", "-fcallgraph-info", "-fdeps-"],
    lean,
    reports_a_kill,
    // Without this flag, `-MD` omits the headers that a precompiled header includes.
    list_all_headers: &["-fpch-deps"],
    side_outputs: &[
        "-dumpdir", "-dumpbase", "-dumpbase-ext", "-aux-info", "-fdump-*", "-fopt-info*", "-fdeps-*",
        "-fprofile-note", "-fmodule-mapper", "-fdiagnostics-format", "-fdiagnostics-add-output",
        "-fdiagnostics-set-output", "-time", "-J*",
    ],
    redirect: |call, source, dir| {
        Ok([module_files::fortran(call, source, dir, "-J"), module_files::gcc(call, source, dir)?].concat())
    },
    economies: &[
        LESS_DEBUG_INFO,
        LESS_OPTIMISATION,
        Economy { drops: &[], adds: &COLLECT_SOONER, step: None },
    ],
    ..DEFAULTS
};

/// On any machine with over 1 GB, gcc lets its heap double between two garbage collections. These flags make gcc
/// collect sooner, which saves up to a quarter of its memory.
const COLLECT_SOONER: [&str; 2] = ["--param=ggc-min-expand=10", "--param=ggc-min-heapsize=32768"];
const COLLECTING_ADVICE: &str = "--param=ggc-min-expand=10 often saves a quarter of gcc's memory. ramjob does not \
    add it beside -g or -flto, where gcc writes its flags into the object";

/// With debug information or LTO, gcc records its flags in the object. Adding a flag would then change the output,
/// so ramjob only advises it.
fn lean(call: &CompilerCall) -> Option<Lean> {
    let words = || call.expanded.iter().filter_map(|word| word.to_str());
    let has = |start: &str| words().any(|word| word.starts_with(start));
    let has_debug_info =
        words().any(|word| word.starts_with("-g") && word != "-g0" && !word.starts_with("-gno-"));
    let records_flags = (has_debug_info && !has("-gno-record-gcc-switches"))
        || ["-flto", "-frecord-gcc-switches", "-fverbose-asm"].into_iter().any(has);
    let may_collect = call.work == Work::Compile && !words().any(|word| word.contains("ggc-min-"));
    let mut flags = lean::serial_link(call, "-flto", "-flto=1");
    if may_collect && !records_flags {
        flags.extend(COLLECT_SOONER);
    }
    if flags.is_empty() {
        may_collect.then_some(Lean::Advice(COLLECTING_ADVICE))
    } else {
        Some(Lean::Flags(flags))
    }
}

fn reports_a_kill(status: ExitStatus, line: &str) -> bool {
    let by_the_driver = ["Killed signal terminated program", "Terminated signal terminated program"];
    let by_collect2 = ["terminated with signal 9", "terminated with signal 15"];
    // The message may be translated, but the driver names the step in every language. The message for a crash names
    // the step too, but then the status is 4.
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
