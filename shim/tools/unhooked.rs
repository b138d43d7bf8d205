//! Reaching compilers on Windows and macOS, which have no exec hook. There `ramjob run` puts the shims first
//! in PATH, as far as `visible_shims` allows. On Linux the functions here change nothing.

use std::ffi::OsString;

use anyhow::Result;
use platform::hook::IS_POSSIBLE as HAS_HOOK;

use super::cmake::launcher;
use crate::compilers::RUSTC_PROGRAM;
use crate::context::{BuildTool, Session, Shims, Variables};

/// The variables that lead a build to the shims. Without `has_compilers`, only build tools get shims.
pub fn variables(session: &Session, has_compilers: bool) -> Result<Variables> {
    if HAS_HOOK {
        return Ok(Variables::new());
    }
    let is_wanted = |name: &str| match session.settings.needs_every_shim() {
        // Compression and sharding must see rustc's link, which would meet no shim below a shim for rustc.
        true => name != RUSTC_PROGRAM,
        false => has_compilers || BuildTool::of(name).is_some(),
    };
    let shims = Shims::make(&session.address, is_wanted)?;
    Ok(vec![("PATH", shims.first_in_path()?), launcher::variable_for_scikit_build(&shims)?])
}

/// A PATH with the shims first, for a build that was started as `ramjob TOOL`. `None` if PATH has shims
/// already.
pub fn path_if_it_has_no_shims(session: &Session) -> Result<Option<(&'static str, OsString)>> {
    if HAS_HOOK || Shims::in_path().is_some() {
        return Ok(None);
    }
    Ok(Some(("PATH", Shims::make(&session.address, |_| true)?.first_in_path()?)))
}
