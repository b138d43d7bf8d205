//! Telling the subprocesses of a running compile from new commands. When a compiler calls gcc or make, that
//! call must not wait for a grant, since the compile has one already.

use std::env;
use std::process::Command;

use platform::process::ProcessId;

use super::variables::INSIDE;
use super::{makeflags, search};
use crate::compilers::TOOLCHAINS;

/// Whether this process runs below a compiler. A shim marks its compiler with [`INSIDE`]. A compiler that has
/// bypassed the shims may still set a variable of its own for its steps.
pub fn is_inside_a_compile() -> bool {
    TOOLCHAINS
        .iter()
        .filter_map(|toolchain| toolchain.step_variable)
        .chain([INSIDE])
        .any(|name| env::var_os(name).is_some())
}

/// Prepares `command`, a compiler, so that the programs that it starts meet no shim and no jobserver of
/// ramjob's.
pub fn mark_inside(command: &mut Command) -> &mut Command {
    search::hide_shims(makeflags::withhold_offer(command)).env(INSIDE, ProcessId::current().to_string())
}
