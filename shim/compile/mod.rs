//! The compiler shim: names the unit, gets it a grant, and runs the real compiler.

mod attempt;
mod capture;
mod ccache;
mod grant;
mod withdrawal;

use std::env;
use std::process::{Command, ExitStatus};

use anyhow::Result;
pub use withdrawal::STOPS_AT_FAILURE;

use crate::device::compress;
use crate::invocation::{Invocation, Work};
use crate::session::Session;
use crate::shards::hooks;
use crate::{exit, search};

/// Set for everything that a granted compiler starts.
pub const INSIDE: &str = "_RAMJOB_INSIDE";

/// Whether this process is part of a compile. nvcc sets the second variable for its steps, which gives
/// away one that bypassed the shims.
pub fn is_inside() -> bool {
    [INSIDE, "_NVVM_BRANCH_"].iter().any(|name| env::var_os(name).is_some())
}

/// Keeps the compiler's own calls to gcc, make and the like away from the shims.
pub fn mark_inside(command: &mut Command) -> &mut Command {
    command.env(INSIDE, "1").env("PATH", search::path_without_shims())
}

/// `compress` is the launcher's own `--compress` or `--no-compress`.
pub fn run(invocation: Invocation, compress: Option<bool>) -> Result<ExitStatus> {
    let behind_cache = ccache::Miss::inherited();
    // A cache preprocesses as many files at once as the build starts, so that has to be scheduled.
    let is_job = matches!(invocation.work, Work::Compile | Work::Link)
        || (invocation.work == Work::Preprocess && behind_cache.is_some());
    if !is_job || is_inside() {
        return exit::replace_with(mark_inside(&mut invocation.command()));
    }
    let mut session = Session::current()?;
    if let Some(miss) = behind_cache {
        return miss.compile(&session, &invocation);
    }
    session.settings.compress_device_code = compress.or(session.settings.compress_device_code);
    let invocation = compress::before(&session, invocation)?;
    let status = match hooks::compile(&session, &invocation, |invocation| schedule(&session, invocation)) {
        Err(error) if error.is::<withdrawal::Withdrawn>() => return Ok(withdrawal::leave(&invocation)),
        other => other?,
    };
    if status.success() {
        compress::after(&session, &invocation)?;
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
