//! Tasks other than a C++ compile behind a shim, each under a real memory limit.

mod commands;
mod exec;
mod fortran;
mod lean;
mod out_of_reach;
mod rust;

use harness::{Outcome, Project};

/// Shows that the kernel kills `plain` in this limit, and that `scheduled` then ends well with no kill.
#[track_caller]
fn is_spared(project: &Project, mib: u64, plain: &str, scheduled: &str) -> Outcome {
    let control = project.capped(mib, plain);
    assert!(control.oom_kills() > 0, "the control was not killed: {control}");
    let run = project.capped(mib, scheduled);
    assert_eq!(run.ok().oom_kills(), 0, "{run}");
    run
}
