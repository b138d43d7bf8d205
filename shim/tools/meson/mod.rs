//! Meson. It builds through ninja, which gets a shim of its own. So ramjob only keeps the shims' paths out of
//! the tree, and reads the tests' time limits.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use platform::process::ProcessId;

use super::call::{CalledTool, WayIn};
use super::flags::{has_any, number_after};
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
    let shortest = || {
        let listed = fs::read(meson.working_dir()?.join("meson-info/intro-tests.json")).ok()?;
        let tests: Vec<serde_json::Value> = serde_json::from_slice(&listed).ok()?;
        let limits = tests.iter().filter_map(|test| test["timeout"].as_f64()).filter(|&limit| limit > 0.0);
        Some(limits.fold(f64::INFINITY, f64::min))
    };
    let factor = number_after("--timeout-multiplier", words).or_else(|| number_after("-t", words));
    Some(shortest().unwrap_or(MESON_LIMIT) * factor.unwrap_or(1.0))
}
