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
use super::listing::CommandCounts;
use super::plan::{Declined, Plan, Width};
use super::tool::Tool;
use crate::context::Session;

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
    let width = width::choose(call, ninja, args.as_ref());
    let jobs = match width {
        Ok(Width::Jobs(jobs) | Width::RunAhead { jobs, .. }) => Some(jobs),
        _ => None,
    };
    let command = command(jobs, copy);
    Plan { command, width, rerouted }.withholding_offer()
}

/// Whether `program` is ninja itself, and not a script or a package manager's stub that starts ninja.
fn reads_manifests(program: &Path) -> bool {
    let names_one =
        |code: Vec<u8>| !code.starts_with(b"#!") && memchr::memmem::find(&code, b"build.ninja").is_some();
    fs::read(program).is_ok_and(names_one)
}

/// Whether ninja's list of commands, and a roll call, prove that it will start nothing but shims and light programs.
pub fn runs_only_shims(session: &Session, ninja: &Path, args: &NinjaArgs) -> bool {
    let has_only_shims = |listing: Vec<u8>| {
        let commands = String::from_utf8_lossy(&listing);
        let answers = |name: &str| roll_call::reaches_a_shim(session, ninja, args, name);
        // The first count starts no process.
        CommandCounts::of(&commands, &args.dir, false).unscheduled == 0
            && CommandCounts::proven(&commands, &args.dir, answers).unscheduled == 0
    };
    // A manifest that is about to be generated again may get other commands.
    let manifest = NinjaArgs { targets: vec![args.manifest_name().into()], ..args.clone() };
    args.manifest().is_some()
        && args.list_commands(ninja).is_ok_and(has_only_shims)
        && dry_run::count_pending(ninja, &manifest).is_ok_and(|pending| pending == 0)
}
