//! Reaching compilers on Windows and macOS, which have no exec hook. There `ramjob run` puts the shims in PATH, and a
//! new CMake tree gets ramjob as its launcher. On Linux each function here leaves its command as it is.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use platform::conventions::HAS_SYMLINKS;
use platform::files::{self, name_of};
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use super::cmake::launcher;
use crate::compilers::RUSTC_PROGRAM;
use crate::context::{Session, Shims, Variables, search, variables};

/// The variables that bring a build to the shims. Applying them twice changes nothing.
pub fn variables(session: &Session) -> Result<Variables> {
    if HAS_HOOK {
        return Ok(Variables::new());
    }
    // Behind rustc's shim, the link that it runs would meet no shim of its own.
    let shims =
        Shims::make(&session.address, |name| name != RUSTC_PROGRAM || !session.settings.needs_every_shim())?;
    Ok(vec![("PATH", shims.first_in_path()?), launcher::variable_for_scikit_build(&shims)?])
}

/// The same for a build tool that ramjob is the launcher of.
pub fn path_if_it_has_no_shims(session: &Session) -> Result<Option<(&'static str, OsString)>> {
    let is_needed = !HAS_HOOK && Shims::in_path().is_none();
    is_needed.then(|| Ok(("PATH", Shims::make(&session.address, |_| true)?.first_in_path()?))).transpose()
}

/// Takes the shims of cl and link from `command`, a build tool, if it may run nvcc past ramjob. nvcc finds Visual
/// Studio from the place of the first cl in PATH.
pub fn hide_cl_from_nvcc(command: &mut Command, session: &Session, may_run_nvcc: impl FnOnce() -> bool) {
    let present = (!HAS_SYMLINKS).then(Shims::in_path).flatten();
    if let Some(present) = present.filter(|shims| shims.has("cl") && may_run_nvcc()) {
        let others =
            Shims::make(&session.address, |name| present.has(name) && !["cl", "link"].contains(&name));
        let path = others.and_then(|shims| shims.first_in_path());
        command.env("PATH", path.unwrap_or_else(|_| search::path_without_shims()));
    }
}

/// The ramjob of this build, if this process is another release. On Windows a CMake tree keeps a copy of the one
/// that configured it, where on macOS it has a script.
pub fn replacement_for_tree_copy() -> Option<PathBuf> {
    let wanted = PathBuf::from(env::var_os(variables::LAUNCHER).filter(|_| !HAS_SYMLINKS)?);
    let is_in_a_tree = |program: &Path| program.parent().is_some_and(|dir| dir.ends_with(".cmake/ramjob"));
    let is_stale = is_in_a_tree(&files::own_program().ok()?) && !files::is_this_program(&wanted);
    (is_stale && name_of(&wanted) == "ramjob" && wanted.exists()).then_some(wanted)
}
