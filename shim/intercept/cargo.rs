//! The cargo shim. cargo finds rustc's shim in PATH, so there is little for it to do.

use std::env;
use std::ffi::OsString;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::brokering::Address;
use jobserver_broker::store::StateDir;

use super::build_tool::{BuildCall, CalledTool};
use crate::buildtool::cargo_files;
use crate::context::{Shims, search, settings, shims};
use crate::toolchain::RUSTC_PROGRAM;

/// `run` is not among them, since its program is no part of a build.
const BUILDING: [&str; 13] =
    ["build", "b", "check", "c", "test", "t", "bench", "clippy", "doc", "d", "rustc", "install", "nextest"];

pub fn builds(args: &[OsString]) -> bool {
    let mut words = args.iter().filter_map(|arg| arg.to_str());
    words.find(|word| !word.starts_with(['-', '+'])).is_some_and(|word| BUILDING.contains(&word))
}

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    call.finish(&mut command(call.tool, call.args).0)
}

/// The command, and whether it will find a shim for rustc.
pub fn command(tool: &CalledTool, args: &[OsString]) -> (Command, bool) {
    let mut command = tool.command();
    command.args(args);
    let is_plain = |path: &String| !env::split_paths(path).any(|dir| shims::is_bin(&dir));
    if cargo_files::watched_paths(args, &settings::working_dir()).iter().any(is_plain) {
        log::debug!("cargo: gets no shims, since a build script would be run again for another PATH");
        command.env("PATH", search::path_without_shims());
        return (command, false);
    }
    let Some(present) = Shims::in_path().filter(|shims| shims.has(RUSTC_PROGRAM)) else {
        return (command, false);
    };
    // Another rustc gets another directory of shims, so that cargo notices the change.
    let remade = || Shims::make(&Address::new(StateDir::locate()?)?, |name| present.has(name));
    let moved = remade().ok().filter(|shims| shims.bin() != present.bin());
    command.envs(moved.and_then(|shims| shims.first_in_path().ok()).map(|path| ("PATH", path)));
    (command, true)
}
