//! The make shim: joins the build's pool in the way that this make understands.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use jobserver_broker::pool::Pool;

use super::Call;
use crate::exit;
use crate::makeflags::Makeflags;

pub fn builds(args: &[OsString]) -> bool {
    let asks =
        ["-v", "--version", "-h", "--help", "-q", "--question", "-n", "--dry-run", "-p", "-qp", "-npq"];
    !args.iter().any(|arg| asks.iter().any(|flag| arg == flag))
}

pub fn run(call: Call<'_>) -> Result<ExitStatus> {
    let mut command = Command::new(call.real);
    command.args(&call.args);
    let goals: Vec<_> = call
        .args
        .iter()
        .filter_map(|arg| arg.to_str())
        .filter(|arg| !arg.starts_with('-') && !arg.contains('='))
        .collect();
    // In parallel, `make clean all` cleans while it builds.
    let cleans_first =
        goals.split_last().is_some_and(|(_, before)| before.iter().any(|goal| goal.ends_with("clean")));
    // A make above this one has chosen to be serial.
    let serial_parent = env::var_os("MAKELEVEL").is_some() && !Makeflags::inherited().has_jobserver();
    let _pool =
        match if cleans_first || serial_parent { Some(call.narrowed.unwrap_or(1)) } else { call.narrowed } {
            Some(jobs) => {
                command.env("MAKEFLAGS", Makeflags::inherited().serial()).arg(format!("-j{jobs}"));
                None
            }
            None => join(&mut command, &call, call.real)?,
        };
    exit::replace_with(&mut command)
}

/// Makes `make`, which `command` is or will run, a client of the pool. What is returned must stay open.
pub fn join(command: &mut Command, call: &Call<'_>, make: &Path) -> Result<Option<Pool>> {
    // Python closes inherited descriptors, so those for make 4.3 are opened again.
    let pool = (!call.session.is_at_least(make, [4, 4])).then(|| Pool::open(&call.pool.fifo)).transpose()?;
    let fifo = call.pool.fifo.to_str().filter(|_| pool.is_none());
    let descriptors = pool.as_ref().map(Pool::descriptors);
    command.env(
        "MAKEFLAGS",
        Makeflags::inherited().joined(call.session.build.width(), fifo, descriptors.as_deref()),
    );
    Ok(pool)
}
