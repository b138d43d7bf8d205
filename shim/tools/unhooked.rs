//! Reaching compilers on Windows and macOS, which have no exec hook. There `ramjob run` puts the shims first
//! in PATH, as far as `visible_shims` allows. On Linux the functions here change nothing.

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
use crate::context::{BuildTool, Session, Shims, Variables, search, shims, variables};

/// The variables that lead a build to the shims. Without `has_compilers`, only build tools get shims.
pub fn variables(session: &Session, has_compilers: bool) -> Result<Variables> {
    if HAS_HOOK {
        return Ok(Variables::new());
    }
    let is_wanted = |name: &str| match session.settings.needs_every_shim() {
        // Compression and sharding must see rustc's link, which would meet no shim below a shim for rustc.
        true => name != RUSTC_PROGRAM,
        false => (has_compilers || BuildTool::of(name).is_some()) && !shims::could_break_nvcc(name),
    };
    let shims = Shims::make(&session.address, is_wanted)?;
    Ok(vec![("PATH", shims.first_in_path()?), launcher::variable_for_scikit_build(&shims)?])
}

/// A PATH with the shims first, for a build that was started as `ramjob TOOL`. `None` if PATH has shims
/// already.
pub fn path_if_it_has_no_shims(session: &Session) -> Result<Option<(&'static str, OsString)>> {
    let is_needed = !HAS_HOOK && Shims::in_path().is_none();
    is_needed
        .then(|| {
            Ok((
                "PATH",
                Shims::make(&session.address, |name| !shims::could_break_nvcc(name))?.first_in_path()?,
            ))
        })
        .transpose()
}

/// On Windows, takes the shims of cl and link out of the PATH of `command`, a build tool, if that may run
/// nvcc with no shim. [`shims::could_break_nvcc`] says why.
pub fn hide_cl_from_nvcc(command: &mut Command, session: &Session, may_run_nvcc: impl FnOnce() -> bool) {
    command.envs(path_without_cl(session, may_run_nvcc).map(|path| ("PATH", path)));
}

/// The PATH that [`hide_cl_from_nvcc`] sets, or `None` if it changes nothing.
pub fn path_without_cl(session: &Session, may_run_nvcc: impl FnOnce() -> bool) -> Option<OsString> {
    let present = (!HAS_SYMLINKS).then(Shims::in_path)?.filter(|shims| shims.has("cl") && may_run_nvcc())?;
    let others = Shims::make(&session.address, |name| present.has(name) && !["cl", "link"].contains(&name));
    let without_any = |error| {
        log::debug!("all shims are taken out of PATH, since cl's alone cannot be: {error:#}");
        search::path_without_shims()
    };
    Some(others.and_then(|shims| shims.first_in_path()).unwrap_or_else(without_any))
}

/// The ramjob that runs this build, if this process is a different binary that a CMake tree has kept. On
/// Windows a tree keeps a copy of the ramjob that configured it. On macOS the tree has a script, which makes
/// this choice itself.
pub fn replacement_for_tree_copy() -> Option<PathBuf> {
    let wanted = PathBuf::from(env::var_os(variables::LAUNCHER).filter(|_| !HAS_SYMLINKS)?);
    let is_in_a_tree = |program: &Path| program.parent().is_some_and(|dir| dir.ends_with(".cmake/ramjob"));
    let is_stale = is_in_a_tree(&files::own_program().ok()?) && !files::is_this_program(&wanted);
    (is_stale && name_of(&wanted) == "ramjob" && wanted.exists()).then_some(wanted)
}
