//! ninja, and samurai, which reads the same files. `width` decides how many commands ninja may start.

mod args;
mod blocks;
mod build_log;
pub mod compdb;
mod dry_run;
pub mod early_stop;
mod graph;
mod look_ahead;
pub mod manifest;
mod old_outputs;
mod pools;
pub mod reroute;
pub mod roll_call;
pub mod statement;
mod variables;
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
use crate::compilers::CUDA_TOOLKIT;
use crate::context::shims;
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

/// Plans for the tool of `call`, which is the program `ninja` or starts it. `args` are the arguments that
/// ninja will get, if they are known. `command` makes the tool's command, with another `-j` and another
/// manifest where those are `Some`.
pub fn plan_through(
    call: &BuildCall<'_>,
    ninja: &Path,
    mut args: Option<NinjaArgs>,
    command: impl FnOnce(Option<u32>, Option<&Path>) -> Command,
) -> Plan {
    let rerouted = args.as_ref().and_then(|args| Rerouted::make(call.session, ninja, args));
    let copy = rerouted.as_ref().map(|rerouted| &*rerouted.manifest);
    if let (Some(args), Some(copy)) = (&mut args, copy) {
        args.file = Some(copy.to_owned());
    }
    let runs_nvcc_itself = || copy.is_none() && args.as_ref().is_some_and(runs_nvcc_with_no_shim);
    let path = unhooked::path_without_cl(call.session, runs_nvcc_itself);
    let width = width::choose(call, ninja, args.as_ref(), path.as_deref());
    let jobs = match width {
        Ok(Width::Jobs(jobs) | Width::RunAhead { jobs, .. }) => Some(jobs),
        _ => None,
    };
    let mut command = command(jobs, copy);
    command.envs(path.map(|path| ("PATH", path)));
    Plan { command, width, rerouted }.withholding_offer()
}

/// Whether `program` is ninja itself, and not a script or a package manager's stub that starts ninja.
fn reads_manifests(program: &Path) -> bool {
    let names_one =
        |code: Vec<u8>| !code.starts_with(b"#!") && memchr::memmem::find(&code, b"build.ninja").is_some();
    fs::read(program).is_ok_and(names_one)
}

/// Whether ninja will run nvcc with no shim in front.
fn runs_nvcc_with_no_shim(args: &NinjaArgs) -> bool {
    const PATH_ENDS: [&str; 2] = ["/nvcc", "\\nvcc"];
    let has_launcher = args.dir.join(".cmake/ramjob").exists();
    let spellings =
        if shims::can_have_a_shim(CUDA_TOOLKIT.program) { &PATH_ENDS[..] } else { &[CUDA_TOOLKIT.program] };
    let in_manifest = || args.manifest().is_some_and(|file| manifest::mentions(&file, spellings));
    let in_cache = || {
        CmakeCache::of_tree(&args.dir).is_some_and(|cache| PATH_ENDS.iter().any(|end| cache.mentions(end)))
    };
    !has_launcher && (in_manifest() || in_cache())
}
