//! How a compiler ends when it, or one of its steps, has been killed.
//!
//! The kernel counts its own kills. earlyoom and systemd-oomd leave no such trace, so only the compiler's
//! status and last words tell their kills from errors.

use std::process::ExitStatus;

use nix::sys::signal::Signal;

use crate::exit;

/// What clang, nvcc, collect2 and shells say of a step that SIGKILL or SIGTERM ended.
const REPORTS: [&str; 8] = [
    "unable to execute command: Killed",
    "unable to execute command: Terminated",
    "died due to signal 9",
    "died due to signal 15",
    "terminated with signal 9",
    "terminated with signal 15",
    "Killed signal terminated program",
    "Terminated signal terminated program",
];
/// gcc's report is translated, but the driver names its step in every language.
const GCC_STEPS: [&str; 5] = ["cc1", "cc1plus", "cc1obj", "f951", "lto1"];

pub fn shows(status: ExitStatus, output: &str) -> bool {
    let is_kill =
        [Signal::SIGKILL, Signal::SIGTERM].iter().any(|&signal| exit::number(status) == 128 + signal as i32);
    let is_report = |line: &str| {
        REPORTS.iter().any(|report| line.contains(report))
            || ["Killed", "Terminated"].contains(&line.trim())
            // A crash is reported in the same words, but with status 4.
            || (status.code() == Some(1) && is_translated_gcc_report(line))
    };
    is_kill || output.lines().any(is_report)
}

fn is_translated_gcc_report(line: &str) -> bool {
    let Some((speaker, text)) = line.split_once(':') else { return false };
    crate::tool::Tool::of(speaker.trim()).is_some()
        && !text.contains("cannot execute")
        && text.split_whitespace().any(|word| GCC_STEPS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_step_is_told_from_an_error_or_a_crash() {
        for (status, output, is_kill) in [
            (137, "", true),
            (143, "", true),
            (1, "g++: fatal error: Killed signal terminated program cc1plus\ncompilation terminated.", true),
            (1, "g++: schwerwiegender Fehler: Signal Getötet hat Programm cc1plus beendet", true),
            (255, "Killed\n", true),
            (4, "g++: internal compiler error: Segmentation fault signal terminated program cc1plus", false),
            (1, "a.cpp:1:1: error: 'Killed' does not name a type", false),
            (1, "cc1plus: fatal error: a.cpp: No such file or directory", false),
            (130, "", false),
        ] {
            assert_eq!(shows(exit::status(status), output), is_kill, "{output}");
        }
    }
}
