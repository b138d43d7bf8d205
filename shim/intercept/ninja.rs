//! The ninja shim.

use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;

use super::reroute::Rerouted;
use crate::buildtool::NinjaArgs;
use crate::run::{JobsFlag, ToolRun};
use crate::tools::{BuildCall, Declined, ninja};
use crate::unhooked;

pub fn run(call: &BuildCall<'_>) -> Result<ExitStatus> {
    let command = |flag, copy: Option<&Path>| {
        let (mut command, args) = flag_and_args(call, flag);
        // The last -f wins.
        let (flags, targets) = args.split_at(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
        let file = copy.iter().flat_map(|copy| ["-f".as_ref(), copy.as_os_str()]);
        command.args(flags).args(file).args(targets);
        command
    };
    let (session, program) = (call.session, &*call.tool.real);
    if call.tool.hook.is_some() && !ninja::reads_manifests(program) {
        let command = &|flag| command(flag, None);
        return ToolRun { session, program, command, must_return: false }
            .execute(Err(Declined::StartsAnother));
    }
    run_through(call, program, Some(NinjaArgs::read(&call.rest)), command)
}

/// The tool's command with its `-j`, and the arguments that are still to be added.
pub fn flag_and_args<'a>(call: &'a BuildCall<'_>, flag: JobsFlag) -> (Command, &'a [std::ffi::OsString]) {
    let mut command = call.tool.command();
    if let JobsFlag::Replaced(jobs) = flag {
        command.arg(format!("-j{jobs}"));
    }
    (command, if matches!(flag, JobsFlag::AsGiven) { call.args } else { &call.rest })
}

/// Runs the tool of `call`, which is or runs the program `ninja`. `line` is what that ninja will be told, if it is
/// known. `command` makes the tool's command, with this copy of the manifest, if any.
pub fn run_through(
    call: &BuildCall<'_>,
    ninja: &Path,
    mut line: Option<NinjaArgs>,
    command: impl Fn(JobsFlag, Option<&Path>) -> Command,
) -> Result<ExitStatus> {
    let rerouted = line.as_ref().and_then(|line| Rerouted::make(call.session, ninja, line));
    let copy = rerouted.as_ref().map(|rerouted| &*rerouted.manifest);
    if let (Some(line), Some(copy)) = (&mut line, copy) {
        line.file = Some(copy.to_owned());
    }
    let command = &|flag| {
        let mut command = command(flag, copy);
        let runs_nvcc_itself =
            || copy.is_none() && line.as_ref().is_some_and(unhooked::cmake::names_nvcc_by_its_path);
        unhooked::hide_cl_from_nvcc(&mut command, call.session, runs_nvcc_itself);
        command
    };
    let run = ToolRun { session: call.session, program: ninja, command, must_return: rerouted.is_some() };
    let status = run.execute(ninja::plan(call, ninja, line.as_ref()));
    rerouted.into_iter().for_each(Rerouted::restore_log);
    status
}
