//! ramjob's promise: with and without it a build makes the same files and ends the same way, and it
//! never waits for ever.

mod differential;
mod exit_status;
mod graphs;
mod launcher;
mod limits;
mod order;
mod snapshot;
mod stalls;
mod toolchains;
mod trees;

/// The ways to put ramjob in front of a shell command.
const WAYS: [&str; 3] =
    ["ramjob run --", "env PATH=$(ramjob shims):$PATH", "sh -c 'eval \"$(ramjob env)\"; exec \"$@\"' sh"];

/// Shell code that waits until the file `name` exists.
fn until_exists(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.02; done")
}

/// A project with the older, and one with the newer, ninja, make and CMake.
fn generations() -> [harness::Project; 2] {
    let (old, mut new) = (harness::project!(), harness::project!());
    new.newer("ninja").newer("make").newer("cmake");
    [old, new]
}
