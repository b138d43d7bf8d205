//! cargo. It keeps its own `-j` and its own jobserver, and ramjob only lowers its default width to a ceiling.
//!
//! ramjob sets no `RUSTC` or `RUSTC_WRAPPER`, since cargo would then build everything again.

use std::ffi::OsString;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use jobserver_broker::brokering::Address;
use jobserver_broker::store::StateDir;

use super::call::{BuildCall, CalledTool};
use super::chains;
use super::plan::{Declined, Plan, Width};
use super::tool::Tool;
use crate::compilers::RUSTC_PROGRAM;
use crate::context::Shims;
use crate::settings;

/// The subcommands that build. `run` is not among them, since the program that it runs is no part of a build.
const BUILDS: [&str; 13] =
    ["build", "b", "check", "c", "test", "t", "bench", "clippy", "doc", "d", "rustc", "install", "nextest"];
const JOBS_VARIABLE: &str = "CARGO_BUILD_JOBS";

pub struct Cargo;

impl Tool for Cargo {
    fn builds(&self, _: &CalledTool, args: &[OsString]) -> bool {
        let mut words = args.iter().filter_map(|arg| arg.to_str());
        words.find(|word| !word.starts_with(['-', '+'])).is_some_and(|word| BUILDS.contains(&word))
    }

    fn command_that_builds_nothing(&self, tool: &CalledTool, args: &[OsString]) -> Command {
        renew_rustc_shim(tool.with_args(args))
    }

    /// cargo gets no jobserver from ramjob, since it would then ignore a typed `-j`.
    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let cap = call.session.cap.filter(|&cap| cap < cores && env::var_os(JOBS_VARIABLE).is_none());
        let window = call.jobs.and_then(|jobs| jobs.count()).or(cap).unwrap_or(cores);
        chains::announce(call.session, "cargo", &settings::working_dir(), None, window);
        let mut command = renew_rustc_shim(call.as_called());
        command.envs(cap.map(|cap| (JOBS_VARIABLE, cap.to_string())));
        Ok(Plan::new(command, cap.map(Width::Jobs).ok_or(Declined::WithinTheCeiling)).withholding_offer())
    }
}

/// Gives `cargo` a new directory of shims if rustc has changed. cargo would not notice a new rustc behind the
/// old shim.
fn renew_rustc_shim(mut cargo: Command) -> Command {
    let sees_shims = cargo.get_envs().all(|(name, _)| name != "PATH");
    if let Some(present) = sees_shims.then(Shims::in_path).flatten().filter(|shims| shims.has(RUSTC_PROGRAM))
    {
        let remade =
            || Shims::make(&Address::new(StateDir::locate()?)?, |name| present.has(name))?.first_in_path();
        match remade() {
            Ok(path) => _ = cargo.env("PATH", path),
            Err(error) => log::debug!("cargo: keeps its old shims, since new ones cannot be made: {error:#}"),
        }
    }
    cargo
}
