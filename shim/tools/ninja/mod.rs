//! ninja, and samurai, which reads the same files. `width` decides how many commands it may start.

mod args;
mod build_log;
pub mod compdb;
pub mod early_stop;
mod look_ahead;
mod manifest;
mod old_outputs;
mod pools;
pub mod reroute;
mod width;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use self::args::NinjaArgs;
use self::reroute::Rerouted;
use super::call::{BuildCall, CalledTool};
use super::plan::{Declined, Plan, Width};
use super::tool::Tool;
use super::unhooked;
use crate::project::CmakeCache;

pub struct Ninja;

impl Tool for Ninja {
    fn builds(&self, _: &CalledTool, args: &[OsString]) -> bool {
        !NinjaArgs::read(args).only_asks
    }

    fn tree(&self, args: &[OsString]) -> PathBuf {
        NinjaArgs::read(args).dir
    }

    fn plan(&self, call: &BuildCall<'_>) -> Result<Plan> {
        if call.tool.hook.is_some() && !reads_manifests(&call.tool.real) {
            return Ok(Plan::new(call.as_called(), Err(Declined::StartsAnother)).withholding_offer());
        }
        let command = |jobs: Option<u32>, manifest: Option<&Path>| {
            let args = if jobs.is_some() { &call.rest } else { call.args };
            let (flags, targets) =
                args.split_at(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
            let mut command = call.tool.command();
            command.args(jobs.map(|jobs| format!("-j{jobs}"))).args(flags);
            // The last -f wins.
            command.args(manifest.iter().flat_map(|file| ["-f".as_ref(), file.as_os_str()])).args(targets);
            command
        };
        Ok(plan_through(call, &call.tool.real, Some(NinjaArgs::read(&call.rest)), command))
    }
}

/// Plans for the tool of `call`, which is or runs the program `ninja`. `line` is what that ninja will be told, if it is
/// known. `command` makes the tool's command with another `-j` and another manifest, where those are given.
pub fn plan_through(
    call: &BuildCall<'_>,
    ninja: &Path,
    mut line: Option<NinjaArgs>,
    command: impl FnOnce(Option<u32>, Option<&Path>) -> Command,
) -> Plan {
    let rerouted = line.as_ref().and_then(|line| Rerouted::make(call.session, ninja, line));
    let copy = rerouted.as_ref().map(|rerouted| &*rerouted.manifest);
    if let (Some(line), Some(copy)) = (&mut line, copy) {
        line.file = Some(copy.to_owned());
    }
    let width = width::choose(call, ninja, line.as_ref());
    let jobs = match width {
        Ok(Width::Jobs(jobs) | Width::RunAhead { jobs, .. }) => Some(jobs),
        _ => None,
    };
    let mut command = command(jobs, copy);
    let runs_nvcc_itself = || copy.is_none() && line.as_ref().is_some_and(names_nvcc_by_its_path);
    unhooked::hide_cl_from_nvcc(&mut command, call.session, runs_nvcc_itself);
    Plan { command, width, rerouted }.withholding_offer()
}

/// Whether `program` is a ninja itself, and not a script or a package manager's starter that runs one.
fn reads_manifests(program: &Path) -> bool {
    let names_one =
        |code: Vec<u8>| !code.starts_with(b"#!") && memchr::memmem::find(&code, b"build.ninja").is_some();
    fs::read(program).is_ok_and(names_one)
}

/// Whether ninja will run nvcc with no shim in front.
fn names_nvcc_by_its_path(line: &NinjaArgs) -> bool {
    let has_launcher = line.dir.join(".cmake/ramjob").exists();
    let is_cached = |end| CmakeCache::of_tree(&line.dir).is_some_and(|cache| cache.mentions(end));
    !has_launcher && ["/nvcc", "\\nvcc"].into_iter().any(|end| line.mentions(end) || is_cached(end))
}
