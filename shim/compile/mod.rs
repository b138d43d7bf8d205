//! The compiler shim: names the unit, gets it a grant, and runs the real compiler.

mod attempt;
mod capture;
mod ccache;
mod grant;
mod killed;
mod processes;

use std::env;
use std::process::{Command, ExitStatus};

use anyhow::Result;

use crate::device::compress;
use crate::invocation::{Invocation, Work};
use crate::session::Session;
use crate::shards::hooks;
use crate::shims::{isolation, real_paths};
use crate::wrappers::early_stop::NinjaCommand;
use crate::{exit, makeflags, search};

/// Set for everything that a granted compiler starts.
pub const INSIDE: &str = "_RAMJOB_INSIDE";

/// Whether this process is part of a compile. nvcc sets the second variable for its steps, which gives
/// away one that bypassed the shims.
pub fn is_inside() -> bool {
    [INSIDE, "_NVVM_BRANCH_"].iter().any(|name| env::var_os(name).is_some())
}

/// Keeps the compiler's own calls to gcc, make and the like away from the shims.
pub fn mark_inside(command: &mut Command) -> &mut Command {
    makeflags::withhold_offer(command).env(INSIDE, "1").env("PATH", search::path_without_shims())
}

/// Becomes the real compiler.
pub fn run_untouched(invocation: &Invocation) -> Result<ExitStatus> {
    exit::replace_with(mark_inside(&mut invocation.command()))
}

/// `compress` is the launcher's own `--compress` or `--no-compress`.
pub fn run(invocation: Invocation, compress: Option<bool>) -> Result<ExitStatus> {
    let args: Vec<_> = invocation.args.iter().map(|arg| real_paths::in_argument(arg)).collect();
    let invocation = if args == invocation.args { invocation } else { invocation.with_args(args) };
    if invocation.work == Work::Probe && !is_inside() {
        // A setup.py asks the compiler for its version before it runs ninja.
        isolation::intercept(&search::path());
    }
    let behind_cache = ccache::Miss::inherited();
    // A cache preprocesses as many files at once as the build starts, so that has to be scheduled.
    let is_job = matches!(invocation.work, Work::Compile | Work::Link)
        || (invocation.work == Work::Preprocess && behind_cache.is_some());
    if !is_job || is_inside() {
        return run_untouched(&invocation);
    }
    let mut session = Session::current()?;
    if let Some(miss) = behind_cache {
        return miss.compile(&session, &invocation);
    }
    session.settings.compress_device_code = compress.or(session.settings.compress_device_code);
    let outcome = compile(&session, invocation);
    let status = outcome.as_ref().map_or_else(exit::code_of, |&status| exit::number(status));
    if let Some(command) = (status != 0).then(NinjaCommand::current).flatten() {
        command.report_failure(&session, status);
    }
    outcome
}

fn compile(session: &Session, invocation: Invocation) -> Result<ExitStatus> {
    let invocation = compress::before(session, invocation)?;
    let status = hooks::compile(session, &invocation, |invocation| schedule(session, invocation))?;
    if status.success() {
        compress::after(session, &invocation)?;
    }
    Ok(status)
}

fn schedule(session: &Session, invocation: &Invocation) -> Result<ExitStatus> {
    if ccache::fronts(invocation) {
        ccache::look_up(session, invocation)
    } else {
        grant::run(session, invocation)
    }
}
