//! Meson. It builds through ninja, which gets a shim of its own. So ramjob only keeps the shims' paths out of
//! the tree, and reads the tests' time limits.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use platform::process::ProcessId;

use super::call::{CalledTool, WayIn};
use super::flags::{has_any, number_after};
use super::test_limit::TestLimit;
use super::tool::Tool;

/// The limit in seconds that Meson gives a test that names none.
const MESON_LIMIT: f64 = 30.0;

pub struct Meson;

impl Tool for Meson {
    fn builds(&self, tool: &CalledTool, args: &[OsString]) -> bool {
        !configures(args) && (tool.way_in == WayIn::Launcher || args[0] == "test")
    }

    /// While it configures, Meson stores the paths of the ccache and the ninja that it finds.
    fn command_that_builds_nothing(&self, tool: &CalledTool, args: &[OsString]) -> Command {
        if configures(args) { tool.without_shims(args) } else { tool.with_args(args) }
    }
}

/// Whether Meson is to configure a tree. Any unknown first word counts, since `meson DIR` is short for
/// `meson setup DIR`.
fn configures(args: &[OsString]) -> bool {
    !has_any(&args[..args.len().min(1)], &["compile", "test", "install", "dist", "devenv", "--internal"])
}

/// The shortest time limit, in seconds, among the tests of the running process `meson`, whose arguments are
/// `words`.
pub fn shortest_limit(meson: ProcessId, words: &[String]) -> Option<f64> {
    let shortest =
        || Some(listed_tests(meson)?.iter().filter_map(|test| test.seconds).fold(f64::INFINITY, f64::min));
    Some(shortest().unwrap_or(MESON_LIMIT) * multiplier(words))
}

/// The tests of the running process `meson`, whose arguments are `words`. Empty if their limits are not certain.
pub fn test_limits(meson: ProcessId, words: &[String]) -> Vec<TestLimit> {
    // A test setup may multiply the limits, and only Meson's own pickle shows whether there is one.
    let build = meson.working_dir().and_then(|dir| fs::read(dir.join("meson-private/build.dat")).ok());
    let is_certain = build.is_some_and(|build| memchr::memmem::find(&build, b"TestSetup").is_none())
        && words.iter().all(|word| word != "--benchmark");
    let mut tests = listed_tests(meson).filter(|_| is_certain).unwrap_or_default();
    for test in &mut tests {
        test.seconds =
            test.seconds.map(|seconds| seconds * multiplier(words)).filter(|&seconds| seconds > 0.0);
    }
    tests
}

fn listed_tests(meson: ProcessId) -> Option<Vec<TestLimit>> {
    let listed = fs::read(meson.working_dir()?.join("meson-info/intro-tests.json")).ok()?;
    let limit_of = |test: serde_json::Value| TestLimit {
        command: TestLimit::key(
            &serde_json::from_value::<Vec<String>>(test["cmd"].clone()).unwrap_or_default(),
        ),
        seconds: test["timeout"].as_f64().filter(|&limit| limit > 0.0),
    };
    Some(serde_json::from_slice::<Vec<_>>(&listed).ok()?.into_iter().map(limit_of).collect())
}

fn multiplier(words: &[String]) -> f64 {
    number_after("--timeout-multiplier", words).or_else(|| number_after("-t", words)).unwrap_or(1.0)
}
