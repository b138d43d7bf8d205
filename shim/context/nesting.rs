//! Telling the processes of a running compile from new commands. Their calls to gcc or make must not wait
//! for a grant of their own, since the compile holds one already.

use std::env;
use std::process::Command;

use platform::process::ProcessId;

use super::variables::INSIDE;
use super::{makeflags, search};
use crate::compilers::TOOLCHAINS;

/// A compiler that bypassed the shims does not carry [`INSIDE`], but may set a variable of its own.
pub fn is_inside_a_compile() -> bool {
    TOOLCHAINS
        .iter()
        .filter_map(|it| it.step_variable)
        .chain([INSIDE])
        .any(|name| env::var_os(name).is_some())
}

/// Keeps a compiler's own calls away from the shims.
pub fn mark_inside(command: &mut Command) -> &mut Command {
    search::hide_shims(makeflags::withhold_offer(command)).env(INSIDE, ProcessId::current().to_string())
}
