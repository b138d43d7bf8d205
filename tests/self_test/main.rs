//! `ramjob doctor --self-test`, and real builds, on a machine that refuses what ramjob needs.

mod builds;
mod doctor;

use harness::{Project, project};

/// A project with `refuse` in PATH. See refuse.c.
fn sandboxed() -> Project {
    let project = project!();
    project.sh("cc -o ../bin/refuse $CHECKOUT/tests/self_test/refuse.c").ok();
    project
}
